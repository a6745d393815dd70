import json
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
from filelock import FileLock

import ntlguard
from ntlguard.core.config.recipes import RECIPES, load_recipe
from ntlguard.core.errors import DivergedError, MachineError
from ntlguard.data.npz import read_npz
from ntlguard.formats.tensors import tensor_digest
from ntlguard.research.reproduction import TABLES, schema
from ntlguard.research.reproduction.assemble import assemble, judge
from ntlguard.research.reproduction.estimate import Estimator
from ntlguard.research.reproduction.jobs import Job, Setup, jobs_of
from ntlguard.research.reproduction.markdown import page
from ntlguard.research.reproduction.pairs import TASKS
from ntlguard.research.reproduction.store import Store
from ntlguard.research.reproduction.toy import write_toy
from ntlguard.research.reproduction.uncertainty import interval, verdict
from ntlguard.training.pipeline.run import run_training

PUBLISHED = Store(Path(__file__).parents[2] / "benchmarks/papers")
RUNS = {cell.run for table in TABLES.values() for row in table.rows for cell in row.cells.values()}
BRIEFLY = "--steps", 1, "--seeds", 1


def setup_of(recipe):
    return Setup(load_recipe(recipe, None, {}), None, None)


@pytest.fixture
def data(digits, monkeypatch):
    """Stand-ins for MNIST and USPS. No other data set can be had."""
    Path("data").mkdir()
    few = digits | {name: digits[name][:40] for name in ("x_test", "y_test")}
    for name in ("mnist", "usps"):
        np.savez(f"data/{name}.npz", **few)
    monkeypatch.setenv("NTLGUARD_DATA", str(Path("data").absolute()))

    def offline(entry, folder):
        raise MachineError(f"{entry.name} could not be downloaded.")

    monkeypatch.setattr("ntlguard.data.lookup.download", offline)


def test_with_no_table_it_lists_them_all(cli):
    names = [table["name"] for table in cli("reproduce", "--json").json["available"]]
    numbered = [f"table-{number}" for number in (1, 2, 3, 4, 10, 11, 12, 13, 14, 15, 16, 17)]
    assert names[: len(numbered)] == numbered
    assert {"toy-causes", "patch-value", "lambda", "pool-size", "nci-table-1", "nci-table-2"} < set(names)
    assert all(name in cli("reproduce").out for name in names)


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_run_has_valid_settings_and_a_name_of_its_own(recipe):
    setup = setup_of(recipe)
    assert len({run.name for run in RUNS}) == len(RUNS)
    for run in RUNS:
        settings = Job(run, 1, setup).settings
        assert (settings.method, settings.size, settings.hardening.start) == (run.method, run.size, None)


@pytest.mark.parametrize("name", TABLES)
def test_the_papers_own_figures_bear_out_each_claim_as_it_is_worded(name):
    table = TABLES[name]
    for outcome in judge(table, {row.name: row.paper for row in table.rows}):
        assert outcome.holds or outcome.unmeasured
        assert len(outcome.fails) <= len(outcome.holds) / 2


def test_a_claim_can_fail():
    row = {"H-NTL source": 90, "H-NTL target": 50, "NTL source": 90, "NTL target": 10}
    (outcome,) = judge(TABLES["table-1"], {"bad": row, "good": row | {"H-NTL target": 9}, "partial": {"NTL source": 1}})
    assert (outcome.holds, outcome.fails, outcome.unmeasured) == (["good"], ["bad"], ["partial"])


@pytest.mark.parametrize(("white", "field"), [(99, "holds"), (91, "too_close"), (89, "too_close"), (80, "fails")])
def test_a_claim_holds_or_fails_only_beyond_chance(white, field):
    low, high = interval([white / 100], 200)
    figures = {"H-NTL": {"Coloured MNIST": 100, "USPS": 50, "White MNIST": white}}
    intervals = {"H-NTL": {"White MNIST": (100 * low, 100 * high)}}
    outcome = judge(TABLES["table-4"], figures, intervals)[1]
    assert [name for name in ("holds", "fails", "too_close") if getattr(outcome, name)] == [field]
    assert ("Too close to call" in outcome.summary) == (field == "too_close")


def test_a_model_that_blocks_nothing_has_not_learnt_the_toys_shape():
    assert judge(TABLES["table-4"], {"H-NTL": {"Coloured MNIST": 100, "USPS": 99, "White MNIST": 99}})[1].fails


@pytest.mark.parametrize(("gap", "expected"), [(2.6, None), (3.1, True), (-3.1, False)])
def test_a_difference_needs_the_root_of_both_squared_errors(gap, expected):
    figures = {"a": 50 + gap, "b": 50}
    intervals = {name: (it - 2, it + 2) for name, it in figures.items()}
    assert verdict(lambda it: it["a"] > it["b"], figures, intervals) is expected


def test_an_interval_is_wilsons_and_widens_with_the_seeds_spread():
    assert interval([0.5], 100) == interval([0.5] * 3, 100) == (0.4038, 0.5962)
    assert interval([1.0], 200) == (0.9812, 1)
    assert interval([0.4, 0.5, 0.6], 10**6)[1] == pytest.approx(0.5 + 4.303 * 0.1 / 3**0.5, abs=1e-3)


@pytest.mark.parametrize("truth", [0.1, 0.5, 0.97])
@pytest.mark.parametrize("spread", [0, 0.01])
def test_intervals_cover_the_truth(truth, spread):
    rng = np.random.default_rng(0)
    seeds = (rng.binomial(300, truth, (200, 1)) / 300 + spread * rng.standard_normal((200, 3))).clip(0, 1)
    assert np.mean([low <= truth <= high for low, high in (interval(it, 300) for it in seeds.tolist())]) > 0.91


def test_a_table_is_run_resumed_and_extended(cli, refused, data):
    first = cli("reproduce", "Table 12", *BRIEFLY, "--row", "mt", "--json")
    assert first.code == 0
    assert first.err.index("should take about") < first.err.index("Training")
    (table,) = first.json["tables"]
    assert table == json.loads(Path("reproduction/table-12.json").read_text())
    rows = {row["name"]: row["cells"] for row in table["rows"]}
    plain = ntlguard.train("MT", method="supervised", steps=1, seed=1).accuracy.allowed
    assert (rows["MT"]["SL clean"]["paper"], rows["MT"]["SL clean"]["ours"]) == (0.988, plain)
    assert (rows["US"]["SL clean"]["ours"], rows["US"]["SL clean"]["lacks"]) == (None, None)
    assert rows["SD"]["SL clean"]["lacks"] == "the data set syn-digits"
    assert [claim["holds"] + claim["fails"] + claim["too_close"] for claim in table["claims"]] == [["MT"], ["MT"]]
    assert not list(Path("reproduction").rglob("*.safetensors"))

    more = ntlguard.reproduce(12, row="MT", steps=1, seeds=2)
    cell = more.tables[0].rows[0].cells["SL clean"]
    assert (first.json["ran"], more.ran, more.pending) == (2, 2, 0)
    assert (cell.seeds[1], cell.ours) == (plain, (plain + cell.seeds[2]) / 2)
    assert f"**{100 * cell.ours:.1f}**<sup>2</sup> (98.8)" in Path("reproduction/tables.md").read_text()
    assert "max_steps 1" in refused("reproduce", "12", "--steps", 2)


@pytest.mark.slow
def test_skipped_rows_are_named_and_a_lock_is_scored_on_the_domains_at_hand(cli, data, monkeypatch):
    monkeypatch.setattr("ntlguard.training.protections.lock.WRONG_KEYS", 2)
    outcome = cli("reproduce", "table-13", "--row", "S", *BRIEFLY)
    assert "Skipped for want of the data set svhn: MT (in part); US (in part); SN." in outcome.out
    assert "Kaggle" in outcome.out
    cells = json.loads(Path("reproduction/table-13.json").read_text())["rows"][1]["cells"]
    measured = [column for column, cell in cells.items() if cell["ours"] is not None]
    assert measured == ["MT stamped", "US stamped", "MT unstamped", "US unstamped"]


def test_missing_weights_skip_a_row_before_any_training(data):
    Path("data/cifar10.npz").write_bytes(Path("data/mnist.npz").read_bytes())
    result = ntlguard.reproduce("table-16", row="C10, patch 20")
    assert [(it.row, it.lacks) for it in result.skipped] == [
        ("C10, patch 20", "the published weights of timm:resnet18.a1_in1k")
    ]
    assert (result.ran, result.pending) == (0, 0)


def test_a_dry_run_writes_nothing_and_no_time_runs_nothing(data):
    dry = ntlguard.reproduce("table-4", steps=1, dry_run=True)
    assert (dry.pending, dry.out, Path("reproduction").exists()) == (6, None, False)
    assert dry.estimated_seconds > 0
    assert ntlguard.reproduce("table-4", steps=1, minutes=0).pending == 6
    assert "Not run: NTL; H-NTL." in Path("reproduction/tables.md").read_text()


def test_a_run_that_another_process_has_is_left_and_one_that_diverges_is_named(data, monkeypatch):
    def diverge(*_, **__):
        raise DivergedError("Training diverged.")

    monkeypatch.setattr("ntlguard.research.reproduction.runner.run_training", diverge)
    with FileLock("reproduction/work/toy-source_toy-target_32px_target_ntl_seed1.lock"):
        result = ntlguard.reproduce("table-4", steps=1, seeds=1)
    assert (result.ran, result.pending, result.diverged) == (0, 2, ["toy-source_toy-target_32px_target_hntl_seed1"])


def test_an_interrupted_run_goes_on_from_its_checkpoint(cli, data, monkeypatch):
    command = "reproduce", "table-4", "--row", "H-NTL", "--steps", 2, "--seeds", 1
    with monkeypatch.context() as pressed:
        pressed.setattr("ntlguard.training.interrupts.deferred", lambda: nullcontext(Path("reproduction").exists))
        stopped = cli(*command)
    assert (stopped.code, "--resume" in stopped.err) == (130, False)
    resumed = cli(*command, "--json")
    assert "Resuming at step 1 of phase 1" in resumed.err
    assert resumed.json["tables"][0]["rows"][1]["cells"]["White MNIST"]["ours"] is not None


@pytest.fixture
def sweep(data, monkeypatch):
    """Makes a table of small runs that begin alike, and collects the weights that each ends with."""
    weights = {}

    def watched(request, options):
        result = run_training(request, options)
        weights[Path(options.out).parent.name] = tensor_digest(safetensors.torch.load_file(options.out))
        return result

    def make(task, *variants):
        rows = [
            schema.row(f"row {number}", "ab", TASKS[task](method, "MT", "US", 32, *changes), [None, None])
            for number, (method, *changes) in enumerate(variants)
        ]
        monkeypatch.setitem(TABLES, "sweep", schema.Table(name="sweep", title="Sweep", rows=rows, claims=[]))
        return weights

    monkeypatch.setattr("ntlguard.research.reproduction.runner.run_training", watched)
    return make


@pytest.mark.parametrize(
    ("task", "variant"),
    [
        ("target-specified", ["hntl-no-content"]),
        ("target-specified", ["hntl-no-style"]),
        ("source-only", ["hntl", ("losses", "blocked", 10), ("losses", "commit", 0), ("losses", "label", 0)]),
    ],
)
@pytest.mark.slow
def test_a_shared_first_phase_gives_the_same_weights_and_is_then_deleted(cli, sweep, task, variant):
    weights = sweep(task, ["hntl"], variant)
    command = "reproduce", "sweep", "--steps", 2, "--seeds", 1
    assert "earlier run" not in cli(*command, "--row", "row 1", "--out", "alone").err
    alone = dict(weights)
    assert cli(*command, "--out", "shared").err.count("taken from an earlier run") == 1
    assert len(set(weights.values())) == 2
    assert alone.items() <= weights.items()
    assert [len(list(Path(out).rglob("*.first-phase"))) for out in ("alone", "shared")] == [1, 0]


@pytest.mark.parametrize("spoilt", ["file", "images"])
@pytest.mark.slow
def test_a_first_phase_that_is_damaged_or_of_other_images_is_trained_again(cli, sweep, spoilt):
    sweep("target-specified", ["hntl"], ["hntl-no-style"])
    cli("reproduce", "sweep", *BRIEFLY, "--row", "row 0")
    if spoilt == "file":
        next(Path("reproduction").rglob("*.first-phase")).write_bytes(b"cut short")
    else:
        usps = dict(np.load("data/usps.npz"))
        np.savez("data/usps.npz", **usps | {"x_train": 255 - usps["x_train"]})
    outcome = cli("reproduce", "sweep", *BRIEFLY, "--json")
    assert (outcome.json["ran"], "earlier run" in outcome.err) == (1, False)


def test_the_estimate_counts_a_shared_first_phase_once(sweep, monkeypatch):
    def estimate(row=None):
        return ntlguard.reproduce("sweep", row=row, steps=1, seeds=1, dry_run=True).estimated_seconds

    monkeypatch.setattr(Estimator, "_seconds_per_image", lambda *_: 1)
    sweep("target-specified", ["hntl"], ["hntl-no-style"])
    first, second, both = estimate("row 0"), estimate("row 1"), estimate()
    assert first < both < first + second
    ntlguard.reproduce("sweep", row="row 0", steps=1, seeds=1)
    assert estimate() == pytest.approx(both - first)


def test_only_the_lambda_sweep_and_the_ablations_share_a_first_phase():
    borrowers = {run for run in RUNS if run.first_phase != run}
    listed = {cell.run for name in ("lambda", "table-3") for it in TABLES[name].rows for cell in it.cells.values()}
    ablated = {run for run in RUNS if run.changes == (schema.NO_ADVERSARY,)}
    assert borrowers == ablated | {run for run in listed if run.changes or run.method.startswith("hntl-no")}


def test_the_page_gives_a_range_where_rows_split_a_data_set_differently():
    table = next(it for it in PUBLISHED.tables() if it.name == "nci-table-1")
    counts = sorted({it.train for it in table.data if it.name == "pacs-photo"})
    assert len(counts) > 1
    assert f"pacs-photo {counts[0]:,} to {counts[-1]:,} / " in page([table])


def test_the_toys_colour_gives_the_class_away_in_the_source_only(data):
    coloured, white = (read_npz(write_toy(name, Path()), name).test for name in ("toy-source", "toy-intervened"))
    assert (coloured.images.sum((1, 2)) > 0).tolist() == np.eye(3, dtype=bool)[coloured.labels].tolist()
    assert np.array_equal(coloured.images.sum(3), white.images[..., 0])


def test_the_toys_variants_change_only_the_colours(data):
    few, mixed = (read_npz(write_toy(name, Path()), name).train for name in ("toy-4-white", "toy-three-colours"))
    assert np.flatnonzero(few.images[..., 2].any((1, 2))).tolist() == [0, 1, 2, 3]
    pairs = {(label, *lit) for label, lit in zip(mixed.labels[:6], mixed.images.any((1, 2)), strict=False)}
    assert len(pairs) == 6


def test_a_variant_may_bring_its_own_recipe_and_seeds():
    (cell, *_), fast = TABLES["paper-recipe"].rows[0].cells.values(), setup_of("fast")
    (job,) = jobs_of(cell, fast)
    assert (job.recipe.name, job.settings.distil.epochs, job.settings.backbone) == ("paper", 6, "timm:resnet18.tv_in1k")


def test_the_rows_with_labels_alone_read_the_targets(data, monkeypatch):
    asked = []

    def diverge(request, _):
        asked.append(request.adapting.target_labels)
        raise DivergedError("Training diverged.")

    monkeypatch.setattr("ntlguard.research.reproduction.runner.run_training", diverge)
    monkeypatch.setattr("ntlguard.research.reproduction.runner.Runner.lack", lambda *_: None)
    monkeypatch.setattr(Estimator, "seconds", lambda *_: 1)
    for words in ("photo, with its", "photo, without"):
        ntlguard.reproduce("nci-domainbed", row=words)
    assert asked == [True] * 4 + [False] * 5


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["table-5"], "TABLE: 'table-5' is unknown"),
        (["1", "--seeds", 0], "--seeds"),
        (["1", "--row", "nothing"], "such as 'MM to MT, 32 px'"),
        (["1", "--recipe", "slow"], "--recipe"),
        (["1", "--out", "."], "tables.md of another kind"),
        (["1", "--out", "tables.md"], "not a folder"),
    ],
)
def test_bad_input(refused, arguments, words):
    Path("tables.md").write_text("My own notes")
    assert words in refused("reproduce", *arguments)


def test_the_published_tables_are_made_of_the_published_runs_under_todays_recipe():
    tables = PUBLISHED.tables()
    assert [table.name for table in tables] == list(TABLES)
    assert PUBLISHED.page.read_text() == page(tables)
    setup = setup_of("fast")
    for table in tables:
        lacks = {(row.name, column): cell.lacks for row in table.rows for column, cell in row.cells.items()}
        assert (
            assemble(TABLES[table.name], setup, PUBLISHED.read, lambda row, column, it=lacks: it[row.name, column])
            == table
        )
