"""Patches, and the tiles of pattern version 1. Test vectors freeze them: a key gives the same in every release."""

import hashlib

import numpy as np
import torch
from torch import Tensor

from ntlguard.data.geometry import quantise
from ntlguard.vault.keys.key import Key
from ntlguard.vault.keys.waves import WAVES, draws_per_wave, render_waves, without_peaks

MARKS = 8
PATCHES = 512
TILE = 4
# Finer cells fall between JPEG's quantisation steps at 32 px.
CELLS_PER_SIDE = 8

_OWNERSHIP_LABEL = b"ntlguard/pattern/1/ownership\0"
_AUTHORIZATION_LABEL = b"ntlguard/pattern/1/authorization\0"
_WAVES_LABEL = b"ntlguard/pattern/2/ownership\0"
NEAR_SWAPS = (1, 3)


class OwnershipPatches:
    """A key's PATCHES patches, all drawn alike. The first MARKS are the marks, the rest the controls."""

    def __init__(self, key: Key) -> None:
        self._key = key
        if key.pattern_version == 1:
            self._draws = ownership_tiles(key)
        else:
            stream = hashlib.shake_256(_WAVES_LABEL + key.secret_bytes).digest(
                4 * PATCHES * WAVES * draws_per_wave(key.size)
            )
            self._draws = torch.from_numpy(np.frombuffer(stream, ">u4") / 2**32).view(PATCHES, WAVES, -1)

    def __getitem__(self, numbers: Tensor | slice) -> Tensor:
        key, draws = self._key, self._draws[numbers]
        if key.pattern_version == 1:
            return render(draws, key.size, key.patch)
        # In double precision, and then whole numbers, so that every machine gives the same.
        return render_waves(draws, key.size, key.patch).round().float()


def decoys(version: int, size: int, value: float, like: Tensor) -> Tensor:
    """A patch that belongs to no key, for each of these images. For waves they may be windows of that `size`."""
    if version == 1:
        return render(random_tiles(len(like), like.device), size, value)
    draws = torch.rand(len(like), WAVES, draws_per_wave(size, like.shape[-1]), device=like.device)
    return render_waves(draws, size, value, like.shape[-1])


def with_decoys(version: int, size: int, value: float, images: Tensor) -> Tensor:
    return add_patch(images, decoys(version, size, value, images))


def notched(size: int, count: int, images: Tensor) -> Tensor:
    return quantise(without_peaks(images, size, count))


def ownership_tiles(key: Key) -> Tensor:
    """PATCHES x 3 x TILE x TILE signs, all drawn alike. The first MARKS are the marks, the rest the controls."""
    return _expand(_OWNERSHIP_LABEL, key, PATCHES)


def stamp_tile(key: Key) -> Tensor:
    """The 3 x TILE x TILE signs that open a locked model."""
    return _expand(_AUTHORIZATION_LABEL, key, 1)[0]


def _expand(label: bytes, key: Key, count: int) -> Tensor:
    stream = hashlib.shake_256(label + key.secret_bytes).digest(count * 3 * TILE**2 * 4)
    draws = np.frombuffer(stream, ">u4").astype(np.int64)
    return _balanced_signs(torch.from_numpy(draws).view(count, 3, TILE**2))


def random_tiles(count: int, device: torch.device) -> Tensor:
    """Decoys: tiles of the same kind that belong to no key."""
    return _balanced_signs(torch.rand(count, 3, TILE**2, device=device))


def near_misses(tile: Tensor, count: int) -> Tensor:
    """Tiles like `tile`, but with a few pairs of opposite signs swapped in each channel."""
    signs, (fewest, most) = tile.flatten(1), NEAR_SWAPS
    # Cells in random order, the negative ones first: a cell's place within its half decides whether it flips.
    place = (signs + torch.rand(count, *signs.shape, device=tile.device)).argsort(dim=-1).argsort(dim=-1)
    swaps = torch.randint(fewest, most + 1, (count, 3, 1), device=tile.device)
    return torch.where(place % (TILE**2 // 2) < swaps, -signs, signs).unflatten(-1, (TILE, TILE))


def varied(tiles: Tensor, likeness: float) -> Tensor:
    """Return a random relative of each tile. At a `likeness` of 0 it is any tile, and at 1 the same one."""
    return _balanced_signs(torch.rand(len(tiles), 3, TILE**2, device=tiles.device) - likeness / 2 * tiles.flatten(2))


def _balanced_signs(draws: Tensor) -> Tensor:
    # The lower half of each channel's draws is +1, so that no tile shifts the image's mean colour.
    ranks = draws.argsort(dim=-1, stable=True).argsort(dim=-1)
    return torch.where(ranks < TILE**2 // 2, 1.0, -1.0).unflatten(-1, (TILE, TILE))


def cell_of_each_pixel(size: int, device: torch.device) -> Tensor:
    """Along one side."""
    return torch.arange(size, device=device) * CELLS_PER_SIDE // size % TILE


def render(tiles: Tensor, size: int, value: float) -> Tensor:
    """Repeat tiles over an image, at +-value / 2: the energy of the grid of that value."""
    cell = cell_of_each_pixel(size, tiles.device)
    return (tiles * (value / 2))[..., cell].index_select(-2, cell)


def grid(size: int, value: int) -> Tensor:
    """The paper's patch: `value` on the red channel wherever the row or the column is even."""
    patch = torch.zeros(3, size, size)
    patch[0, ::2] = patch[0, :, ::2] = value
    return patch


def marks(key: Key) -> Tensor:
    """The patches that training blocks, at the key's size. The grid is a single one."""
    if key.pattern == "grid":
        return grid(key.size, key.patch)[None]
    return OwnershipPatches(key)[:MARKS]


def stamp_patch(key: Key) -> Tensor:
    return render(stamp_tile(key), key.size, key.patch)


def add_patch(images: Tensor, patches: Tensor) -> Tensor:
    return quantise(images + patches)


def apply_in_turn(images: Tensor, patches: Tensor) -> Tensor:
    """Give each image one of the patches, in turn."""
    turn = torch.arange(len(images), device=patches.device) % len(patches)
    return add_patch(images, patches[turn])
