"""What everything in a registry must do. A new entry is tested here with no change to this file."""

import ast
import inspect
import re
import shutil
import subprocess
import sys
import warnings
from itertools import product
from pathlib import Path

import httpx2
import pytest
import torch
from builders import CPU, protection_of, settings_of
from conversions import FOR_ANY_NETWORK, convert
from releases import EXAMPLE, linear
from serving import scorer, serving

import ntlguard
from ntlguard.attacks.context import kind_to_audit
from ntlguard.attacks.plan import plan_audit
from ntlguard.core.config.presets import DataKind
from ntlguard.core.config.recipes import RECIPES
from ntlguard.core.files import write_together
from ntlguard.core.kinds import ProtectionKind
from ntlguard.data.lookup import load_data
from ntlguard.data.pixels import prepare
from ntlguard.evidence import EVIDENCE
from ntlguard.evidence.base import EvidenceContext
from ntlguard.evidence.combine import decide
from ntlguard.formats import FORMATS
from ntlguard.formats.base import ReadOnlyModel
from ntlguard.formats.stored import open_stored
from ntlguard.models.backbones import new_classifier
from ntlguard.models.description import ModelOverrides, describe
from ntlguard.models.file import format_version_of, serialise
from ntlguard.models.load import load_model
from ntlguard.models.metrics import accuracy
from ntlguard.models.sources import SOURCES, source_of
from ntlguard.runners import TASKS
from ntlguard.runners.tasks import CountedTask
from ntlguard.suspects import PROTOCOLS, SUSPECTS, open_suspect
from ntlguard.suspects.base import Access, SuspectConfig
from ntlguard.suspects.service.client import Rejected
from ntlguard.suspects.service.request import Service
from ntlguard.suspects.vocabulary import Vocabulary
from ntlguard.training.pipeline.request import Options, Request
from ntlguard.training.pipeline.run import run_training
from ntlguard.training.protections import PROTECTIONS
from ntlguard.vault.folder import Vault
from ntlguard.verification.owner import open_owner

PACKAGE = Path(ntlguard.__file__).parent
FUNCTIONS = [name for name in ntlguard.__all__ if name.islower() and name != "quiet"]


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("name", PROTECTIONS)
def test_a_protections_presets_resolve_for_every_kind_of_run(name, recipe):
    for data, init in product(DataKind, (False, True)):
        assert settings_of(name, data, recipe=recipe, init=init).method in PROTECTIONS[name].methods


@pytest.mark.parametrize("name", PROTECTIONS)
def test_a_protections_streams_go_on_from_their_state(name):
    settings = settings_of(name, size=16, pool={"operations": ["invert"]})
    first, second = protection_of(name, settings), protection_of(name, settings)
    first.draw(settings.distil, 0, 2)
    second.restore(first.state())
    batches = []
    for protection in (first, second):
        torch.manual_seed(0)
        batches.append(protection.draw(settings.distil, 1, 2))
    assert torch.equal(batches[0].joined(), batches[1].joined())
    assert len(batches[0].blocked) == settings.distil.blocked_batch or first.kind is ProtectionKind.NONE


@pytest.mark.parametrize("name", PROTECTIONS)
def test_a_protection_is_trained_recorded_reported_and_audited(name, source, target, few_wrong_keys):
    protection = PROTECTIONS[name]
    request = Request(protection=protection, source=source, target=target if protection.takes_target else None)
    method = next(
        it for it in protection.methods.items() if it[1].protects == (protection.kind is not ProtectionKind.NONE)
    )[0]
    options = Options(out="model.safetensors", recipe="fast", device="cpu", method=method, size=16, steps=1)
    result = run_training(request, options)
    record = Vault(result.model).record()
    assert (type(result), record.task, record.result) == (protection.result_type, name, result)
    assert record.preset == f"fast/{name}/glyphs"
    assert ntlguard.inspect(result.model, pictures=False).run.task == protection.task
    assert "Limits" in result.report.read_text()
    if protection.kind is not ProtectionKind.NONE:
        assert (result.took, protection.success != "") == (False, True)
        other = target if protection.kind is ProtectionKind.RESTRICTION else None
        plan = plan_audit(result.model, None, None, other, 0, ModelOverrides())
        assert kind_to_audit(plan.key, targeted=other is not None) is protection.kind


@pytest.mark.parametrize("source", SOURCES, ids=lambda source: source.example)
def test_a_model_source_builds_a_network_with_a_head_that_is_written_and_read_back(source):
    assert source_of(source.example) is source
    flags, pixels = describe(backbone=source.example), 255 * torch.rand(2, 3, 32, 32)
    model = new_classifier(flags.backbone, "abc", 32, pretrained=False, said=flags)
    features, logits = model.embed_and_classify(pixels)
    assert (logits.shape, features.shape) == ((2, 3), (2, model.head().weight.shape[1]))
    assert (model.embed(pixels).ndim, bool(source.published(source.example, "").size or flags.code)) == (2, True)
    Path("model.safetensors").write_bytes(serialise(model))
    assert format_version_of(open_stored(Path("model.safetensors"))) == 3
    saved = [Path("model.safetensors")]
    if files := source.write_folder(model.network, model.spec):
        saved.append(Path("folder"))
        write_together({Path("folder", name): content for name, content in files.items()}, {})
    for path in saved:
        loaded = load_model(path, flags if flags.code else ModelOverrides())
        assert (loaded.spec, torch.equal(loaded(pixels), logits)) == (model.spec, True)


@pytest.fixture(scope="module")
def forms(unmarked, tmp_path_factory):
    """One model in every form that `verify` takes. A new kind of suspect needs its form here."""
    graph = tmp_path_factory.mktemp("forms") / "model.onnx"
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(ntlguard.load(unmarked.model).network, (torch.zeros(4, 3, 16, 16),), graph, dynamo=False)
    shares = scorer(unmarked.model)
    with serving(lambda request: shares(request.body).tolist()) as (address, _):
        yield [unmarked.model, graph, ntlguard.load(unmarked.model), Service.of(address)]


@pytest.mark.parametrize("kind", SUSPECTS)
def test_a_suspect_gives_what_its_access_promises(kind, forms, source):
    data = load_data(source, "--data")
    hints = SuspectConfig(
        flags=ModelOverrides(), owners=ModelOverrides(), size=16, classes=lambda: data.classes, device=CPU
    )
    suspect = open_suspect(next(it for it in forms if next(one for one in SUSPECTS if one.accepts(it)) is kind), hints)
    test, formats = prepare(data.test, 16), suspect.input_formats()
    answers = suspect.labels(formats[0])(test.images)
    assert (suspect.classes, accuracy(answers, test.labels) > 0.9) == (data.classes, True)
    assert {it.bgr for it in formats} == {False, True}
    assert (suspect.tensors is not None) == (Access.TENSORS in suspect.access)
    scores = suspect.answers(formats[0])(test.images).scores
    assert (scores is not None) == (Access.SCORES in suspect.access)
    assert scores is None or torch.equal(scores.argmax(1), answers)
    assert suspect.asked == 2 * len(test)
    suspect.close(finished=True)


@pytest.mark.parametrize("name", EVIDENCE)
def test_an_ownership_test_finds_a_copy_and_does_not_accuse_a_model_that_never_saw_the_key(name, trained, unmarked):
    owner = open_owner(trained[0] / "model.private/key.json", None, None, [name])
    hints = SuspectConfig(
        flags=ModelOverrides(), owners=owner.model, size=16, classes=tuple, device=CPU, as_written=owner.wrote
    )
    for model, verdict in ((trained[0] / "model.safetensors", "owned"), (unmarked.model, "no-evidence")):
        suspect = open_suspect(model, hints)
        case = EvidenceContext(suspect=suspect, key=owner.key, images=owner.images(None), references=owner.references)
        assert suspect.lacks(EVIDENCE[name].needs) is None
        evidence = EVIDENCE[name].test(case, 3)
        assert (EVIDENCE[name].name, evidence.kind) == (name, name) and EVIDENCE[name].describe(evidence).text
        assert decide(evidence, does_the_task=True) == (
            verdict,
            evidence.found if evidence.proves else evidence.not_found,
        )


def test_no_code_outside_its_package_names_a_kind_of_evidence():
    """The same words name flags and kinds of access, so this looks for those that are used as a kind."""
    literal = re.compile(rf"""(kind|evidence|tests)\w*(:[^=\n]*)? (==|!=|=|in) [(\[{{]?"({"|".join(EVIDENCE)})\"""")
    member = re.compile(rf"""\"({"|".join(EVIDENCE)})" (not )?in \S*(evidence|tests|strengths)|EVIDENCE\[\"""")
    found = [
        str(path.relative_to(PACKAGE))
        for path in PACKAGE.rglob("*.py")
        if not path.is_relative_to(PACKAGE / "evidence")
        if literal.search(text := path.read_text()) or member.search(text)
    ]
    # A claim of version 1 has no list of tests, and means the one that there was.
    assert found == ["vault/keys/claim.py"]


@pytest.fixture(scope="module")
def stored(unmarked, forms, tflite_files, tmp_path_factory):
    """One model in every format. A new format needs its file here."""
    folder = tmp_path_factory.mktemp("stored")
    torch.save(ntlguard.load(unmarked.model).network.state_dict(), folder / "model.pth")
    shutil.copy(unmarked.model, (folder / "whole").mkdir() or folder / "whole")
    (folder / "whole/config.json").write_text("{}")
    converted = {
        "ort": ".ort, floats", "pt2": ".pt2, floats", "numpy": ".npz, floats", "keras": ".keras, floats",
        "gguf": "GGUF, 16 bits", "openvino": "OpenVINO, 16 bits", "coreml": "Core ML package, 16 bits",
        "coreml-weights": "Core ML, its weight.bin alone",
    }  # fmt: skip
    return {
        **{name: convert(FOR_ANY_NETWORK[form], linear(), EXAMPLE, folder / name) for name, form in converted.items()},
        "tflite": tflite_files / "copy-floats.tflite",
        "safetensors": unmarked.model,
        "pytorch": folder / "model.pth",
        "onnx": forms[1],
        "folder": folder / "whole",
    }


@pytest.mark.xdist_group("conversions")
@pytest.mark.parametrize("name", FORMATS)
def test_a_format_reads_what_it_wrote_and_changes_nothing_else(name, stored):
    model = open_stored(stored[name])
    assert type(model) is FORMATS[name] and FORMATS[name].accepts(stored[name])
    index = model.index()
    assert index == {tensor: (model.read(tensor).shape, model.read(tensor).dtype) for tensor in index}
    largest, out = max(index, key=lambda tensor: model.read(tensor).numel()), Path(f"out{stored[name].suffix}")
    assert sum(tensor.numel() for tensor in model.weights(beside=True).values()) > 10_000
    if isinstance(model, ReadOnlyModel):
        with pytest.raises(ntlguard.InputError, match="verified, but not marked"):
            model.files({}, out)
        return
    write_together(model.write(out, lambda tensor, values: -values if tensor == largest else values), {})
    again = open_stored(out)
    assert [tensor for tensor in index if not torch.equal(again.read(tensor), model.read(tensor))] == [largest]
    assert torch.equal(again.read(largest), -model.read(largest)) and again.index() == index
    if session := again.session():
        batch = session.inputs[0].shape[0]
        assert session.run(torch.zeros(batch, 3, 16, 16).numpy())[0].shape == (batch, 10)


@pytest.mark.parametrize("name", TASKS)
def test_a_tasks_answer_changes_just_where_its_margin_is_used_up(name, unmarked, source):
    task, model = TASKS[name], ntlguard.load(unmarked.model)
    images = prepare(load_data(source, "--data").test, 16).images
    varied = task.inputs(images)
    assert torch.equal(varied, task.inputs(images)) and (varied.shape, varied.dtype) == (images.shape, images.dtype)
    before = model(varied).detach()
    if isinstance(task, CountedTask):  # These outputs have a box and a vector for each image.
        boxes = torch.cat([before[:, :4].abs() + 2, before.softmax(1)], 1)[..., None].repeat(1, 1, 20)
        read = task.reader([boxes, before])
        before, after = read([boxes, before]), read([boxes.flip(0), before.flip(0)])
        assert task.changed(before, after).any() and not task.changed(before, before).any()
        assert len(task.answers(before)) == len(images)
        return
    after = before + torch.randn(before.shape, generator=torch.Generator().manual_seed(0))
    changed = task.changed(before, after)
    assert changed.any() and not task.changed(before, before).any() and (task.margins(before) >= 0).all()
    assert changed[task.margins(after, of=before) < 0].all()


@pytest.mark.parametrize("name", PROTOCOLS)
def test_a_protocol_carries_the_image_and_reads_a_label_or_refuses(name):
    protocol, service = PROTOCOLS[name], Service.of("http://127.0.0.1:9/predict")
    first, second = (
        httpx2.Request("POST", "http://127.0.0.1:9", **protocol.encode(service, png)).read()
        for png in (b"a", b"b" * 999)
    )
    assert len(second) > len(first) + 990
    assert protocol.decode(service, b'{"label": "dog"}', Vocabulary(("cat", "dog"))).label == "dog"
    with pytest.raises(Rejected):
        protocol.decode(service, b"<html>", Vocabulary(("cat", "dog")))


def test_marking_a_plain_file_imports_nothing_that_trains_or_attacks(unmarked):
    shutil.copy(unmarked.model, "mine.safetensors")
    code = (
        "import sys; from ntlguard.cli.app import execute; execute(['mark', 'mine.safetensors']); print(*sys.modules)"
    )
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    packages = {name.split(".")[1] for name in modules if name.startswith("ntlguard.")}
    assert packages & {"marking", "training", "attacks", "research"} == {"marking"}


def test_the_api_holds_the_public_functions_and_nothing_else():
    found = {
        path.stem: [node.name for node in ast.parse(path.read_text()).body if hasattr(node, "name")]
        for path in PACKAGE.glob("api/[!_]*.py")
    }
    assert found == {name: [name] for name in FUNCTIONS}
    assert not {path.stem for path in PACKAGE.iterdir()} & set(ntlguard.__all__)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_public_function_documents_each_argument_and_has_an_example(name):
    function = getattr(ntlguard, name)
    text = inspect.getdoc(function)
    assert re.findall(r"^    (\w+): ", text.partition("Returns:")[0], re.MULTILINE) == list(
        inspect.signature(function).parameters
    )
    example = ast.parse("\n".join(re.findall(r"^    (?:>>>|\.\.\.) (.*)", text, re.MULTILINE)))
    calls = [it for it in ast.walk(example) if isinstance(it, ast.Call) and ast.unparse(it.func) == f"ntlguard.{name}"]
    inspect.signature(function).bind(*calls[0].args, **{keyword.arg: None for keyword in calls[0].keywords})


def test_every_error_is_raised_with_a_cause_and_a_remedy():
    lacking = [
        f"{path.name}:{node.lineno}"
        for path in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Call)
        and ast.unparse(node.func) in ("InputError", "MachineError", "DivergedError", "_LayoutError")
        and len(node.args) != 2
    ]
    assert lacking == []


def test_an_error_has_its_cause_and_remedy_as_fields(cli):
    with pytest.raises(ntlguard.InputError) as caught:
        ntlguard.evaluate("absent.safetensors")
    error, printed = caught.value, cli("evaluate", "absent.safetensors", "--json").json
    assert (error.remedy, str(error)) == ("Check the path.", f"{error.cause} {error.remedy}")
    assert [printed[name] for name in ("cause", "remedy", "error")] == [error.cause, error.remedy, str(error)]
