"""Plots, as addresses that hold the whole picture. No user's text goes into one."""

import base64
import io
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ntlguard.core.results.audit import AttackResult
from ntlguard.core.results.training import PhaseRecord

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_RED, _GREY, _GREEN, _AMBER = "#c0392b", "#8993a3", "#2e8b57", "#d9a21b"
_WIDTH = 9
_MOST_PANELS = 4


def _uri(figure: "Figure") -> str:
    content = io.BytesIO()
    figure.savefig(content, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return "data:image/svg+xml;base64," + base64.b64encode(content.getvalue()).decode()


def _panels(count: int, height: float, left: float = 0.08) -> "tuple[Figure, list[Axes]]":
    from matplotlib.figure import Figure

    # Fixed margins: an automatic layout takes as long as all the rest.
    figure = Figure((_WIDTH, height))
    margins = {"left": left, "right": 0.98, "bottom": 0.55 / height, "top": 1 - 0.35 / height}
    panels = list(figure.subplots(1, count, squeeze=False, gridspec_kw=margins)[0])
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, panels


def curves(phases: Sequence[PhaseRecord]) -> str:
    shown = phases[:_MOST_PANELS]
    figure, panels = _panels(len(shown), 3.2)
    for phase, panel in zip(shown, panels, strict=True):
        for name in phase.curve[-1]:
            if name != "step":
                steps, losses = zip(*((at["step"], at[name]) for at in phase.curve if name in at), strict=True)
                panel.plot(steps, losses, "-" if steps[1:] else "o", label=name)
        panel.set(title=phase.name, xlabel="step")
        panel.locator_params(nbins=4)
        panel.legend(loc="upper right", fontsize="small", frameon=False, ncols=2)
    panels[0].set_ylabel("loss")
    return _uri(figure)


def marks_and_controls(scores: Sequence[int], marks: int, probes: int) -> str:
    """Shares and not counts, or the few marks would vanish beside the controls."""
    figure, (panel,) = _panels(1, 3.2)
    for group, name, colour, side in ((scores[marks:], "controls", _GREY, -0.2), (scores[:marks], "marks", _RED, 0.2)):
        counts = Counter(group)
        heights = [100 * count / len(group) for count in counts.values()]
        bars = panel.bar([score + side for score in counts], heights, 0.4, color=colour, label=f"{len(group)} {name}")
        panel.bar_label(bars, [str(count) for count in counts.values()], fontsize="small")
    panel.set(xlim=(-0.6, probes + 0.6), ylim=(0, 108), xticks=range(0, probes + 1, 2))
    panel.set(xlabel=f"answers that a pattern changed, out of {probes}", ylabel="% of its group")
    panel.legend(loc="lower center", bbox_to_anchor=(0.5, 0.98), frameon=False, ncols=2)
    return _uri(figure)


def among_strangers(z: float, strangers: Sequence[float], needed: float) -> str:
    """The axis is logarithmic far out, since a copy's z can be in the thousands."""
    figure, (panel,) = _panels(1, 3.2)
    edges = [step / 4 + 0.125 for step in range(-21, 21)]
    panel.hist(strangers, edges, color=_GREY, label=f"{len(strangers):,} strangers")
    panel.axvline(needed, color="black", linestyle=":", label=f"a match needs {needed:.1f}")
    panel.axvline(z, color=_RED, linewidth=3, label=f"this key: {z:z,.1f}")
    panel.set_xscale("symlog", linthresh=5, linscale=1.5)
    low, high = min(-5, 1.2 * z), 1.5 * max(z, needed)
    ticks = [tick for tick in (-4, -2, 0, 2, 4, 10, 30, 100, 300, 1000, 3000, 10_000) if tick < high]
    panel.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    panel.set(xlim=(low, high), xlabel="z: how far the suspect follows a key's noise", ylabel="keys")
    panel.legend(loc="lower center", bbox_to_anchor=(0.5, 0.98), frameon=False, ncols=3)
    return _uri(figure)


def attacks(rows: Sequence[AttackResult], limit: float) -> str:
    """Draw the accuracy that each attack recovered."""
    figure, (panel,) = _panels(1, 1.1 + 0.22 * len(rows), left=0.27)
    for outcome, colour in {"held": _GREEN, "broken": _RED}.items():
        if places := [place for place, row in enumerate(rows) if row.outcome == outcome]:
            panel.barh(places, [100 * (rows[place].recovered or 0) for place in places], color=colour, label=outcome)
    alone = [100 * (row.without_model or 0) for row in rows]
    panel.plot(alone, range(len(rows)), "kd", markersize=4, label="without the model")
    panel.axvline(100 * limit, color="black", linestyle=":", label="limit")
    panel.set_yticks(range(len(rows)), [row.name for row in rows], fontsize="small")
    panel.set(xlim=(0, 100), ylim=(len(rows) - 0.4, -0.6), xlabel="% accuracy where the model should fail")
    panel.legend(loc="lower center", bbox_to_anchor=(0.5, 1), frameon=False, ncols=5, borderaxespad=0)
    return _uri(figure)
