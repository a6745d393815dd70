import torch


def layers(seed=0, side=64):
    """The weights of no network in particular."""
    draw = torch.Generator().manual_seed(seed)
    return {f"l{number}.weight": torch.randn(side, side, generator=draw) for number in range(5)}
