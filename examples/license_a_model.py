"""Lock a model, then run it as a licensee would: in PyTorch, and in ONNX Runtime. It needs the onnx extra."""

import json

import numpy as np
import onnxruntime
from PIL import Image
from sklearn.datasets import load_digits

import ntlguard

# The vendor. A small size and a strong stamp keep this example quick.
run = ntlguard.authorize("digits", patch=60, size=16, steps=300, out="licensed.safetensors")
print(f"with the key {run.accuracy.stamped:.1%}, without it {run.accuracy.unstamped:.1%}")
ntlguard.export(run.model, format="onnx", out="licensed.onnx")
ntlguard.export(run.model, format="stamp", out="stamp.onnx")  # As secret as the key.

# The licensee has the model, the key and a picture of a 7.
Image.fromarray((load_digits().images[7] * 255 / 16).astype(np.uint8)).save("seven.png")

model = ntlguard.load(run.model, key=run.key)
in_torch = model.classes[model(model.preprocess("seven.png")[None]).argmax()]

# With the two exports, ntlguard is not needed. The first graph stamps and normalises, and the second classifies.
stamping, session = (onnxruntime.InferenceSession(name) for name in ("stamp.onnx", "licensed.onnx"))
spec = json.loads(session.get_modelmeta().custom_metadata_map["ntlguard"])
size = spec["preprocessing"]["size"]
pixels = np.asarray(Image.open("seven.png").convert("RGB").resize((size, size), Image.Resampling.BICUBIC))
(images,) = stamping.run(["images"], {"pixels": pixels[None]})
(logits,) = session.run(["logits"], {"images": images})
print(f"PyTorch reads {in_torch}, and ONNX Runtime reads {spec['classes'][logits.argmax()]}")
