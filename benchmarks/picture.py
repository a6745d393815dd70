"""Draw the README's picture from the models of `ntlguard demo`. It shows a mark, so never draw it with a real key."""

from pathlib import Path

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import ntlguard
from ntlguard.data.lookup import load_data
from ntlguard.data.pixels import prepare
from ntlguard.evidence.patches.detect import PatchEvidence, score_answers
from ntlguard.evidence.patches.queries import PROBES, Answers, Queries
from ntlguard.vault.keys.key import read_ownership_key
from ntlguard.vault.keys.patterns import MARKS

ROOT = Path(__file__).parent.parent
DEMO = ROOT / "ntlguard-demo"
MARK, CONTROL = "#c2410c", "#64748b"


def draw_scores(axes: Axes, title: str, evidence: PatchEvidence) -> None:
    marks, controls = evidence.scores[:MARKS], evidence.scores[MARKS:]
    labels = [f"{len(controls)} controls", f"{len(marks)} marks"]
    axes.hist([controls, marks], range(PROBES + 2), align="left", color=[CONTROL, MARK], label=labels, log=True)
    axes.set(title=f"{title}: p = {evidence.p_value:.1g}", xlabel=f"answers changed, of {PROBES}", ylim=(0.6, 700))
    axes.set(xticks=range(0, PROBES + 1, 4), yticks=[1, 10, 100], yticklabels=["1", "10", "100"])
    axes.spines[["top", "right"]].set_visible(False)


def main() -> None:
    key = read_ownership_key(DEMO / "marked.private/key.json", "")
    queries = Queries(key, prepare(load_data("digits", "data").test.round_robin(PROBES), key.size).images)
    images = queries.images(torch.arange(len(queries)))

    def answers(name: str) -> list[int]:
        model = ntlguard.load(DEMO / f"{name}.safetensors")
        return [label for batch in images.split(256) for label in model(batch / 255).argmax(1).tolist()]

    marked, probe = answers("marked"), 3
    figure = Figure(figsize=(11, 2.5), layout="constrained")
    *pictures, copy, innocent = figure.subplots(1, 5, width_ratios=[1, 1, 1, 2, 2])
    shown = {"A clean image": len(queries) - PROBES, "With a control": MARKS * PROBES, "With a mark": 0}
    for axes, (title, first) in zip(pictures, shown.items(), strict=True):
        axes.imshow(images[first + probe].permute(1, 2, 0).byte())
        axes.set(title=title, xlabel=f"your model reads {marked[first + probe]}", xticks=[], yticks=[])
    draw_scores(copy, "A copy", score_answers(Answers.of(marked)))
    draw_scores(innocent, "An innocent model", score_answers(Answers.of(answers("unmarked"))))
    copy.set_ylabel("patches")
    innocent.legend(frameon=False)
    figure.savefig(ROOT / "docs/marks.png", dpi=110)


if __name__ == "__main__":
    with torch.inference_mode():
        main()
