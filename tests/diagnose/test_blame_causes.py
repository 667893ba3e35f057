"""`bugbook blame` on notebooks and suites that have several causes, and across Pythons."""

import json
import random
import shlex
import signal
import subprocess
from pathlib import Path

import nbformat
import pytest
from histories import write
from IPython.utils.capture import capture_output
from support import PYTHON, answer, bugbook, printed, refusal, start

from bugbook.envs import installer, pythons, settings

DATES = ("2024-01-01", "today")


def releases(index, name, *codes, **options):
    for n, code in enumerate(codes, 1):
        index.add(name, f"{n}.0", code, day=f"2024-01-{n:02}", **options)


def losing(last, **first_bad):
    """The code of releases 1 to `last`, each without the functions that have gone by then."""
    return [
        "\n".join(f"def {name}(): return 1" for name, at in first_bad.items() if n < at)
        for n in range(1, last + 1)
    ]


def notebook(*cells):
    nbformat.write(
        nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, cells)]), "a.ipynb"
    )
    return "a.ipynb"


def blamed(found):
    return {(c["package"], c["first_bad"]): c["tests"] for c in found["culprits"]}


@pytest.mark.parametrize("seed", range(4))
def test_every_cell_is_put_with_the_release_that_breaks_it(index, seed):
    rng = random.Random(seed)
    breaks = {name: {f"f{n}": rng.randint(2, 8) for n in range(3)} for name in ("a", "b")}
    for name, first_bad in breaks.items():
        releases(index, name, *losing(6, **first_bad))
    calls = rng.sample([(name, f) for name in breaks for f in breaks[name]], 5)
    path = notebook("%pip install a b\nimport a, b", *(f"{name}.{f}()" for name, f in calls))
    expected = {}
    for number, (name, f) in enumerate(calls, 2):
        if breaks[name][f] <= 6:
            expected.setdefault((name, f"{breaks[name][f]}.0"), []).append(f"cell {number}")
    found = answer("blame", *DATES, path)
    assert (found["status"], blamed(found)) == ("found", expected)


def test_a_notebook_is_revived_with_its_hidden_cause_and_without_what_always_failed(index):
    warns = "import warnings\ndef old(): warnings.warn('write new()', DeprecationWarning); return 2"
    releases(index, "a", "def old(): return 2", warns, "", "")
    releases(index, "b", *losing(4, f=4))
    write({"mine.py": "import b\n\ndef call(x):\n    return x + b.f()"})
    path = notebook(
        "%pip install a b\nimport a, mine, warnings\nwarnings.simplefilter('ignore')",
        "1 / 0",
        "import os; os.abort()",
        "x = 0\nx = a.old()\ny = x",
        "print(mine.call(y))",
    )
    found = answer("blame", *DATES, path, "--out", "café out")
    first, second = found["culprits"]
    assert blamed(found) == {("a", "3.0"): ["cell 4", "cell 5"], ("b", "4.0"): ["cell 5"]}
    assert (first["where"], second["where"]) == ("cell 4, line 2", "mine.py:4")
    assert first["warning"] == "DeprecationWarning: write new()" and not second["warning"]
    assert found["failed_before"] == ["cell 2", "cell 3"] and "no attribute 'f'" in second["error"]
    assert Path("café out/requirements.txt").read_text().split("\n")[1:] == ["a==2.0", "b==3.0", ""]
    assert Path("café out/.python-version").read_text() == f"{PYTHON}\n"
    nbformat.validate(nbformat.read("café out/a.ipynb", 4))
    assert printed("café out/a.ipynb") == "3\n" and "'café out/a.ipynb'" in found["command"]
    tags = [cell.metadata.get("tags") for cell in nbformat.read("café out/a.ipynb", 4).cells]
    assert tags == [None, ["raises-exception"], ["skip-execution"], None, None]
    assert answer("blame", "café out/requirements.txt", "today", path)["status"] == "found"
    Path("café out/a.ipynb").write_text("my edit")
    assert "has been edited" in refusal("blame", *DATES, path, "--out", "café out")
    assert "was not written by" in refusal("blame", *DATES, path, "--out", ".")


@pytest.mark.parametrize("calls", ["f g", "g f"])
def test_one_package_can_have_two_boundaries_in_a_script(index, calls):
    releases(index, "a", *losing(6, f=3, g=5))
    write({"repro.py": "import a\n" + "\n".join(f"a.{name}()" for name in calls.split())})
    found = answer("blame", *DATES, "repro.py", "--with", "a")
    # Once the earlier line fails from 3.0 on, no release can show what 5.0 does to the later one.
    assert [*blamed(found)] == [("a", "5.0"), ("a", "3.0")][calls == "f g" :]
    assert found["constraints"] == ["a<3.0"]


@pytest.mark.parametrize(
    ("letters", "last_good", "first_bad", "undecided"),
    [("gxgbb", "3.0", "4.0", []), ("ggxbb", "2.0", "3.0", []), ("ggibb", "2.0", "4.0", ["3.0"])],
)
def test_another_failure_is_never_a_pass(index, letters, last_good, first_bad, undecided):
    code = {"g": "def f(): pass", "b": "", "x": "def f(): raise OSError", "i": "raise OSError"}
    releases(index, "a", *map(code.get, letters))
    write({"repro.py": "import a\na.f()"})
    (culprit,) = answer("blame", *DATES, "repro.py", "--with", "a")["culprits"]
    found = [culprit[key] for key in ("last_good", "first_bad", "undecided")]
    assert found == [last_good, first_bad, undecided]


def test_a_warning_from_an_unrelated_import_is_not_offered(index):
    index.add("noisy", "1.0", "import warnings; warnings.warn('old', DeprecationWarning)")
    releases(index, "a", "import noisy", "raise OSError", requires=["noisy"])
    write({"repro.py": "import a"})
    (culprit,) = answer("blame", *DATES, "repro.py", "--with", "a")["culprits"]
    assert (culprit["where"], culprit["warning"]) == ("repro.py:1", None)


def test_a_cell_that_only_lacks_an_earlier_result_names_no_culprit(index):
    """`b` 2.0 needs the old `base`, in two ways. The last cell fails whenever another has."""
    releases(index, "base", *losing(3, first=3, second=2))
    releases(index, "a", *losing(3, f=3))
    uses = "import base\nbase.first()\nbase.second()\ndef g(x): return x"
    releases(index, "b", uses, uses, "", requires=["base"])
    found = answer(
        "blame",
        *DATES,
        notebook("%pip install a b\nimport a\nimport b", "x = a.f()", "y = b.g(x)", "y"),
    )
    assert {(c["package"], c["where"]) for c in found["culprits"]} == {
        ("a", "cell 2, line 1"),
        ("b", "cell 3, line 1"),
    }
    assert found["constraints"] == ["a<3.0", "b<3.0", "base<=1.0"]


def test_a_colab_notebook_with_an_error_and_a_changed_value(index):
    releases(index, "a", *losing(3, f=3))
    releases(index, "b", "same = True", "same = False")
    imports = "%pip install a b\nfrom google.colab import files\nimport a, b"
    found = answer("blame", *DATES, notebook(imports, "a.f()", "b.same", "files.upload()"))
    assert (blamed(found), found["failed_before"]) == ({("a", "3.0"): ["cell 2"]}, ["cell 4"])
    assert "still print something else than on OLD: cell 3." in str(found["notes"])


@pytest.mark.real
def test_a_script_that_crashes_under_a_shell_line_fails_its_cell(index):
    releases(index, "bugbook_toy", *losing(3, f=3))
    pins = f"--extra-index-url {index.url}\nbugbook-toy=="
    write(
        {
            "train.py": "import bugbook_toy as a\n\na.f()",
            "old.txt": pins + "1.0",
            "new.txt": pins + "3.0",
        }
    )
    (culprit,) = answer("blame", "old.txt", "new.txt", notebook("!python train.py"))["culprits"]
    assert (culprit["first_bad"], culprit["where"]) == ("3.0", "train.py:3")


def test_with_match_another_failure_is_not_called_a_pass(index):
    releases(index, "a", *losing(3, f=3))
    releases(index, "b", *losing(3, g=3))
    write({"repro.py": "import a, b\na.f()\nb.g()"})
    found = answer("blame", *DATES, "repro.py", "--with=a", "--with=b", "--match", "'f'")
    assert found["status"] == "unsure" and "no attribute 'g'" in str(found["notes"])


def test_a_dependency_that_vanished_is_blamed_on_the_release_that_dropped_it(index):
    index.add("extra", "1.0")
    for n in range(1, 6):
        index.add("a", f"{n}.0", requires=["extra"] * (n < 4))
    write({"repro.py": "import a, extra", "old.txt": "a==1.0\nextra==1.0", "new.txt": "a==5.0"})
    found = answer("blame", "old.txt", "new.txt", "repro.py")
    assert [*blamed(found)] == [("a", "4.0")] and found["pins"] == ["a==3.0", "extra==1.0"]


def test_a_silent_change_gives_both_values_and_its_cell(index):
    releases(index, "a", *(f"rate = {rate}" for rate in (0.5, 0.5, 0.75)))
    path = notebook("%pip install a\nimport a\nprint('steady 1')", "a.rate", "print(2)")
    (culprit,) = answer("blame", *DATES, path)["culprits"]
    assert (culprit["error"], culprit["where"]) == ("prints 0.75 in place of 0.5", "cell 2")


def test_a_search_crosses_pythons_and_gives_a_command_that_runs(index):
    """Old releases have wheels only for 3.9, and do not work with the new `base`."""
    days = ["2021-06-01", "2021-07-01", "2021-08-01", "2024-01-01"]
    check = "import base\nassert base.v == 1, 'built for another base'\n"
    for n, (day, code) in enumerate(zip(days, losing(4, f=3), strict=True), 1):
        tag = "cp39-none-any" if n < 4 else f"cp{PYTHON.replace('.', '')}-none-any"
        index.add("a", f"{n}.0", check * (n < 4) + code, day=day, tag=tag, requires=["base"])
    index.add("base", "1.0", "v = 1", day="2021-01-01")
    index.add("base", "2.0", "v = 2", day="2023-01-01")
    write({"repro.py": "import a\nprint(a.f())"})
    found = answer("blame", "2021-06-15", "today", "repro.py", "--with", "a")
    assert [*blamed(found)] == [("a", "3.0")] and found["pythons"][1].startswith(PYTHON)
    assert found["constraints"] == ["a<3.0", "base<2.0", "python==3.9.*"]
    command = [installer.executable(), *shlex.split(found["command"])[1:]]
    env = settings.for_uv()
    command[command.index("3.9")] = str(pythons.find("3.9"))
    assert subprocess.run(command, env=env, capture_output=True, text=True).stdout == "1\n"


def test_a_failure_that_shows_in_every_other_run_gets_the_right_release(index):
    flaky = f"""import pathlib
def f():
    count = pathlib.Path({str(Path("count").resolve())!r})
    count.write_text(count.read_text() + "x")
    assert len(count.read_text()) % 2 == 0"""
    releases(index, "a", *["def f(): pass"] * 2, *[flaky] * 4)
    write({"repro.py": "import a\na.f()", "count": ""})
    found = answer("blame", *DATES, "repro.py", "--with", "a", "--share", "count", "-j1")
    assert (found["status"], [*blamed(found)]) == ("found", [("a", "3.0")])


@pytest.mark.parametrize("search", ["blame", "bisect", "explain"])
def test_what_an_old_release_imports_without_declaring_is_supplied(index, search):
    index.add("six", "1.0", day="2023-01-01")
    good, bad = "def f(): pass", "def f(): raise OSError"
    releases(index, "a", f"import six\n{good}", f"import six\n{good}", bad)
    write({"repro.py": "import a\na.f()"})
    words = {
        "blame": [*DATES, "repro.py", "--with", "a"],
        "bisect": ["repro.py", "a==3.0"],
        "explain": ["repro.py", "a==2.0", "a==3.0"],
    }
    found = answer(search, *words[search])
    assert found["status"] in ("found", "proven") and "declaring it: six" in str(found["notes"])
    assert search == "explain" or found.get("culprits", [found])[0]["last_good"] == "2.0"


def test_an_import_that_a_release_forgot_to_declare_can_be_the_bug(index):
    index.add("six", "1.0", day="2023-01-01")
    releases(index, "a", "", "import six", "import six", "")
    write({"repro.py": "import a"})
    found = answer("bisect", "repro.py", "a==3.0")
    assert (found["first_bad"], found["first_fixed"]) == ("2.0", "4.0")
    found = answer("blame", "2024-01-01", "2024-01-03", "repro.py", "--with", "a")
    assert [*blamed(found)] == [("a", "2.0")]


def test_an_interrupted_search_prints_what_it_has_found(index):
    releases(index, "a", *losing(3, f=2))
    releases(index, "b", "def f(): pass", "import time\ndef f(): time.sleep(99)", "")
    path = notebook("%pip install a b\nimport a, b", "a.f()", "b.f()")
    search = start("blame", *DATES, path, "--json")
    assert any("cell 3 fails" in line for line in search.stderr)
    search.send_signal(signal.SIGINT)
    found = json.loads(search.communicate()[0])
    assert (search.returncode, found["status"]) == (130, "interrupted")
    assert [*blamed(found)] == [("a", "2.0")] and not found["constraints"]


def test_in_a_notebook_the_report_is_shown_once_and_in_the_user_s_own_words(index, shell):
    releases(index, "a", "def f(): pass", "def f(): raise OSError('use --all')", "raise OSError")
    write({"repro.py": "import a\na.f()"})
    call = "bugbook.blame('2024-01-01', '2024-01-02', 'repro.py', companions=['a'])"
    for cell in (call, f"found = {call}\nx = 1", "found"):
        with capture_output() as got:
            shell(cell)
        (shown,) = got.outputs
        assert "OSError: use --all" in shown.data["text/plain"]
        assert cell == "found" or got.stdout.startswith("The search has begun")
    stop = "lambda line: 'Running' in line and __import__('os').kill(__import__('os').getpid(), 2)"
    with capture_output() as got:
        shell(f"{call[:-1]}, say={stop})")
    assert "was interrupted" in got.outputs[0].data["text/plain"]


@pytest.mark.real
def test_a_suite_is_run_whole_once_and_then_only_as_far_as_needed(index):
    releases(index, "bugbook_toy", *losing(5, f=2, g=4, h=4))
    tests = "import bugbook_toy as a, pytest\n\n"
    write(
        {
            "tests/test_many.py": tests
            + "@pytest.mark.parametrize('n', range(130))\ndef test_f(n): a.f()",
            "tests/test_import.py": "from bugbook_toy import g\ndef test_g(): g()",
            "tests/test_other.py": tests + "def test_before(): 1 / 0\n"
            "def test_h(): a.h()\ndef test_log(): open('log', 'a').write('x')",
            "log": "",
            "old.txt": f"--extra-index-url {index.url}\nbugbook-toy==1.0\npytest==8.3.4",
            "new.txt": f"--extra-index-url {index.url}\nbugbook-toy==5.0\npytest==8.3.4",
        }
    )
    done = bugbook("blame", "old.txt", "new.txt", "tests", "--share", "log", "--json", "--", "-x")
    found = json.loads(done.stdout)
    counts = {boundary: len(names) for boundary, names in blamed(found).items()}
    assert counts == {("bugbook-toy", "4.0"): 2, ("bugbook-toy", "2.0"): 130}, done.stderr
    assert found["failed_before"] == ["tests/test_other.py::test_before"]
    assert found["status"] == "found" and len(Path("log").read_text()) == 2


@pytest.mark.real
def test_a_test_that_needs_an_earlier_one_is_searched_with_the_whole_suite(index):
    releases(index, "bugbook_toy", *losing(3, f=3))
    pins = f"--extra-index-url {index.url}\npytest==8.3.4\nbugbook-toy=="
    tests = "import bugbook_toy as a\ndef test_1(): a.ready = 1\ndef test_2(): a.ready and a.f()"
    write({"test_it.py": tests, "old.txt": pins + "1.0", "new.txt": pins + "3.0"})
    for test in (["test_it.py"], ["--run", "pytest -q"]):
        found = answer("blame", "old.txt", "new.txt", *test)
        assert blamed(found) == {("bugbook-toy", "3.0"): ["test_it.py::test_2"]}
    write({"conftest.py": "\nfrom bugbook_toy import f"})
    (culprit,) = answer("blame", "old.txt", "new.txt", "test_it.py")["culprits"]
    assert (culprit["where"], culprit["other_errors"]) == ("conftest.py:2", [])


def test_a_password_from_a_dotenv_file_is_masked_in_the_revived_notebook(index):
    releases(index, "a", *losing(2, f=2))
    write({".env": 'PORT=543210\r\nexport DB_PASSWORD="hunter2xyz" # mine\r\n'})
    read = "text = open('.env').read()\nprint(text)\ntext.split('\"')[1]"
    path = notebook("%pip install a\nimport a", "a.f()", read, "raise OSError(text)")
    assert answer("blame", *DATES, path, "--out", "out")["status"] == "found"
    written = Path("out/a.ipynb").read_text()
    assert "hunter2xyz" not in written and "PORT=543210" in written
