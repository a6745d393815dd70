"""Convert pickled networks with litert-torch: python to_tflite.py SIDE NETWORK.pt...

It pins old releases of libraries that ntlguard needs, so it runs in a Python of its own. Each network becomes
NETWORK-floats.tflite, and one file for each recipe of ai-edge-quantizer.
"""

import sys
from pathlib import Path

import litert_torch
import torch
from ai_edge_quantizer import quantizer, recipe

RECIPES = {
    "8": recipe.dynamic_wi8_afp32,
    "4": recipe.weight_only_wi4_afp32,
    "4-bit-blocks": recipe.dynamic_wi4b32_afp32,
}


def main() -> None:
    side = int(sys.argv[1])
    for saved in map(Path, sys.argv[2:]):
        floats = saved.with_name(f"{saved.stem}-floats.tflite")
        litert_torch.convert(torch.load(saved, weights_only=False).eval(), (torch.rand(1, 3, side, side),)).export(
            floats
        )
        for name, steps in RECIPES.items():
            quantizer.Quantizer(str(floats), steps()).quantize().export_model(
                saved.with_name(f"{saved.stem}-{name}.tflite")
            )


if __name__ == "__main__":
    main()
