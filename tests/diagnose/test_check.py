"""`bugbook check`, in interpreters that the user made."""

import pytest
from histories import write
from support import BUGGY, SOUND, answer, bugbook, refusal, venv, write_case


@pytest.mark.parametrize(
    "installed, status",
    [
        (["toy==1.0"], "affected"),
        (["toy==2.0"], "unaffected"),
        (["toy==3.0"], "error"),
        ([], "not-applicable"),
    ],
)
def test_the_verdict_is_right_and_nothing_is_written(index, tmp_path, installed, status):
    index.add("toy", "3.0", "raise ImportError('broken install')")
    python = venv(tmp_path / "their env", *installed)
    before = sorted(python.parents[1].rglob("*"))
    (found,) = answer("check", write_case("a.ipynb"), "--python", python)
    assert (found["id"], found["status"]) == ("a", status)
    assert sorted(python.parents[1].rglob("*")) == before
    done = bugbook("check", "a.ipynb", "--python", python)
    assert ("Divide it yourself" in done.stdout) == (status == "affected")
    assert done.returncode == (status in ("affected", "error"))


def test_a_missing_interpreter_is_named():
    assert "no Python interpreter at 'nowhere'" in refusal("check", "--python", "nowhere")
    assert "did not start" in refusal("check", "--python", "/bin/false")


def test_the_current_folder_has_no_say_and_pythonpath_has(tmp_path, monkeypatch):
    python, case = venv(tmp_path / "env", "toy==2.0"), write_case("nb/a.ipynb")
    write({"toy/__init__.py": BUGGY, "email.py": "1 / 0", "toy.egg-info/PKG-INFO": "Name: toy"})
    assert answer("check", case, "--python", python)[0]["status"] == "unaffected"
    write({"src/toy/__init__.py": BUGGY})
    monkeypatch.setenv("PYTHONPATH", "src")
    for interpreter in (python, venv(tmp_path / "empty")):
        (found,) = answer("check", case, "--python", interpreter)
        assert (found["status"], found["version"]) == ("affected", "from PYTHONPATH")


def test_each_symptom_is_told_with_the_code_that_avoids_it(tmp_path):
    symptom = "%%on broken --fails AttributeError --symptom 'no third'\nimport toy; toy.third"
    case = write_case("a.ipynb", symptom, "%%on broken --workaround\ndef divide(n): ...")
    said = bugbook("check", case, "--python", venv(tmp_path / "env", "toy==2.0")).stdout
    assert "the reported failure: unaffected\n  no third: affected\n\ndef divide(n): ..." in said


def test_a_candidate_is_checked_and_news_is_told(index):
    case = write_case("a.ipynb", "bugbook.timeline('a')")
    bugbook("sweep", case)

    def verdict(*options):
        (found,) = answer("check", case, *options)
        return found["status"], found["version"], found["change"]

    assert verdict("--with", "toy==1.0") == ("affected", "1.0", None)
    index.add("toy", "3.0", BUGGY, day="2025-06-01")
    assert verdict("--newest", "--library", "toy") == ("affected", "3.0", "back")
    bugbook("sweep", case)
    index.add("toy", "4.0", SOUND, day="2025-07-01", tag="cp313-none-any")
    assert verdict("--newest") == ("unaffected", "4.0", "fixed")
    assert verdict("--with", "toy==9")[0] == "error"
    assert "no case is about tyo" in refusal("check", "--with", "tyo==1")
