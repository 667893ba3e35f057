"""`bugbook blame`, over toy upgrades."""

import subprocess
from pathlib import Path

import nbformat
import pytest
from histories import write
from support import BUGGY, SOUND, answer, bugbook, refusal, venv

import bugbook as api
from bugbook.envs import installer, settings

LIB = {"package": "lib", "old": "1.0", "new": "6.0", "last_good": "3.0", "first_bad": "4.0"}


def blame(*arguments):
    found = answer("blame", *arguments)
    return [{key: c[key] for key in LIB} for c in found["culprits"]], found["constraints"]


def freeze(old, new):
    write({"old.txt": "\n".join(old.split()), "new.txt": "\n".join(new.split())})
    return "old.txt", "new.txt", "repro.py"


def test_one_of_200_changed_pins_is_found_with_its_release(history, index):
    history("gggbbb")
    names = [f"p{n}" for n in range(199)]
    for name in names:
        index.add(name, "1")
        index.add(name, "2")
    pins = [
        " ".join([lib, *(f"{name}=={v}" for name in names)])
        for lib, v in [("lib==1.0", 1), ("lib==6.0", 2)]
    ]
    done = bugbook("blame", *freeze(*pins))
    assert "of 200 packages" in done.stdout and done.stdout.endswith("\n  lib<4.0\n")
    assert done.stderr.count("Changing only") <= 2  # The traceback points at it.


def test_a_pair_is_found_and_holding_back_one_is_enough(index):
    for name in "abc":
        for n in (1, 2, 3):
            index.add(name, f"{n}.0", f"v = {n}")
    write({"repro.py": "import a, b, c\nassert a.v < 2 or c.v < 3"})
    culprits, constraints = blame(*freeze("a==1.0 b==1.0 c==1.0", "a==3.0 b==3.0 c==3.0"))
    assert [(c["package"], c["first_bad"]) for c in culprits] == [("a", "2.0"), ("c", "3.0")]
    assert constraints == ["a<2.0"]


def test_a_second_cause_that_the_first_hid_is_found_too(history, index):
    history("gggbbb")
    write({"repro.py": "import lib, toy\nlib.half(1)\ntoy.half(1)"})
    culprits, constraints = blame(*freeze("lib==1.0 toy==2.0", "lib==6.0 toy==1.0"))
    assert culprits[0] == LIB and constraints == ["lib<4.0", "toy>1.0"]


def test_only_mixtures_that_the_packages_allow_are_run(history, index, tmp_path):
    history("gggbbb")
    for version, need, check in [("1.0", "lib<3", "< 3"), ("2.0", "lib>=3", ">= 3")]:
        code = f"from lib import *\nif not VERSION {check}: open('{tmp_path}/mixed', 'w')"
        index.add("top", version, code, requires=[need])
    write({"repro.py": "import top\ntop.half(1)"})
    assert blame(*freeze("lib==1.0 top==1.0", "lib==6.0 top==2.0")) == ([LIB], ["lib<4.0"])
    assert not Path("mixed").exists()


def test_a_change_of_python_is_blamed_only_when_it_is_the_cause(history, tmp_path):
    history("gggbbb")
    old, new = (
        venv(tmp_path / p, pin, python=p) for p, pin in [("3.10", "lib==1.0"), ("3.11", "lib==6.0")]
    )
    assert blame(old, new.parents[1], "repro.py") == ([LIB], ["lib<4.0"])
    write({"repro.py": "import inspect\ninspect.getargspec"})
    culprits, constraints = blame(old, new, "repro.py")
    assert [c["package"] for c in culprits] == ["python"] and constraints == ["python==3.10.*"]


def test_two_dates_take_their_requirements_from_the_notebook(history):
    history("gggbbb")
    cell = nbformat.v4.new_code_cell("%pip install -qU lib\nimport lib\nprint(lib.half(4))")
    nbformat.write(nbformat.v4.new_notebook(cells=[cell]), "a.ipynb")
    found = api.blame("2024-01-01", "today", "a.ipynb")
    assert found.constraints == ["lib<4.0"] and "` 4.0 `|" in found._repr_markdown_()
    assert "The test imports `lib` (no local" in refusal("blame", "2024-01-01", "today", "repro.py")


def test_locks_are_read_and_what_a_file_leaves_open_is_of_its_day(history, index):
    history("gggbbb")
    index.add("top", "1.0", requires=["lib", "toy; os_name == 'nt'"], day="2023-12-31")
    write(
        {
            "pyproject.toml": '[project]\nname="p"\nversion="1"\ndependencies=["top"]\n'
            'requires-python=">=3.10"'
        }
    )
    write({"top.txt": "top==1.0"})
    for command in ("lock", "export -o pylock.toml"):
        uv = [installer.executable(), *command.split()]
        subprocess.run(uv, env=settings.for_uv(), check=True, capture_output=True)
    for lock in ("uv.lock", "pylock.toml"):
        found = answer("blame", "2024-01-01", lock, "repro.py", "--with", "top")
        assert found["pins"] == ["lib==3.0", "top==1.0"]
    index.files["top"][0]["upload-time"] = "2024-01-01T00:00:00Z"
    assert blame("top.txt", "uv.lock", "repro.py") == ([LIB], ["lib<4.0"])


def test_a_change_in_what_is_printed_and_a_package_that_is_new(index):
    index.add("plugin", "1.0")
    write({"repro.py": "import importlib.util as u\nprint(bool(u.find_spec('plugin')))"})
    culprits, constraints = blame(*freeze("toy==1.0", "toy==2.0 plugin==1.0"))
    assert (culprits[0]["old"], constraints) == (None, ["plugin<0"])


@pytest.mark.parametrize("code, status", [(SOUND, "passes"), (BUGGY, "fails")])
def test_nothing_is_blamed_unless_old_passes_and_new_fails(history, code, status):
    history([code, code])
    found = answer("blame", *freeze("lib==1.0", "lib==2.0"))
    assert (found["status"], found["culprits"], found["constraints"]) == (status, [], [])


@pytest.mark.parametrize(
    "old, words",
    [
        ("none.txt", "is not a requirements file, a lock"),
        ("2024-13-01", "is not a date"),
        ("cut.lock", "damaged lock"),
        ("typo.txt", "typo.txt cannot be installed"),
    ],
)
def test_bad_input_gets_one_line(old, words):
    write({"repro.py": "", "cut.lock": "[[package]]\nname =", "typo.txt": "tyo==1.0"})
    assert words in refusal("blame", old, "today", "repro.py")


@pytest.mark.parametrize("guilty", ["a", "d", "g", "b f"])
def test_many_workers_give_the_same_answer(index, guilty):
    for name in "abcdefg":
        for n in (1, 2, 3):
            index.add(name, f"{n}.0", f"v = {n}")
    is_sound = " or ".join(f"{name}.v < 2" for name in guilty.split())
    write({"repro.py": f"import a, b, c, d, e, f, g\nassert {is_sound}"})
    old, new = (" ".join(f"{name}=={n}.0" for name in "abcdefg") for n in (1, 3))
    culprits, constraints = blame(*freeze(old, new), "-j5")
    assert [c["package"] for c in culprits] == guilty.split() and constraints == [
        f"{guilty[0]}<2.0"
    ]


PYTEST = """import types
def main(words, plugins):
    print({})
    plugins[0].pytest_runtest_logreport(types.SimpleNamespace(when='call', passed=True))
    return 0"""


def test_a_new_look_of_pytests_report_is_no_failure_and_a_printed_change_is_shown(index):
    for n in (1, 2):
        index.add("pytest", f"{n}.0", PYTEST.format(n * 10))
    write({"repro.py": "def test_it(): pass"})
    sides = freeze("pytest==1.0", "pytest==2.0")
    assert answer("blame", *sides)["status"] == "passes"
    assert answer("blame", *sides, "--", "-s")["culprits"][0]["error"] == "prints 20 in place of 10"


def test_a_package_that_only_had_to_move_with_the_culprit_is_not_blamed(index):
    for n in (1, 2):
        index.add("base", f"{n}.0", f"v = {n}")
        index.add("lib", f"{n}.0", f"import base\nif base.v < {n}: raise ImportError\nv = {n}")
    write({"repro.py": "import lib\nassert lib.v == 1"})
    culprits, _ = blame(*freeze("base==1.0 lib==1.0", "base==2.0 lib==2.0"))
    assert [c["package"] for c in culprits] == ["lib"]
