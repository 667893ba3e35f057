import json
from pathlib import Path

import nbformat
import pytest
from histories import write
from support import answer, bugbook, printed, refusal, venv

import bugbook as api
from bugbook.kernel.failures import Failure
from bugbook.publish.drafts import expectation


def test_a_script_becomes_a_case_that_is_checked_and_exported():
    script = (
        "import sys, toy, mine\ntoy.half(int(sys.argv[1]) + mine.N + len(open('n.txt').read()))"
    )
    write({"repro.py": script, "mine.py": "N = 1", "n.txt": "x", "unrelated.txt": ""})
    words = ("halving", "--from", "repro.py", "toy==1.0", "--out", "my cases", "-j1", "--", "5")
    case = Path(answer("new", *words)["path"])
    beside = {path.name for path in case.parent.iterdir()}
    assert beside == {"halving.ipynb", "locks", "sweeps", "mine.py", "n.txt", "repro.py"}
    assert len(list(case.parent.glob("locks/*"))) == 2
    nbformat.validate(nbformat.read(case, 4))
    assert "#| fails: ValueError: cannot halve 7" in case.read_text()
    assert "The fix in 2.0 is in half (toy/__init__.py)" in printed(case)
    done = bugbook("check", case, "--json", "--python", venv(Path("env").resolve(), "toy==1.0"))
    assert '"affected"' in done.stdout and "toy>=2.0" in done.stdout
    assert bugbook("export", case, "--for", "colab").returncode == 0


@pytest.mark.parametrize(
    "script",
    [
        "import unittest, toy\nclass T(unittest.TestCase):\n    def test(self): toy.half(3)\n"
        "if __name__ == '__main__':\n    unittest.main(verbosity=2)",
        "import sys, toy\ndef main():\n    try: toy.half(3)\n    except ValueError: sys.exit(1)"
        "\nif __name__ == '__main__':\n    sys.exit(main())",
    ],
    ids=["unittest", "exit"],
)
def test_a_script_that_ends_by_exiting_becomes_a_case(script):
    write({"repro.py": script})
    case = Path(answer("new", "halving", "--from", "repro.py", "toy==1.0", "-j1")["path"])
    assert "#| fails: ValueError: cannot halve 3" in case.read_text()
    assert "Fixed in 2.0" in printed(case)


def test_a_notebook_becomes_a_case_from_a_notebook():
    sources = ["%pip install toy\nimport toy", "1 / 0", "toy.half(3)"]
    cells = list(map(nbformat.v4.new_code_cell, sources))
    cells[1].metadata.tags = ["raises-exception"]
    write({"mine.ipynb": json.dumps(nbformat.v4.new_notebook(cells=cells))})
    case = api.new("halving", "mine.ipynb", "toy==1.0", until="1.0", jobs=1)
    assert "No fix found" in printed(case) and "cannot halve 3" in case.read_text()


@pytest.mark.real
@pytest.mark.slow
def test_a_pytest_id_becomes_a_case():
    fixture = "import pytest\n@pytest.fixture\ndef size(): return 999_999"
    test = "import humanize\ndef test_mb(size): assert humanize.naturalsize(size) == '1.0 MB'"
    write({"t/conftest.py": fixture, "t/test_size.py": test})
    span = ("--since", "4.15.0", "--until", "4.16.0")
    case = answer("new", "size", "--from", "t/test_size.py::test_mb", "humanize==4.15.0", *span)
    assert "is in naturalsize" in printed(case["path"])


@pytest.mark.parametrize(
    ("file", "text", "reason"),
    [
        ("a.sh", "exit 1", "is a command"),
        ("a.py", "import toy\n!ls", "must be plain Python"),
        ("a.py", "import toy\nprint(len(open(toy.__file__).read()))", "must fail every time"),
    ],
)
def test_what_cannot_become_a_case_leaves_nothing(file, text, reason):
    write({file: text})
    words = ("--from", file, "toy==1.0", "--good", "2.0", "--out", "out", "-j1")
    assert reason in refusal("new", "halving", *words)
    assert not Path("out").exists()


def test_the_expected_words_are_those_that_every_failure_shares():
    def of(*messages):
        return expectation([Failure("E", message) for message in messages])

    assert of("off by 1.5\nmore", "off by 1.7") == "E: off by"
    assert of("cannot open /home/me/data.csv today") == "E: cannot open"
    assert of("one", "other") == "E"
