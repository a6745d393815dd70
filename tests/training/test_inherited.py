"""`--init` on a protected model keeps that protection, or says what would be lost."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import ntlguard

BRIEF = ("--steps", 1, "--out", "new.safetensors")


@pytest.mark.parametrize(
    ("model", "command", "lost"),
    [
        ("locked", "train --patch 20 --source", "lock"),
        ("locked", "authorize --domain", "lock"),
        ("locked", "authorize --key locked.private/key.json --method supervised --domain", "lock"),
        ("marked", "authorize --domain", "mark"),
        ("marked", "train --patch 20 --source", "mark"),
        ("marked", "train --method supervised --source", "mark"),
        ("marked", "adapt --target other.npz --source", "mark"),
        ("restricted", "train --patch 20 --source", "restriction"),
        ("restricted", "train --target other.npz --source", "restriction"),
    ],
)
def test_a_run_that_would_remove_it_is_refused(private_folders, digits, refused, model, command, lost):
    np.savez("other.npz", **digits)
    message = refused(*command.split(), "digits", "--init", f"{model}.safetensors", *BRIEF)
    assert f"it has a {lost} (" in message
    assert "--drop-protection" in message


@pytest.mark.parametrize("left", ["the folder", "the claim", "a later run's folder"])
def test_a_renamed_copy_is_known_by_its_digest(private_folders, refused, left):
    shutil.copy("marked.safetensors", "copy.safetensors")
    if left == "the claim":
        shutil.rmtree("marked.private")
    else:
        Path("marked.claim.json").unlink()
    if left == "a later run's folder":
        Path("marked.private/run.json").unlink()
    assert "it has a mark" in refused("authorize", "--domain", "digits", "--init", "copy.safetensors", *BRIEF)


@pytest.mark.parametrize(
    ("model", "command"),
    [
        ("locked", "authorize --key locked.private/key.json --domain"),
        ("restricted", "train --source-only --source"),
        ("locked", "train --source-only --drop-protection --source"),
    ],
)
def test_the_same_protection_goes_ahead_and_so_does_giving_it_up(private_folders, cli, model, command):
    flags = "--init", f"{model}.safetensors", "--config", "still.yaml", "--json"
    warnings = " ".join(cli(*command.split(), "digits", *BRIEF, *flags).json["warnings"])
    assert ("which this run would remove" in warnings) == ("--drop-protection" in command)
    assert ("is hardened, and this run is not" in warnings) == (model == "marked")


def test_locking_again_is_judged_against_what_the_key_opened(locked, source, few_wrong_keys):
    again = ntlguard.authorize(source, init=locked.model, key=locked.key, steps=1)
    assert (again.accuracy.baseline, again.warnings) == (locked.accuracy.stamped, [])


def test_a_lock_without_its_folder_is_suspected(locked, source):
    shutil.copy(locked.model, "shipped.safetensors")
    result = ntlguard.train(source, init="shipped.safetensors", patch=20, pattern="grid", steps=1)
    assert "as a locked model does" in result.warnings[0]


def test_the_flag_needs_a_model(refused):
    assert "only with --init" in refused("train", "--source", "digits", "--patch", 20, "--drop-protection")
