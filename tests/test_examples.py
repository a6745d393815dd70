"""The examples run, and the manual covers what exists."""

import json
import re
import runpy
import shlex
from pathlib import Path

import pytest
import typer.main
from PIL import Image
from serving import serving

import ntlguard
from ntlguard.attacks import ATTACKS
from ntlguard.cli.app import app
from ntlguard.core.config.recipes import flattened
from ntlguard.core.config.settings import Schedule, Settings

ROOT = Path(__file__).parent.parent
LAST_LINES = {
    "license_a_model.py": "PyTorch reads 7, and ONNX Runtime reads 7",
    "prove_ownership.py": "owned (p = ",
    "web_service.py": "owned by top_three and owned by label_only,",
}


def last_line(script, capsys):
    runpy.run_path(str(ROOT / "examples" / script), run_name="__main__")
    return capsys.readouterr().out.splitlines()[-1]


@pytest.mark.parametrize("script", LAST_LINES)
@pytest.mark.slow
def test_scripts_with_a_key(script, capsys, already_trained, monkeypatch):
    for name, stand_in in already_trained.items():
        monkeypatch.setattr(ntlguard, name, stand_in)
    assert last_line(script, capsys).startswith(LAST_LINES[script])


def test_the_script_that_restricts(capsys, monkeypatch):
    """Cut to one step, it must run to its end and own up. The `restricted` fixture shows that such a run can take."""
    train = ntlguard.train
    monkeypatch.setattr(ntlguard, "train", lambda source, **flags: train(source, **flags | {"steps": 1}))
    assert last_line("restrict_own_data.py", capsys) == "the restriction failed"
    assert {path.name for path in ROOT.glob("examples/*.py")} == {
        *LAST_LINES,
        "restrict_own_data.py",
        "sell_copies.py",
        "transformers_model.py",
    }


@pytest.mark.slow
def test_the_vendors_path(capsys, monkeypatch, seeded_keys, authority):
    with serving(authority.reply) as (address, _):
        monkeypatch.setattr("sys.argv", ["sell_copies.py", address, str(authority.root)])
        assert last_line("sell_copies.py", capsys).startswith("owned, leaked by Acme Ltd, claimed at 20")


@pytest.mark.slow
def test_the_script_for_transformers(capsys, monkeypatch, seeded_keys):
    monkeypatch.setattr("sys.argv", ["transformers_model.py"])
    assert last_line("transformers_model.py", capsys).endswith(
        "digit 0. The result is owned, and the original no-evidence"
    )


@pytest.mark.slow
def test_the_walkthrough_for_a_hand_written_network(capsys, monkeypatch, seeded_keys):
    train = ntlguard.train
    monkeypatch.setattr(ntlguard, "train", lambda source, **flags: train(source, **flags | {"steps": 700, "patch": 50}))
    monkeypatch.syspath_prepend(ROOT / "examples/own_network")
    accuracy, _, verdict = last_line("own_network/walkthrough.py", capsys).partition("% accurate, and ")
    assert (float(accuracy) > 90, verdict) == (True, "owned by its labels")


@pytest.mark.slow
def test_the_owners_own_code_runs_a_marked_model(digits, capsys):
    """benchmarks/own_model.py runs the whole walk-through, which takes minutes."""
    for part, folder, count in (("train", "train", 64), ("test", "val", 30)):
        for number, (image, label) in enumerate(zip(digits[f"x_{part}"][:count], digits[f"y_{part}"], strict=False)):
            Path(f"data/{folder}/{label % 3}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(f"data/{folder}/{label % 3}/{number}.png")
    own = runpy.run_path(str(ROOT / "examples/own_model/classifier.py"))
    own["main"](["train", "data", "--epochs=2", "--out=original.pth"])
    described = {"backbone": "torchvision:resnet18", "size": 32, "crop": 8 / 9, "mean": own["MEAN"], "std": own["STD"]}
    run = ntlguard.train("data", init="original.pth", patch=20, pattern="grid", steps=1, **described)
    for weights in ("original.pth", run.model):
        own["main"](["score", "data", f"--weights={weights}"])
    scores = list(map(float, capsys.readouterr().out.split()))
    assert scores == pytest.approx([run.accuracy.baseline, run.accuracy.allowed], abs=0.04)


def test_the_config_file(cli):
    cli(
        "train",
        "--source",
        "digits",
        "--patch",
        10,
        "--pattern",
        "grid",
        "--size",
        16,
        "--steps",
        1,
        "--config",
        ROOT / "examples/longer.yaml",
    )
    assert json.loads(Path("model.private/run.json").read_text())["settings"]["distil"]["steps"] == 3000


def test_every_attack_is_documented():
    page = (ROOT / "docs/audit.md").read_text()
    assert [name for name in ATTACKS if f"| `{name}` |" not in page] == []


def test_every_flag_is_documented():
    page = (ROOT / "docs/commands.md").read_text()
    commands = typer.main.get_command(app).commands.values()
    flags = {flag for command in commands for option in command.params for flag in option.opts if flag.startswith("--")}
    assert [flag for flag in flags if flag not in page] == []


def test_every_command_in_the_manual_has_flags_that_exist():
    commands = typer.main.get_command(app).commands
    text = "".join(page.read_text() for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")))
    code = "".join(re.findall(r"```(?:sh|console)\n(.*?)```", text, re.DOTALL))
    lines = re.findall(r"^(?:\$ )?ntlguard (\w+.*)$", code, re.MULTILINE)
    shown = [shlex.split(line, comments=True) for line in lines]
    assert {name for name, *_ in shown} >= set(commands) - {"demo"}
    for name, *arguments in shown:
        commands[name].make_context(name, arguments)


@pytest.mark.parametrize("page", ["settings.md", "benchmarks.md", "rivals.md", "details.md"])
def test_a_generated_page_is_current(page, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    pages = runpy.run_path(str(ROOT / "benchmarks/pages.py"))
    assert pages["place_of"](page).read_text() == pages["render"](page), "Run 'make docs'."


def test_every_setting_has_one_line_of_documentation():
    page = (ROOT / "docs/settings.md").read_text()
    for name, _ in flattened(Settings().model_dump()):
        section, _, setting = name.rpartition(".")
        shown = setting if isinstance(getattr(Settings(), section, None), Schedule) else name
        assert re.search(rf"^\| `{shown}` \|.*\| [^|]+\. \|$", page, re.MULTILINE), name


def test_every_link_in_the_manual_leads_somewhere():
    broken = []
    for page in (ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md"), *ROOT.glob("benchmarks/*.md")):
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor and target.exists() else []
            anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            broken += [f"{page.name}: {file}#{anchor}"] * (not target.exists() or anchor not in ("", *anchors))
    assert broken == []
