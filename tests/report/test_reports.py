"""The web pages."""

import json
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ntlguard
from ntlguard.core.odds import odds


class Parsed(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = [], [], ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_a_marks_pages_stand_alone_and_say_the_verdict(trained, unmarked):
    private = trained[0] / "model.private"
    cleared = ntlguard.verify(unmarked.model, key=private / "key.json", report="cleared.html")
    for path, words, plots in (
        (private / "report.html", "carries your secret marks", 2),
        (cleared.report, "no evidence", 3),
    ):
        page = Parsed(path)
        assert words in page.text
        assert "Limits" in page.text
        assert [address[:19] for address in page.addresses] == ["data:image/svg+xml;"] * plots
        assert json.loads((private / "key.json").read_text())["secret"] not in path.read_text()


def test_a_locks_page_has_its_figures(locked):
    assert f"right on {locked.accuracy.stamped:.1%} of images with the key" in Parsed(locked.report).text


def test_users_text_stays_text(digits):
    name = "<script>alert(1)</script>"
    np.savez("<img src=x>\x1b.npz", **digits | {"classes": np.array([name, "猫", *"23456789"])})
    run = ntlguard.train("<img src=x>\x1b.npz", patch=20, pattern="grid", size=16, steps=1, out="{{ 7*7 }}.safetensors")
    page = Parsed(run.report)
    assert "did not take" in page.text
    assert all(text in page.text for text in (name, "猫", "<img src=x>\\x1b.npz", "{{ 7*7 }}"))
    assert ("script" in page.tags, page.tags.count("img")) == (False, 1)


def test_where_a_verification_is_reported(source, monkeypatch):
    run = ntlguard.train(source, patch=20, pattern="grid", size=16, steps=1)
    first, second = (ntlguard.verify(run.model).report for _ in range(2))
    assert first != second
    assert first.parent.parent == second.parent.parent == run.private / "reports"
    assert first.name == "report.html"

    shutil.copy(run.model, "suspect.safetensors")
    shutil.copy(run.key, "key.json")
    assert ntlguard.verify("suspect.safetensors", key="key.json", data=source).report is None
    assert not Path("suspect.private").exists()

    shutil.rmtree(run.private / "reports")
    (run.private / "reports").touch()
    unreported = ntlguard.verify(run.model)
    assert (unreported.verdict, unreported.report) == ("inconclusive", None)


@given(st.integers(-1750, 0).map(lambda hundredths: hundredths / 100))
def test_the_odds_in_words_never_overstate(exponent):
    keys, among = (int(word.replace(",", "")) for word in odds(exponent).split() if word[0].isdigit())
    assert 1 - 1e-9 <= keys / among / 10**exponent <= 2 + 1e-9


@pytest.mark.parametrize("name", ["model.safetensors", "key.json"])
def test_a_report_never_replaces_another_kind_of_file(name, refused):
    Path(name).write_text("precious")
    assert "ends in .html" in refused("verify", "model.safetensors", "--report", name, "--force")
