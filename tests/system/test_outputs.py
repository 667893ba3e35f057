"""A command replaces only the files that it made."""

import json
from pathlib import Path

import nbformat
import pytest
from support import answer, refusal, write_case

from bugbook.system.errors import BugbookError
from bugbook.system.outputs import OutputFolder

OUT = Path("out")


def test_only_unedited_files_of_the_same_command_are_replaced():
    OutputFolder(OUT, "book").write("sub/a.txt", "one\n")
    OutputFolder(OUT, "book").write("sub/a.txt", b"two\n")
    with pytest.raises(BugbookError, match="not written by `bugbook run`"):
        OutputFolder(OUT, "run").write("sub/a.txt", "three")
    (OUT / "sub/a.txt").write_bytes(b"two\r\n")
    OutputFolder(OUT, "book").check("sub/a.txt")
    (OUT / "sub/a.txt").write_text("my notes")
    with pytest.raises(BugbookError, match="has been edited"):
        OutputFolder(OUT, "book", lambda _: True).write("sub/a.txt", "three")
    assert (OUT / "sub/a.txt").read_text() == "my notes"


def test_a_file_of_the_first_release_may_have_been_edited_so_a_copy_is_kept(capsys):
    (OUT / "sub").mkdir(parents=True)
    for name in ("sub/replaced", "removed", "same"):
        (OUT / name).write_text(f"my notes in {name}")
    folder = OutputFolder(OUT, "book", lambda _: True)
    for text in ("one", "two"):
        folder.write("sub/replaced", text)
    folder.remove("removed")
    folder.write("same", "my notes in same")
    kept = Path(capsys.readouterr().err.partition("kept in ")[2].strip())
    copies = [path.read_text() for path in sorted(kept.rglob("*")) if path.is_file()]
    assert copies == ["my notes in removed", "my notes in sub/replaced"]
    assert (OUT / "sub/replaced").read_text() == "two" and not (OUT / "removed").exists()


def test_only_stale_files_of_our_own_are_removed():
    folder = OutputFolder(OUT, "book")
    for name in ("kept", "stale", "edited"):
        folder.write(name, "ours")
    for name in ("edited", "theirs"):
        (OUT / name).write_text("theirs")
    folder.remove_all_but({"kept"})
    assert {path.name for path in OUT.glob("[!.]*")} == {"kept", "edited", "theirs"}


@pytest.mark.parametrize(
    "name, text",
    [
        ("results.json", '{"accuracy": 0.93}'),
        ("results.json", '{"cases": []}'),
        ("results.json", "[1]"),
        ("junit.xml", "<testsuites/>"),
        ("a.ipynb", "not a notebook"),
        ("a.ipynb", nbformat.v4.new_notebook(metadata={"papermill": {"version": "2.6.0"}})),
    ],
)
def test_run_leaves_the_users_files_alone(name, text):
    OUT.mkdir()
    (OUT / name).write_text(text := text if isinstance(text, str) else json.dumps(text))
    assert f"{name} was not written by" in refusal("run", write_case("a.ipynb"), "--out", OUT)
    assert [path.read_text() for path in OUT.iterdir()] == [text]


def test_run_accepts_a_folder_with_no_record_as_the_first_release_left_it():
    answer("run", write_case("a.ipynb"), "--out", OUT)
    (OUT / ".bugbook-run.jsonl").unlink()
    (lock,) = OUT.glob("locks/*")
    lock.write_text("# An earlier resolution.\n" + lock.read_text())
    assert answer("run", "a.ipynb", "--out", OUT)["cases"][0]["status"] == "reproduced"
