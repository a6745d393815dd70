"""The private folder: what it finds, what it never loses, and a vendor with many releases."""

import io
import json
import os
import shutil
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file
from small_models import layers

import ntlguard


def release(seed, out, customer=None, **flags):
    save_file(layers(seed), original := f"original{seed}.safetensors")
    made = ntlguard.mark(original, out=out, **flags)
    return made, customer and ntlguard.issue(made.model, to=customer, out=f"copies{seed}").copies[0].file


def edit(path, change):
    fields = json.loads(Path(path).read_text())
    change(fields)
    Path(path).write_text(json.dumps(fields))


RETRAIN = ("train", "--source", "digits", "--init", "locked.safetensors", "--method", "supervised", "--steps", 1)


def test_an_unknown_setting_hides_no_lock(private_folders, refused):
    edit(
        "locked.private/run.json",
        lambda run: (run["settings"].update(retired=1), run["settings"]["lock"].update(old=2)),
    )
    assert "it has a lock" in refused(*RETRAIN)


@pytest.mark.parametrize("command", [RETRAIN, ("mark", "locked.safetensors", "--out", "new.safetensors")])
def test_a_damaged_record_is_an_error(private_folders, refused, command):
    Path("locked.private/run.json").write_text("{")
    assert "locked.private/run.json: not a run record" in refused(*command)


def test_a_damaged_claim_is_an_error(refused):
    made, _ = release(0, "a.safetensors")
    next(made.private.glob("claims/*.json")).write_text("")
    assert "not a claim" in refused("verify", made.model)


def test_a_later_run_keeps_the_record_of_the_earlier(few_wrong_keys, source, refused):
    ntlguard.authorize(source, size=16, steps=1, out="a.safetensors")
    shutil.copy("a.safetensors", "locked.safetensors")
    ntlguard.train(source, method="supervised", size=16, steps=1, out="a.safetensors", force=True)
    assert "it has a lock" in refused(*RETRAIN)
    assert len(list(Path("a.private/earlier").glob("*/stage1.safetensors"))) == 1


def test_force_replaces_nothing_in_a_vault(refused):
    made, _ = release(0, "a.safetensors")
    reference = next(made.private.glob("reference-*"))
    for command in (("mark", "original0.safetensors"), ("train", "--source", "digits", "--method", "supervised")):
        assert "nothing is overwritten" in refused(*command, "--out", reference, "--force")


def test_a_kill_at_any_moment_of_mark_force_keeps_the_earlier_release(monkeypatch, authority):
    """Before each change of a name on the disk, the folder is copied as a kill would leave it."""
    Path("work").mkdir(), os.chdir("work")
    made, copy = release(0, "a.safetensors", "Acme")
    Path("a.claim.tsr").write_bytes(authority.token_for(made.claim))
    moments = []

    def watched(change):
        def run(*arguments, **flags):
            moments.append(shutil.copytree(".", f"../moment{len(moments)}"))
            return change(*arguments, **flags)

        return run

    with monkeypatch.context() as patched:
        for name in ("replace", "rename", "link", "unlink"):
            patched.setattr(os, name, watched(getattr(os, name)))
        release(1, "a.safetensors", force=True)
    assert len(moments) > 8
    for moment in [*moments, "../work"]:
        os.chdir(moment)
        found = ntlguard.verify(copy, key=made.private)
        assert (found.leaked_by[0].customer, bool(found.release.timestamp)) == ("Acme", True)
        assert ntlguard.verify(
            copy, key=made.private, claim=found.release.claim, tsa_root=authority.root
        ).claim.timestamp
        assert ntlguard.verify(made.model).verdict == "owned"


def test_a_later_claim_does_not_clear_an_earlier_copy(refused):
    made, copy = release(0, "a.safetensors", "Acme")
    release(1, "a.safetensors", force=True)
    named = (
        refused("verify", copy, "--key", made.private, "--claim", made.claim).split("--claim ")[-1].partition(",")[0]
    )
    assert ntlguard.verify(copy, key=made.private, claim=named).verdict == "owned"
    save_file(layers(2), "other.safetensors")
    assert ntlguard.verify("other.safetensors", key=made.private, claim=made.claim).verdict == "no-evidence"


def test_every_release_under_a_folder_is_tried_and_listed(cli):
    first, _ = release(0, "all/january/a.safetensors", "Acme")
    second, leak = release(1, "all/february/deep/b.safetensors", "Zoë\u00a0& Co", owner="Ann")
    third, same_key = release(2, "all/march/c.safetensors", "Bolt", key=first.key)
    for suspect, made, customer in ((leak, second, "Zoë & Co"), (same_key, third, "Bolt")):
        found = ntlguard.verify(suspect, key="all", bundle=f"{made.model.stem}.zip")
        assert (found.release.claim, found.release.private) == (made.claim, made.private)
        assert [it.customer for it in found.leaked_by] == [customer]
        assert str(made.claim) in found.report.read_text()
        assert ntlguard.verify(found.bundle, key="all").evidence == found.evidence
    # Two keys are two chances.
    alone, among = (ntlguard.verify(leak, key=key).evidence[0].log10_p for key in (second.private, "all"))
    assert among - alone == pytest.approx(0.30103)
    save_file(layers(3), "other.safetensors")
    assert ntlguard.verify("other.safetensors", key="all").verdict == "no-evidence"

    listed = {it["claim"]: it for it in cli("releases", "all", "--json").json["releases"]}
    assert {claim: it["customers"] for claim, it in listed.items()} == {
        str(first.claim): ["Acme"], str(second.claim): ["Zoë & Co"], str(third.claim): ["Bolt"],
    }  # fmt: skip
    entry = listed[str(second.claim)]
    assert (entry["evidence"], entry["timestamp"], entry["private"]) == (["weights"], None, str(second.private))
    assert entry["tensor_digest"] == json.loads(second.claim.read_text())["tensor_digest"]
    assert "Zoë & Co" in cli("releases").out

    second.key.unlink()
    found = ntlguard.verify(leak, key="all")
    assert (found.verdict, f"{second.key} is missing" in found.reason) == ("inconclusive", True)


def test_a_key_from_a_pipe_or_standard_input(cli, monkeypatch, refused):
    key = ntlguard.keygen("key.json").key.read_bytes()
    reader, writer = os.pipe()
    os.write(writer, key), os.close(writer)
    made, _ = release(0, "a.safetensors", key=f"/dev/fd/{reader}")
    os.close(reader)
    assert made.key.read_bytes() == key
    made.key.unlink()
    for command in (("issue", made.model, "--to", "Acme"), ("verify", "copies/acme.safetensors")):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(key)))
        outcome = cli(*command, "--key", "-")
        assert (outcome.code, "Acme" in outcome.out) == (0, True)
    assert "the pipe is empty" in refused("verify", made.model, "--key", "-")


def test_what_is_missing_is_named(cli, refused):
    made, copy = release(0, "own/a.safetensors", "Acme")
    (made.private / "ledger.jsonl").unlink()
    assert "ledger.jsonl is missing" in ntlguard.verify(copy, key=made.key).warnings[0]
    assert "ledger.jsonl is missing" in ntlguard.releases().warnings[0]
    reference = next(made.private.glob("reference-*"))
    release(1, "own/b.safetensors", key=made.key)
    reference.unlink()
    found = ntlguard.verify(copy, key=made.key)
    assert (found.verdict, str(reference) in found.reason) == ("inconclusive", True)
    shutil.copy(made.key, "key.json"), shutil.rmtree("own")
    assert "restore that private folder" in refused("verify", copy, "--key", "key.json")


def test_a_converted_copy_is_never_marked_again(refused):
    made, copy = release(0, "a.safetensors", "Acme")
    for name, file in {"copy": copy, "master": made.model}.items():
        save_file({f"net.{own}": tensor.half() for own, tensor in load_file(file).items()}, f"{name}.safetensors")
    assert "the customer 'Acme'" in refused("mark", "copy.safetensors")
    assert ntlguard.mark("master.safetensors").evidence == ["weights"]
