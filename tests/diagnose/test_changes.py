"""Splitting two versions of a file into changes, and grafting them."""

import ast

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bugbook.diagnose.grafts.changes import between, grafted, with_docstrings_of

# The forms that each part of a module may take. Any may be absent.
PARTS = [
    [
        "from os import sep\n",
        "from os import (\n    sep,\n    name,\n)\n",
        "from os import name, curdir\n",
    ],
    ["X = 1\n", "X = 2  # \x0c\n", "X = 1; Y = 2\n"],
    ["def f(): return 1\n", "@staticmethod\ndef f():\n    return 1\n"],
    [
        "class C:\n    a = 1\n    def m(self): return 1\n",
        "class C(dict):\n\n    def m(self): return 2\n    def n(self): pass\n",
        "class C:\n  a = 2\n",
        "class C: pass\n",
    ],
    ["if X:\n    def g(): return 1\n", "if X:\n    def g(): return 2\nelse:\n    g = None\n"],
    [
        "try:\n    def h(): 1 + 1\nexcept E:\n    pass\n",
        "try:\n    def h(): 1 + 2\nexcept E:\n    pass\n",
    ],
    ["print(1)", "print(2)\n"],
]
modules = st.tuples(*(st.sampled_from(["", *forms]) for forms in PARTS)).map("".join)


def statements(source):
    found = []
    for node in ast.parse(source).body:
        is_import = isinstance(node, ast.ImportFrom)
        found += [alias.name for alias in node.names] if is_import else [ast.dump(node)]
    return sorted(found)


@given(modules, modules)
def test_grafting_every_change_gives_the_donors_code(host, donor):
    assert statements(grafted(host, between("m.py", host, donor))) == statements(donor)


@pytest.mark.parametrize(
    ("host", "donor", "names"),
    [
        (
            "def f():\n    'Old.'\n    return (1)\n",
            "def f():\n    'New.'\n    return 1  # One\n",
            [],
        ),
        (PARTS[3][0], PARTS[3][1], ["C.m", "C.n", "C.a", "C"]),
        (*PARTS[5], ["h"]),
        (PARTS[0][0], PARTS[0][2], ["name", "curdir", "sep"]),
        ("\ufeffX = 1\nY = 1\n", "\ufeffX = 1\nY = 2\n", ["Y"]),
        ("print 1\n", "print 2\n", ["<module>"]),
    ],
)
def test_names(host, donor, names):
    assert [change.name for change in between("m.py", host, donor)] == names


@pytest.mark.parametrize("host", ["'Text.'\n", "'Text.'\nfrom __future__ import annotations\n"])
@pytest.mark.parametrize("start", ["", "from __future__ import division\n"])
def test_an_import_goes_below_the_docstring_and_the_future(host, start):
    found = between("m.py", host + "X = 1\n", start + "import os\nX = 1\n")
    text = grafted(host + "X = 1\n", [change for change in found if change.new])
    compile(text, "m.py", "exec")
    assert text.startswith("'Text.'") and text.endswith("import os\nX = 1\n")


@given(st.permutations(["A = 1\n", "B = A\n", "print(A)\n", "A += 1\n", "if B: print(B)\n"]))
def test_statements_are_grafted_in_the_donors_order(lines):
    host, donor = "".join(sorted(lines)), "".join(lines)
    assert grafted(host, between("m.py", host, donor)) == donor


@pytest.mark.parametrize(
    ("host", "graft", "shown"),
    [
        ("def f():\n 'a'\n x\n", "def f():\n 'b'\n y\n", "def f():\n 'a'\n y\n"),
        ("def f():\n 'a'\n x\n", "def f():\n y\n", "def f():\n 'a'\n y\n"),
        ("", "class C:\n 'a'\n def f():\n  'b'\n  y\n", "class C:\n def f():\n  y\n"),
        ("", "def f():\n 'b'; y\n", "def f():\n 'b'; y\n"),
        ("", "def f(\n a): 'b'\n", "def f(\n a): 'b'\n"),
    ],
)
def test_only_docstrings_are_hidden(host, graft, shown):
    assert with_docstrings_of(host, graft) == shown
