"""What H-NTL's content and style factors hold (the paper's appendix D.6)."""

import warnings
from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor

from ntlguard.core.results.inspection import Prediction
from ntlguard.models.evaluation import outputs
from ntlguard.models.metrics import accuracy, chance
from ntlguard.training.methods.hntl.vae import DisentanglementVae, Encoder
from ntlguard.training.phases import Batch
from ntlguard.vault.keys.patterns import TILE, render


def factor(encoder: Encoder, images: Tensor, device: torch.device) -> Tensor:
    return outputs(lambda pixels: encoder(pixels)[0], images, device)


def cross_prediction(vae: DisentanglementVae, batch: Batch, device: torch.device) -> list[Prediction]:
    """Each factor's accuracy for the class and for the stream.

    A head that was trained on the other factor fails whatever this one holds, so a fresh probe is asked too.
    """
    classes = torch.cat([batch.allowed_labels, batch.blocked_labels])
    streams = torch.cat([torch.zeros_like(batch.allowed_labels), torch.ones_like(batch.blocked_labels)])
    encoders: dict[Literal["content", "style"], Encoder] = {"content": vae.content, "style": vae.style}
    questions: dict[Literal["class", "stream"], tuple[Callable[[Tensor], Tensor], Tensor]] = {
        "class": (vae.class_head, classes),
        "stream": (vae.domain_head, streams),
    }
    found = []
    for name, encoder in encoders.items():
        values = factor(encoder, batch.joined(), device)
        for question, (head, truth) in questions.items():
            own = accuracy(outputs(head, values, device).argmax(1), truth)
            found.append(
                Prediction(factor=name, predicts=question, head=own, probe=_probe(values, truth), chance=chance(truth))
            )
    return found


def _probe(values: Tensor, truth: Tensor) -> float | None:
    """Fitted to every other image, and scored on the rest."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    if len(truth[::2].unique()) < 2:
        return None
    with warnings.catch_warnings(action="ignore"):  # Of classes with one image, and of slow convergence.
        probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=300)).fit(values[::2], truth[::2])
    return float(probe.score(values[1::2], truth[1::2]))


@torch.no_grad()
def swapped_styles(vae: DisentanglementVae, first: Tensor, second: Tensor, device: torch.device) -> Tensor:
    """2 x 2 x N images: by whose content, then by whose style, as pixels."""
    contents, styles = (
        [factor(encoder, images, device) for images in (first, second)] for encoder in (vae.content, vae.style)
    )
    drawn = [vae.decoder(content.to(device), style.to(device)).cpu() for content in contents for style in styles]
    return 255 * torch.stack(drawn).unflatten(0, (2, 2))


def without_patterns(images: Tensor) -> Tensor:
    """Less all that any keyed patch could account for. A decoder may have learnt to draw the owner's."""
    cells = render(torch.eye(TILE**2).view(-1, TILE, TILE), images.shape[-1], 2).flatten(1)
    pixels = images.flatten(-2)
    in_cells = pixels @ cells.T / cells.sum(1)
    return (pixels - (in_cells - in_cells.mean(-1, keepdim=True)) @ cells).view_as(images)
