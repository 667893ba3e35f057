"""What `bugbook book` replaces and removes in its folder, and what it never touches."""

from pathlib import Path

import pytest
from support import write_case

from bugbook.cases import ipynb
from bugbook.publish.book.site import build
from bugbook.system.errors import BugbookError

SITE = Path("site")
SOLUTION = "<details>\n<summary>Solution</summary>\n\nIt is a kumquat.\n</details>"


def files():
    return {path: path.read_bytes() for path in SITE.rglob("*") if path.is_file()}


def write(name, text):
    (SITE / name).parent.mkdir(parents=True, exist_ok=True)
    (SITE / name).write_text(text)


def book(cases, student=False):
    build([cases], SITE, None, student)


def refusal(cases, student=False):
    with pytest.raises(BugbookError) as refused:
        book(cases, student)
    return str(refused.value)


@pytest.fixture(autouse=True)
def cases(sandbox):
    for name in ("a", "b"):
        notebook = ipynb.load(write_case(f"cases/{name}.ipynb"))
        notebook["cells"].append(ipynb.new_cell("markdown", SOLUTION, "solution"))
        ipynb.save(notebook, Path(f"cases/{name}.ipynb"))


def test_a_student_book_over_a_full_one_keeps_no_solution():
    book("cases")
    mine = ["CNAME", "notes.html", "downloads/b-mine.ipynb", "figures/b.png", "_static/mine.css"]
    for name in mine:
        write(name, "mine")
    assert b"kumquat" in files()[SITE / "b.html"]
    book("cases/a.ipynb", student=True)
    assert not [path for path, content in files().items() if b"kumquat" in content]
    assert (SITE / "a.html").exists() and not (SITE / "b.html").exists()
    assert all((SITE / name).read_text() == "mine" for name in mine)


@pytest.mark.parametrize("name", ["a.html", "_static/book.css"])
def test_a_file_of_the_users_is_not_replaced(name):
    write(name, "mine")
    assert name in refusal("cases/a.ipynb")
    assert files() == {SITE / name: b"mine"}


def test_a_book_without_a_record_is_not_replaced():
    book("cases")
    (SITE / ".bugbook-book.jsonl").unlink()
    before = files()
    assert "was not written by" in refusal("cases/a.ipynb", student=True)
    assert files() == before


def test_an_edited_notebook_is_neither_removed_nor_left_in_a_student_book():
    book("cases")
    write("downloads/b.ipynb", "my notes on the kumquat")
    before = files()
    assert "b.ipynb has been edited" in refusal("cases/a.ipynb", student=True)
    assert files() == before
