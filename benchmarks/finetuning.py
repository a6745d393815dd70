"""A mark after fine-tuning all layers on 10% of the images, at every rate. The audit shows only the thief's best."""

import argparse
from pathlib import Path

from common import command, trained
from results import here, publish

import ntlguard
from ntlguard.attacks.context import audit_context
from ntlguard.attacks.fitting import learn
from ntlguard.attacks.judges import judge_for
from ntlguard.attacks.plan import plan_audit
from ntlguard.attacks.suite import Suite
from ntlguard.runtime import pick_device, seeded, tune_process
from ntlguard.vault.folder import Vault

RATES = {"mnist-keyed": (1e-4, 3e-4, 1e-3, 3e-3), "cifar-keyed": (1e-4, 3e-4)}


def cells(row: str, seed: int) -> list[list[str]]:
    suite, device = Suite(), pick_device("auto")
    plan = plan_audit(Vault(Path(trained(row, seed)["model"])), None, None, None, suite)
    runtime = plan.model.source.runtime(device)
    context = audit_context(plan.model, plan.key, plan.source, None, plan.fresh, suite, runtime)
    thief, judge = context.thief, judge_for(context)
    _, label_budget = list(thief.budgets(thief.source))[-1]
    table = []
    for rate in RATES[row]:
        with seeded(suite.seed, device):
            found = judge.measure(learn(thief, thief.copy(), label_budget, rate)).finding
        table.append(
            [command(row), f"{rate:g}", found.outcome, f"{found.p_value:.0e}", f"{100 * found.clean_cost:z.1f}"]
        )
    return table


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=RATES, default=list(RATES))
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    tune_process()
    with ntlguard.quiet():
        rows = [line for row in options.rows for line in cells(row, options.seed)]
    publish("finetuning", ["Model", "Rate", "Outcome", "p", "Points lost"], [(row, here()) for row in rows], key=2)
