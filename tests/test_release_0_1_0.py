"""Files that release 0.1.0 made, kept in release_0_1_0/ as it wrote them, must work for ever."""

import json
import shutil
from pathlib import Path

import pytest
from support import ROOT, answer, bugbook, printed, refusal

from bugbook.cases import ipynb
from bugbook.publish import carrier
from bugbook.run import results

OLD = ROOT / "tests/release_0_1_0"


@pytest.fixture(autouse=True)
def old(sandbox, index):
    """The files, and an index that serves the very wheel that their lock names."""
    wheel = OLD / "toy-1.0-py3-none-any.whl"
    index.wheels[wheel.name] = wheel.read_bytes()
    index.files["toy"] = [{"filename": wheel.name, "url": f"/files/{wheel.name}", "hashes": {}}]
    shutil.copytree(OLD, "old")


def reproduces(path):
    """With its own lock and sweep."""
    (case,) = answer("run", path)["cases"]
    assert case["status"] == "reproduced", case
    shown = printed("bugbook-results/halving.ipynb")
    return "has no lock" not in shown and "2.0" in shown and "No sweep" not in shown


def test_a_case_runs_with_its_lock_and_its_sweep():
    assert reproduces("old/halving.ipynb")


def test_an_export_runs():
    assert reproduces("old/export/halving.ipynb")


def test_an_export_is_exported_again_with_the_files_it_had_on_board(index):
    Path("old/export").rename("alone")
    shutil.rmtree("old")
    assert bugbook("export", "alone/halving.ipynb", "--for", "colab").returncode == 0
    notebook = ipynb.load(Path("bugbook-export/halving.ipynb"))
    (files,) = filter(None, map(carrier.files_in, ipynb.sources(notebook, "code")))
    for path in (*OLD.glob("locks/*"), *OLD.glob("sweeps/*")):
        assert files[str(path.relative_to(OLD))] == path.read_bytes()
    assert not index.requests and "kaggle" not in notebook["metadata"]
    assert reproduces("bugbook-export/halving.ipynb")


@pytest.mark.parametrize("command, folder", [("export", "export"), ("run", "results")])
def test_outputs_are_never_replaced_since_nothing_shows_if_they_were_edited(command, folder):
    assert "was not written by" in refusal(command, "old/halving.ipynb", "--out", f"old/{folder}")
    for path in (OLD / folder).iterdir():
        assert Path("old", folder, path.name).read_bytes() == path.read_bytes()


def test_results_are_read_whole_and_make_a_book():
    (written,) = json.loads((OLD / "results/results.json").read_text())["cases"]
    (read,) = results.as_json(results.read(Path("old/results")))["cases"]
    assert written.items() <= read.items()
    done = bugbook("book", "--from", "old/results")
    assert done.returncode == 0, done.stderr
    assert "cannot halve 3" in Path("bugbook-book/halving.html").read_text()
