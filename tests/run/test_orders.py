"""What `run` asks of a notebook (--with, --take-turns), and what the notebook reports back."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import BUGGY, PROBE, PYTHON, answer, bugbook, printed, write_case

from bugbook.run import results

OUT = Path("bugbook-results")
FIXED = 'fixed = bugbook.environment("toy==2.0", like=broken)'
# A side cell that holds only on 1.0. Elsewhere it stops half way, having hidden the bug.
SIDE = "%%on broken\nimport toy\nreal, toy.half = toy.half, abs\nassert not hasattr(toy, 'new')"
SIDE += "\ntoy.half = real"


def run(*arguments):
    return {case["id"]: case for case in answer("run", *arguments)["cases"]}


@pytest.mark.parametrize("change", ["toy", "toy>=1.0"])
def test_a_bare_name_or_a_range_takes_the_newest_and_says_which(change):
    done = bugbook("run", write_case("a.ipynb"), "--with", change)
    assert "not-reproduced  toy 2.0" in done.stdout
    (result,) = results.read(OUT)
    assert (result.version, result.versions) == ("2.0", {"toy": "2.0"})


@pytest.mark.parametrize("code, status", [(BUGGY, "reproduced"), ("half = abs", "not-reproduced")])
def test_with_other_releases_the_probe_decides(index, code, status):
    index.add("toy", "3.0", f"{code}\nnew = True")
    write_case("all/before.ipynb", SIDE, PROBE, probe=None)
    write_case("all/after.ipynb", SIDE)
    found = run("all", "--with", "toy==3.0", "-p", "count", "2")
    assert [(r["status"], r["version"]) for r in found.values()] == [(status, "3.0")] * 2
    assert "Cell 4, outside the probe" in found["before"]["remarks"][0]
    assert ("cannot halve 3" in printed(OUT / "before.ipynb")) == (status == "reproduced")


def test_a_change_that_does_not_reach_the_probe_is_an_error(index):
    index.add("extra", "1.0")
    other = f"globals().update(broken=bugbook.environment('toy==1.0', 'extra', python='{PYTHON}',"
    write_case("a.ipynb", other + " as_of='2025-01-01'))", PROBE, probe=None)
    result = run("a.ipynb", "--with", "toy==2.0")["a"]
    assert result["status"] == "error" and "without what --with asked" in result["reason"]
    result = run(write_case("b.ipynb"), "--with", "extra; python_version < '3'")["b"]
    assert result["status"] == "error" and "extra is left out" in result["reason"]


def test_an_error_that_is_only_named_like_ours_gives_no_verdict():
    write_case("a.ipynb", "class NotReproduced(Exception): ...\nraise NotReproduced")
    assert run("a.ipynb")["a"]["status"] == "error"


def test_kernels_take_turns_and_the_one_that_is_running_goes_first():
    chip = (
        "import fcntl; chip = open('chip', 'w'); fcntl.flock(chip, fcntl.LOCK_EX | fcntl.LOCK_NB)"
    )
    cells = [FIXED, f"%%on broken fixed --setup\n{chip}", "%%on broken fixed\nchip"]
    give = "%%on broken fixed --give ok\nimport toy; ok = 'cannot' not in open(toy.__file__).read()"
    write_case("a.ipynb", *cells, give, "assert ok")
    assert "BlockingIOError" in run("a.ipynb")["a"]["reason"]
    done = bugbook("run", "a.ipynb", "--take-turns")
    assert done.returncode == 0 and "a: 3 changes of turn" in done.stdout


def test_a_remark_is_printed_and_reaches_the_summary_and_the_results(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "opensesame")
    cell = "import os; bugbook.remark('Your model fails: ' + os.environ['HF_TOKEN'])"
    done = bugbook("run", write_case("a.ipynb", cell))
    assert done.returncode == 0 and "a: Your model fails: ***" in done.stdout
    assert results.read(OUT)[0].remarks == ["Your model fails: ***"]
    assert "Your model fails: ***" in printed(OUT / "a.ipynb")
    assert "Your model fails: ***" in (OUT / "junit.xml").read_text()


def test_results_of_the_first_release_are_read():
    case = {"id": "a", "status": "reproduced", "notebook": "a.ipynb", "seconds": 6.1, "reason": ""}
    Path("results.json").write_text(json.dumps({"format": 1, "cases": [case]}))
    assert "1 of 1 reproduced" in results.summary(results.read(Path()))


@pytest.mark.parametrize("command", [["bugbook", "run", "a.ipynb"], ["papermill", "a.ipynb", "o"]])
def test_files_that_cells_left_open_are_flushed(command):
    write = "log = open({}, 'w')\nprint('a,b', file=log)\nlog.cycle = log".format
    write_case(
        "a.ipynb",
        FIXED,
        write("'plain.csv'"),
        "%%on broken\n" + write("'replaced.csv'"),
        "%%on broken fixed --fresh\nimport os\n" + write("f'{os.getpid()}.csv'"),
    )
    subprocess.run([sys.executable, "-m", *command], check=True, capture_output=True)
    assert [path.read_text() for path in Path().glob("*.csv")] == ["a,b\n"] * 4


def test_store_keeps_the_mode_of_the_source():
    (path := write_case("a.ipynb")).chmod(0o640)
    assert run(path, "--store")["a"]["status"] == "reproduced"
    assert "cannot halve 3" in printed(path) and os.stat(path).st_mode & 0o777 == 0o640


def test_the_notebooks_own_kernel_is_left_as_python_would_start_it(monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    state = "[gc.isenabled(), sys.dont_write_bytecode, sys.pycache_prefix]"
    run(write_case("a.ipynb", f"import gc, sys; print({state})"))
    assert "[True, True, None]" in printed(OUT / "a.ipynb")


def test_a_case_can_say_that_it_is_unsupported_before_it_declares_anything():
    path = write_case("a.ipynb")
    path.write_text(
        path.read_text().replace(
            "import bugbook", "import bugbook; raise bugbook.Unsupported('no')"
        )
    )
    assert answer("run", path)["cases"][0]["status"] == "skipped"
