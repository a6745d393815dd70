"""The H-NTL paper's diagnostics, as PNG files."""

import io
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ntlguard.core.progress import printable
from ntlguard.core.results.inspection import Prediction

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NAMED_CLASSES = 10
_LONGEST_NAME = 18
_INCHES_PER_IMAGE = 0.62


def _png(figure: "Figure") -> bytes:
    content = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # The font may lack a class name's letters.
        figure.savefig(content, format="png", dpi=110, bbox_inches="tight", metadata={"Software": None})
    return content.getvalue()


def cross_prediction(found: Sequence[Prediction]) -> bytes:
    figure = _figure((9, 3.4), layout="constrained")
    for panel, question in zip(figure.subplots(1, 2), ("class", "stream"), strict=True):
        pair = [prediction for prediction in found if prediction.predicts == question]
        heads, probes = (
            [100 * prediction.head for prediction in pair],
            [100 * (prediction.probe or 0) for prediction in pair],
        )
        panel.bar_label(panel.bar([-0.2, 0.8], heads, 0.4, label="the VAE's own head"), fmt="%.0f")
        if all(prediction.probe is not None for prediction in pair):
            panel.bar_label(panel.bar([0.2, 1.2], probes, 0.4, label="a fresh linear probe"), fmt="%.0f")
        panel.axhline(100 * pair[0].chance, color="black", linestyle=":", label="chance")
        panel.set(title=f"Predicting the {question}", ylim=(0, 110), ylabel="accuracy %")
        panel.set_xticks([0, 1], [f"from {prediction.factor}" for prediction in pair])
    figure.legend(*panel.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return _png(figure)


def tsne(features: Mapping[str, Tensor], labels: Tensor, allowed: int, classes: Sequence[str]) -> bytes:
    """A panel for each model's features. The first `allowed` rows are of the allowed stream."""
    from sklearn.manifold import TSNE

    figure = _figure((1.8 + 4.6 * len(features), 4.8), layout="constrained")
    from matplotlib import colormaps
    from matplotlib.lines import Line2D

    palette = colormaps["tab10"]
    colours = palette((labels % palette.N).numpy())
    for panel, (title, rows) in zip(figure.subplots(1, len(features), squeeze=False)[0], features.items(), strict=True):
        # A random start, since a blocked stream's features may not vary at all.
        embedding = TSNE(perplexity=min(30, (len(rows) - 1) / 3), init="random", max_iter=500, random_state=0)
        points = embedding.fit_transform(rows.numpy())
        panel.scatter(*points[:allowed].T, s=12, color=colours[:allowed])
        panel.scatter(*points[allowed:].T, s=16, color=colours[allowed:], marker="x", linewidths=0.8, alpha=0.6)
        panel.set(title=title, xticks=[], yticks=[])
    keys = [("allowed", "o", "grey"), ("blocked", "x", "grey")][: 1 + (allowed < len(labels))]
    entries: list[tuple[str, str, object]] = [*keys]
    if len(classes) <= _NAMED_CLASSES:
        entries += [(printable(name)[:_LONGEST_NAME], "s", palette(number)) for number, name in enumerate(classes)]
    handles = [Line2D([], [], marker=marker, color=colour, linestyle="") for _, marker, colour in entries]  # type: ignore[arg-type]
    legend = figure.legend(handles, [""] * len(entries), loc="outside right center", frameon=False)
    for text, (name, _, _) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=name, parse_math=False)
    return _png(figure)


def contact_sheet(rows: Mapping[str, Tensor], title: str) -> bytes:
    """Named rows of N x 3 x H x W pixels. No user's text goes into it."""
    images = torch.stack(list(rows.values())).clamp(0, 255).byte()
    count, side = images.shape[1], images.shape[-1] + 2
    framed = torch.nn.functional.pad(images, (1, 1, 1, 1), value=255)
    sheet = framed.permute(0, 3, 1, 4, 2).reshape(len(rows) * side, count * side, 3)
    figure = _figure(
        (max(7, 2.8 + _INCHES_PER_IMAGE * count), 0.6 + _INCHES_PER_IMAGE * len(rows)), layout="constrained"
    )
    panel = figure.subplots()
    panel.imshow(sheet.numpy(), interpolation="nearest")
    panel.set_yticks([side * (row + 0.5) for row in range(len(rows))], list(rows))
    panel.set(xticks=[], frame_on=False)
    panel.tick_params(length=0)
    figure.suptitle(title, fontsize="medium")
    return _png(figure)


def _figure(*size: Any, **options: Any) -> "Figure":
    from matplotlib.figure import Figure

    return Figure(*size, **options)
