"""Two real processes under torchrun, on the loopback interface."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(digits, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    np.savez(folder / "data.npz", **digits | {name: digits[name][:20] for name in ("x_test", "y_test")})
    for rank in "01":
        (folder / rank).mkdir()
    script = Path(__file__).with_name("two_ranks.py")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    subprocess.run(
        [*torchrun, "--nproc-per-node=2", script], cwd=folder, env=os.environ | loopback, check=True, timeout=400
    )
    return folder


@pytest.fixture(scope="module")
def ranks(folder):
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in "01"]


@pytest.mark.parametrize("run", ["mark", "lock"])
def test_the_ranks_share_weights_and_key_but_not_batches(ranks, run):
    first, second = (rank[run] for rank in ranks)
    assert (first["weights"], first["key"]) == (second["weights"], second["key"])
    assert first["queue"] != second["queue"]


def test_only_rank_0_writes_and_prints(folder, ranks):
    assert not list((folder / "1").iterdir())
    assert [run["printed"] for run in ranks[1].values()] == [""] * len(ranks[1])
    assert json.loads(ranks[0]["mark"]["printed"])["model"] == "model.safetensors"


def test_ctrl_c_on_one_rank_stops_both_and_they_resume(folder, ranks):
    assert [rank["stopped"]["code"] for rank in ranks] == [130, 130]
    assert ranks[0]["stopped"]["weights"] != ranks[0]["resumed"]["weights"]
    assert (folder / "0/again.safetensors").read_bytes() == (folder / "0/model.safetensors").read_bytes()


def test_a_refusal_on_any_rank_is_reported_once(ranks):
    assert "--force" in ranks[0]["refused"]["printed"]
    assert "On rank 1: it differs from rank 0 in the setting seed" in ranks[0]["unlike"]["printed"]
    assert (ranks[0]["refused"]["code"], ranks[0]["unlike"]["code"]) == (2, 2)
