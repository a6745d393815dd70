"""Several attacks in a row, since each kind of evidence falls to another. The cheapest chains are tried first."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

from torch import nn

from ntlguard.attacks.base import Attack, Skipped, Thief
from ntlguard.attacks.inputs import jam, notch
from ntlguard.attacks.labelled import finetune, restore
from ntlguard.attacks.unlabelled import distil
from ntlguard.attacks.weights import noise, prune
from ntlguard.core.kinds import ProtectionKind
from ntlguard.core.results.audit import Budget
from ntlguard.models.classifier import Classifier


@dataclass(frozen=True)
class _Link:
    name: str
    family: Callable[[Thief], Iterable[Attack | Skipped]]
    row: int = 0
    setting: int = 0

    def attack(self, thief: Thief) -> Attack:
        return [attack for attack in self.family(thief) if isinstance(attack, Attack)][self.row]


def _relearn(thief: Thief) -> list[Attack]:
    """Only the marked layers start afresh, so there is less to learn than for a fresh network."""
    attempt = partial(distil.taught, thief, partial(restore.restored, thief))
    return [replace(distil.from_labels(thief)[0], attempts={"": attempt})]


_JAM = _Link("jam", jam.attacks, setting=-1)
_NOTCH = _Link("notch", notch.attacks)
_NOISE = _Link("weight-noise", noise.gaussian, setting=-1)
_PRUNE = _Link("prune-80%", prune.attacks, row=1)
_RELEARN = _Link("relearn the marked layers", _relearn)
_STUDENT = _Link("distil-labels", distil.from_labels)
# All layers, with the larger number of labels: from a new head at the highest rate, and from the old one gently.
_HARD = _Link("finetune", finetune.attacks, row=5, setting=-1)
_GENTLE = _Link("finetune", finetune.attacks, row=4, setting=1)
CHAINS = (
    (_NOISE, _JAM),
    (_RELEARN, _NOTCH),
    (_NOISE, _PRUNE, _HARD, _JAM),
    (_RELEARN, _GENTLE),
    (_STUDENT, _GENTLE),
)


def _followed(thief: Thief, links: Sequence[_Link]) -> nn.Module:
    model: nn.Module = thief.model
    for link in links:
        thief = replace(thief, model=cast(Classifier, model.eval()))  # Only the last link may wrap the model.
        attempts = list(link.attack(thief).attempts.values())
        model = attempts[min(link.setting, len(attempts) - 1)]()
    return model


def _budget(parts: list[Budget]) -> Budget:
    images = {name: max(getattr(attack, name) for attack in parts) for name in ("labelled_images", "unlabelled_images")}
    return Budget(**images, steps=sum(attack.steps for attack in parts))


def attacks(thief: Thief) -> list[Attack]:
    if thief.protection is not ProtectionKind.MARK:
        return []
    chains = {", then ".join(link.name for link in links): links for links in CHAINS}
    budgets = {name: _budget([link.attack(thief).budget for link in links]) for name, links in chains.items()}
    attempts = {
        name: partial(_followed, thief, chains[name])
        for name in sorted(chains, key=lambda setting: budgets[setting].price)
    }
    return [
        Attack(name="chain", title="Several attacks in a row", attempts=attempts, budgets=budgets, until_one_wins=True)
    ]
