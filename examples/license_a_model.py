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

# The licensee has the model, the key and a picture of a 7.
Image.fromarray((load_digits().images[7] * 255 / 16).astype(np.uint8)).save("seven.png")

model = ntlguard.load(run.model, key=run.key)
in_torch = model.classes[model(model.preprocess("seven.png")[None]).argmax()]

# An export holds no key, so the picture is stamped first. From here on, ntlguard is not needed.
ntlguard.stamp("seven.png", key=run.key, out="stamped")

session = onnxruntime.InferenceSession("licensed.onnx")
spec = json.loads(session.get_modelmeta().custom_metadata_map["ntlguard"])
pixels = np.asarray(Image.open("stamped/seven.png")) / 255
normalised = (pixels - spec["preprocessing"]["mean"]) / spec["preprocessing"]["std"]
(logits,) = session.run(["logits"], {"images": normalised.transpose(2, 0, 1)[None].astype(np.float32)})
print(f"PyTorch reads {in_torch}, and ONNX Runtime reads {spec['classes'][logits.argmax()]}")
