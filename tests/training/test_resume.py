"""A run that was stopped, however and whenever, ends with the tensors of one that was not."""

import os
import signal
import stat
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest
import torch

import ntlguard
from ntlguard.training.protections.streams import TwoStreams

CHECKPOINT = Path("model.private/checkpoints/resume.safetensors")
MARK = ("train", "--source", "digits", "--patch", 20, "--pattern", "grid", "--size", 16, "--steps", 4)


class Killed(BaseException):
    pass


def at_batch(monkeypatch, number, event):
    draw, left = TwoStreams.draw, iter(range(number - 1, -(10**6), -1))

    def watched(*arguments):
        if next(left) == 0:
            event()
        return draw(*arguments)

    monkeypatch.setattr(TwoStreams, "draw", watched)


def press_ctrl_c():
    signal.raise_signal(signal.SIGINT)


@pytest.fixture(autouse=True)
def ctrl_c_works():
    """A shell starts its background jobs deaf to Ctrl-C."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.slow
def test_after_kill_9(source):
    Path("often.yaml").write_text("checkpoint_seconds: 0")
    flags = {"patch": 20, "pattern": "grid", "size": 16, "steps": 30, "config": "often.yaml"}
    arguments = [f"--{name}={value}" for name, value in flags.items()]
    threads = {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    command = [sys.executable, "-m", "ntlguard", "train", f"--source={source}", *arguments]
    with subprocess.Popen(command, env=os.environ | threads, stderr=subprocess.DEVNULL) as process:
        while not CHECKPOINT.exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    assert not Path("model.safetensors").exists()
    resumed = ntlguard.train(source, resume=True, **flags)
    assert resumed.model.read_bytes() == ntlguard.train(source, out="whole.safetensors", **flags).model.read_bytes()
    assert [path.name for path in CHECKPOINT.parent.iterdir()] == ["stage1.safetensors"]


@pytest.mark.parametrize("task", ["target", "source-only", "init", "sgd"])
@pytest.mark.slow
def test_after_ctrl_c_in_each_phase_and_between_them(source, target, unmarked, monkeypatch, task):
    Path("sgd.yaml").write_text("optimiser: {name: sgd}")
    flags = {"size": 16, "steps": 4} | {
        "target": {"target": target},
        "source-only": {"source_only": True},
        "init": {"target": target, "init": unmarked.model},
        "sgd": {"target": target, "config": "sgd.yaml", "backbone": "timm:test_vit", "pretrained": False},
    }[task]
    whole = ntlguard.train(source, out="whole.safetensors", **flags)
    for _ in range(4):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt, match="--resume"):
            at_batch(patch, 2, press_ctrl_c)
            ntlguard.train(source, resume=True, **flags)
    resumed = ntlguard.train(source, resume=True, **flags)
    assert resumed.model.read_bytes() == whole.model.read_bytes()
    assert resumed.accuracy == whole.accuracy


@pytest.mark.slow
def test_after_a_kill_at_each_write(cli, monkeypatch):
    assert cli(*MARK, "--out", "whole.safetensors").code == 3
    renames = {name: getattr(os, name) for name in ("replace", "rename")}
    for survivors in range(20):
        left = iter(range(survivors, -1, -1))

        def fatal(rename, path, target, left=left):
            if next(left) == 0:
                raise Killed
            return rename(path, target)

        out = f"{survivors}.safetensors"
        try:
            with monkeypatch.context() as patch:
                for name, rename in renames.items():
                    patch.setattr(os, name, partial(fatal, rename))
                cli(*MARK, "--out", out)
        except Killed:
            assert cli(*MARK, "--out", out, "--resume").code == 3
            assert Path(out).read_bytes() == Path("whole.safetensors").read_bytes()
        else:
            break
    assert 4 < survivors < 19
    assert "finished already" in cli(*MARK, "--out", out, "--resume").err


def test_ctrl_c_says_how_to_resume_and_another_run_may_not(cli, refused, monkeypatch, source):
    at_batch(monkeypatch, 3, press_ctrl_c)
    outcome = cli(*MARK, "--json")
    assert (outcome.code, "--resume" in outcome.json["error"]) == (130, True)
    assert signal.getsignal(signal.SIGINT) == signal.default_int_handler
    assert CHECKPOINT.stat().st_mode & 0o077 == 0
    assert "the setting seed (it was 0)" in refused(*MARK, "--resume", "--seed", 1)
    assert "Resuming at step 3 of phase 1" in cli(*MARK, "--resume").err
    assert "--force" in refused(*MARK, "--resume", "--seed", 1)


def test_forgetting_resume_keeps_the_checkpoint(cli, refused, monkeypatch):
    at_batch(monkeypatch, 3, press_ctrl_c)
    cli(*MARK)
    saved = CHECKPOINT.read_bytes()
    at_batch(monkeypatch, 1, press_ctrl_c)
    assert "Starting afresh" in cli(*MARK).err
    assert CHECKPOINT.with_stem("resume-earlier").read_bytes() == saved
    os.truncate(CHECKPOINT, 999)
    assert "damaged" in refused(*MARK, "--resume")


def test_a_disk_that_fills_up_loses_no_earlier_file(cli, monkeypatch):
    cli(*MARK)
    earlier = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    # The ignore file, the checkpoint, the encoders and the model.
    for room in range(4):
        left = iter(range(room, -1, -1))

        def sync(descriptor, left=left):
            if stat.S_ISREG(os.fstat(descriptor).st_mode) and next(left) == 0:
                raise OSError(28, "No space left on device")

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", sync)
            outcome = cli(*MARK, "--seed", 1, "--force")
        assert (outcome.code, "No space" in outcome.err) == (5, True)
        assert {path: path.read_bytes() for path in earlier} == earlier
    assert "--resume" in outcome.err
    assert "Resuming after training" in cli(*MARK, "--seed", 1, "--force", "--resume").err


@pytest.mark.parametrize(
    ("flags", "config", "batch"),
    [
        ({"method": "ntl", "source_only": True}, "gan: {width: 16, distances: [0.1]}", 7),
        ({"method": "target-class", "patch": 20, "pattern": "grid"}, "", 4),
        ({"source_only": True}, "hardening: {start: 0, images: 4, thiefs_statistics: true, silence: 1}", 5),
        ({"patch": 20, "pattern": "grid"}, "stop: {images: 100}", 4),
    ],
    ids=["among the GAN's copies", "target-class", "on a thief's statistics", "after stopping early"],
)
@pytest.mark.slow
def test_runs_with_state_of_their_own(source, monkeypatch, flags, config, batch):
    monkeypatch.setattr("ntlguard.training.loop.STEPS_PER_VALIDATION", 1)
    monkeypatch.setattr("ntlguard.training.loop.WIND_DOWN", 1)
    monkeypatch.setattr("ntlguard.training.protections.stopping.Validation.taken", lambda _: True)
    Path("own.yaml").write_text(f"max_held_out: 16\n{config}")
    flags = flags | {"size": 16, "steps": 3, "config": "own.yaml"}
    whole = ntlguard.train(source, out="whole.safetensors", **flags)
    with monkeypatch.context() as stopped, pytest.raises(KeyboardInterrupt):
        at_batch(stopped, batch, press_ctrl_c)
        ntlguard.train(source, **flags)
    assert ntlguard.train(source, resume=True, **flags).model.read_bytes() == whole.model.read_bytes()
