"""An adapter's mark shows in the model that it is merged into."""

import json
from pathlib import Path

import pytest
import safetensors.torch
import torch
from safetensors.torch import load_file

import ntlguard
from ntlguard.evidence.reference import reference_of
from ntlguard.vault.folder import Vault

SHAPES = {"q": (96, 96), "k": (96, 96), "v": (96, 96), "up": (192, 96), "conv": (48, 16, 3, 3)}
NAMES = {
    "peft": ("base_model.model.{}.lora_B.weight", "base_model.model.{}.lora_A.weight"),
    "kohya": ("lora_unet_{}.lora_up.weight", "lora_unet_{}.lora_down.weight"),
}
pytestmark = pytest.mark.usefixtures("seeded_keys", "no_plots")


def saved(tensors, name):
    safetensors.torch.save_file({own: tensor.contiguous() for own, tensor in tensors.items()}, name)
    return name


def adapter_for(layers, seed, style="peft", size=0.1):
    torch.manual_seed(seed)
    up, down = NAMES[style]
    return {
        name.format(layer): size * torch.randn(own)
        for layer, shape in layers.items()
        for name, own in ((up, (shape[0], 8, *[1] * len(shape[2:]))), (down, (8, *shape[1:])))
    }


def merged(base, adapter, scale=2, style="peft"):
    found, (up, down) = dict(base), NAMES[style]
    for name in base:
        if up.format(layer := name.removesuffix(".weight")) in adapter:
            product = adapter[up.format(layer)].flatten(1) @ adapter[down.format(layer)].flatten(1)
            found[name] = base[name] + scale * product.view(base[name].shape)
    return found


ADAPTED = {name: shape for name, shape in SHAPES.items() if name != "k"}


@pytest.fixture
def base():
    torch.manual_seed(0)
    tensors = {f"{name}.weight": torch.randn(shape) for name, shape in SHAPES.items()}
    saved(tensors, "base.safetensors")
    return tensors


def found_in(tensors):
    found = ntlguard.verify(saved(tensors, "leak.safetensors"), key="marked.private")
    return found.verdict, [leak.customer for leak in found.leaked_by]


def in_8_bits(tensor):
    steps = tensor.flatten(1).abs().amax(1).view(-1, *[1] * (tensor.ndim - 1)) / 127
    return (tensor / steps).round().to(torch.int8)


@pytest.mark.parametrize("style", NAMES)
def test_a_copy_is_named_however_it_was_merged(base, style):
    original = adapter_for(ADAPTED, 1, style)
    ntlguard.mark(saved(original, "adapter.safetensors"), base="base.safetensors")
    ntlguard.issue("marked.safetensors", to="Bolt")
    copy = load_file(ntlguard.issue("marked.safetensors", to="Acme").copies[0].file)
    leaks = [
        copy,
        merged(base, copy, 2, style),
        merged(base, copy, -0.3, style),
        {str(number): in_8_bits(tensor) for number, tensor in enumerate(merged(base, copy, 2, style).values())},
        merged(merged(base, adapter_for(SHAPES, 2)), copy, 2, style),
    ]
    assert list(map(found_in, leaks)) == [("owned", ["Acme"])] * len(leaks)
    innocents = [base, merged(base, original, 2, style), merged(base, adapter_for(ADAPTED, 2))]
    assert list(map(found_in, innocents)) == [("no-evidence", [])] * len(innocents)


def test_an_adapter_that_is_factored_afresh_or_merged_transposed_still_shows(base):
    ntlguard.mark(saved(adapter_for(ADAPTED, 1), "adapter.safetensors"), base="base.safetensors")
    marked, (up, down), again, turned = load_file("marked.safetensors"), NAMES["peft"], {}, dict(base)
    for layer in ("q", "v", "up"):
        left, sizes, right = torch.linalg.svd(product := marked[up.format(layer)] @ marked[down.format(layer)])
        again |= {up.format(layer): left[:, :6] * sizes[:6], down.format(layer): right[:6]}
        turned[f"{layer}.weight"] = base[f"{layer}.weight"] + (0 if layer == "up" else product.T)
    assert [found_in(again), found_in(turned)] == [("owned", [])] * 2


def test_a_checkpoint_with_its_base_needs_no_flag(base):
    adapter = {name.removeprefix("base_model.model."): own for name, own in adapter_for(ADAPTED, 1).items()}
    marked = load_file(ntlguard.mark(saved(base | adapter, "whole.safetensors")).model)
    assert found_in(merged(base, {f"base_model.model.{name}": own for name, own in marked.items()})) == ("owned", [])


def test_what_would_not_show_is_refused(base, refused):
    adapter = saved(adapter_for(ADAPTED, 1), "adapter.safetensors")
    other = saved({"a.weight": torch.randn(50, 50)}, "other.safetensors")
    loha = saved({"a.hada_w1_a": torch.randn(96, 32), "a.hada_w1_b": torch.randn(32, 96)}, "loha.safetensors")
    assert "Give that model as --base" in refused("mark", adapter)
    assert "that the adapter was trained on" in refused("mark", adapter, "--base", other)
    assert "only to a LoRA adapter" in refused("mark", "base.safetensors", "--base", other)
    assert "mark the merged model" in refused("mark", loha, "--base", "base.safetensors")


def test_a_folder_of_peft_runs_on_its_base_and_stays_in_the_budget(unmarked, source):
    base, folder = load_file(unmarked.model), Path("adapter")
    layers = {
        name.removesuffix(".weight"): own.shape for name, own in base.items() if own.ndim == 4 and own.shape[1] > 3
    }
    folder.mkdir()
    saved(adapter_for(layers, 1, size=0.02), folder / "adapter_model.safetensors")
    blind = ntlguard.mark(folder, base=unmarked.model, data=source, out="blind")
    assert blind.changed_answers is None and "lora_alpha" in blind.warnings[0]

    (folder / "adapter_config.json").write_text(json.dumps({"r": 8, "lora_alpha": 16}))
    made = ntlguard.mark(folder, base=unmarked.model, data=source, budget=0.02)
    assert (made.evidence, made.changed_answers <= 0.02) == (["weights"], True)
    assert sorted(path.name for path in made.model.iterdir() if path.name[0] != ".") == sorted(
        path.name for path in folder.iterdir()
    )
    assert len(reference_of(Vault(made.model).claims()[0]).shaping) == 2 * len(layers)
    assert found_in(merged(base, load_file(made.model / "adapter_model.safetensors"))) == ("owned", [])
