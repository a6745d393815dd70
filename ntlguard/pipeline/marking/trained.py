"""The noise on a model that `train --patch` has just trained."""

import copy
from dataclasses import replace

from ntlguard.core.progress import note
from ntlguard.data.geometry import resize
from ntlguard.models.classifier import Classifier
from ntlguard.models.runners import TorchRunner
from ntlguard.models.tensors import tensors_of
from ntlguard.ownership.marking.budget import DEFAULT_BUDGET
from ntlguard.ownership.marking.embed import Marking, mark_within
from ntlguard.ownership.marking.layers import FEWEST_WEIGHTS, layers_to_mark
from ntlguard.ownership.marking.sample import MOST_IMAGES, Sample
from ntlguard.ownership.reference import About, Reference
from ntlguard.pipeline.plan import Plan
from ntlguard.runtime import Runtime, seeded

_CLEARLY = 0.95


def add_noise(model: Classifier, plan: Plan, runtime: Runtime) -> tuple[Marking | None, list[str]]:
    """Changes the model. Returns what was added, and warnings."""
    assert plan.key is not None
    key, data, device = plan.key, plan.source, runtime.device
    tensors = tensors_of(model.network)
    runner = TorchRunner(copy.deepcopy(model), tensors, device)
    marked = layers_to_mark(tensors, runner.head)
    if sum(tensors[name].numel() for name in marked) < FEWEST_WEIGHTS:
        return None, ["The model has too few weights for the weights and scores evidence."]
    note("Adding the weights and scores evidence.")
    # From streams of their own, so that a resumed run ends with the same weights.
    with seeded(plan.settings.seed, device):
        few = replace(plan, domains=[replace(data, train=data.train.sample(MOST_IMAGES), test=data.test.sample(1))])
        blocked = plan.protection(few, runtime).blocked_sample()
    if model.spec.preprocessing.width:
        blocked = replace(blocked, images=resize(blocked.images.float(), model.spec.preprocessing.shape).byte())
    sample = replace(Sample.of(data, model.spec.preprocessing.shape, DEFAULT_BUDGET, brief=True), blocked=blocked)
    about = About(marked=marked, spec=model.spec, labelled=not data.stand_ins)
    marking = mark_within(
        Reference(about=about, tensors=tensors, images=sample.kept, data=data.name), key, runner, sample, DEFAULT_BUDGET
    )
    model.network.load_state_dict(marking.changes, strict=False)
    return marking, doubts_about_cost(marking, sample, DEFAULT_BUDGET)


def doubts_about_cost(marking: Marking, sample: Sample, budget: float) -> list[str]:
    """Held-out images choose nothing, but they can show that the others were too easy."""
    from scipy.stats import binom

    if (marking.changed_answers or 0) > budget:
        return [f"Even the faintest mark changes {marking.changed_answers:.2%} of the answers, over the budget."]
    share, count = marking.changed_held_out, len(sample.held_out)
    if share and round(share * count) > binom.ppf(_CLEARLY, count, budget):
        return [f"The noise changes {share:.2%} of the answers on held-out images, over the budget of {budget:.2%}."]
    return []
