"""A command replaces only the files that it made."""

from pathlib import Path

import pytest
from support import refusal, write_case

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
        OutputFolder(OUT, "book").write("sub/a.txt", "three")
    assert (OUT / "sub/a.txt").read_text() == "my notes"


def test_a_new_set_of_files_removes_only_our_own_stale_ones():
    folder = OutputFolder(OUT, "book")
    for name in ("kept", "stale"):
        folder.write(name, "ours")
    (OUT / "theirs").write_text("theirs")
    OutputFolder(Path("built"), "book").write("kept", "new")
    Path("built/.bugbook-book.jsonl").unlink()
    folder.replace_with(Path("built"))
    found = {path.name: path.read_text() for path in OUT.glob("[!.]*")}
    assert found == {"kept": "new", "theirs": "theirs"}


@pytest.mark.parametrize(
    "name, text",
    [
        ("results.json", '{"accuracy": 0.93}'),
        ("junit.xml", "<testsuites/>"),
        ("a.ipynb", "not a notebook"),
    ],
)
def test_run_leaves_the_users_files_alone(name, text):
    OUT.mkdir()
    (OUT / name).write_text(text)
    assert f"{name} was not written by" in refusal("run", write_case("a.ipynb"), "--out", OUT)
    assert [path.read_text() for path in OUT.iterdir()] == [text]
