import asyncio
import json
import random
import subprocess
from pathlib import Path

import pytest
from histories import write
from support import BUGGY, SOUND, answer, bugbook, refusal, write_case

import bugbook as api
from bugbook.diagnose.grafts import grafting

PAIR = ("repro.py", "lib==1.0", "lib==2.0", "-j1")
NOISE = "def noise():\n    return {}\n"


@pytest.fixture
def releases(index):
    """Publishes lib 1.0 and 2.0. Each is its code, or its code and the options of `index.add`."""

    def publish(*codes, script="import lib\nassert lib.half(4) == 2\n"):
        for n, code in enumerate(codes, 1):
            code, options = (code, {}) if isinstance(code, str) else code
            index.add("lib", f"{n}.0", code, day=f"2024-0{n}-01", **options)
        write({"repro.py": script})

    return publish


def names(found, key="changes"):
    return [change["name"] for change in found[key]]


def test_a_fix_is_proven_with_what_it_needs_and_its_patch_applies(releases):
    old = "# Héllo\r\n" + (NOISE.format(1) + "def half(n):\n    return n").replace("\n", "\r\n")
    new = (
        "from .maths import part\nTWO = 2\n"
        + NOISE.format(2)
        + "def half(n):\n    return part(n, TWO)"
    )
    maths = "import operator\ndef part(n, by): return operator.truediv(n, by)\n"
    options = {"files": {"lib/maths.py": maths}, "metadata": ["Project-URL: Changelog, about:news"]}
    releases(old, (new, options), script="import lib\nlib.noise()\nassert lib.half(4) == 2\n")
    found = answer("explain", "repro.py", "lib==2.0", "lib==1.0", "--patch", "fix.patch")
    assert (found["status"], found["bad"], found["link"]) == ("proven", "1.0", "about:news")
    assert found["changes"] == [{"file": "lib/__init__.py", "name": "half"}]
    assert sorted(names(found, "supporting")) == ["<module>", "TWO", "part"]
    for tool in (["patch", "-p1", "-i"], ["git", "apply"]):
        write({f"{tool[0]}/lib/__init__.py": old})
        subprocess.run([*tool, "../fix.patch"], cwd=tool[0], check=True)
        check = "import lib; assert (lib.half(4), lib.noise()) == (2, 1)"
        subprocess.run(["python3", "-c", check], cwd=tool[0], check=True)


def test_a_break_may_take_two_changes_outside_any_function(releases):
    code = (
        "A = {0}\nVERSION = {0}\nclass Cut:\n    B = {0}\ndef half(n): return n / max(A, Cut.B)\n"
    )
    releases(code.format(2), code.format(3))
    found = api.explain("repro.py", "lib==1.0", "lib==2.0", jobs=1)
    assert (found.status, sorted(names(found.as_json()))) == ("proven", ["A", "Cut.B"])
    assert repr(found).startswith("The break in 2.0") and "+A = 2" in found._repr_markdown_()


def test_a_commands_child_is_traced_up_to_its_crash(releases):
    crash = "import os\nclass Cut:\n    def half(self):\n        {}\n"
    releases(
        crash.format("os.abort()"), crash.format("pass"), script="import lib; lib.Cut().half()"
    )
    found = answer("explain", "--run", "python repro.py", *PAIR[1:])
    assert (found["status"], names(found)) == ("proven", ["Cut.half"])


def test_a_fix_that_cannot_be_grafted_is_reverted(releases, index):
    index.add("dep", "1.0", "TWO = 2")
    releases(BUGGY, ("import dep\ndef half(n):\n    return n / dep.TWO\n", {"requires": ["dep"]}))
    found = answer("explain", *PAIR)
    assert (found["status"], names(found), found["applies_to"]) == ("proven", ["half"], "2.0")


def test_a_revert_that_brings_another_failure_proves_nothing(releases):
    code = "import os\ndef half(n):\n    return n / int(open(__path__[0] + '/{}').read())\n"
    old, new = ({"files": {f"lib/{name}": text}} for name, text in ("a1", "b2"))
    releases((code.format("a"), old), (code.format("b"), new))
    found = answer("explain", *PAIR, "--patch", "fix.patch")
    assert (found["status"], names(found)) == ("narrowed", ["half"])
    assert not Path("fix.patch").exists() and not found["diff"]


@pytest.mark.parametrize("seed", range(12))
def test_a_refactoring_is_never_proven(releases, index, seed):
    """A factor of ten moves between two functions, and the fix is another factor of ten.

    So half of the refactoring either makes up for the bug, or trips the test's assertion.
    """
    cause, chance = ("data", "dep", "compiled", "python")[seed % 4], random.Random(seed)
    move = chance.choice(["* 10", "/ 10"]) if cause != "python" else "* 8"
    back = move.translate(str.maketrans("*/", "/*"))
    # A release that needs a file of its own cannot lend all its code to the other.
    tied = [(False, False), chance.choice([(True, False), (False, True)]), (True, True)][seed // 4]
    sides = []
    for n, (there, again) in enumerate([("", ""), (move, back)]):
        factor = {
            name: 10**n if name == cause else 1 for name in ("data", "dep", "compiled", "python")
        }
        index.add("dep", f"{n + 1}.0", f"N = {factor['dep']}", day=f"2024-0{n + 1}-01")
        functions = [
            f"def rate(): return read('n.txt') * read('_n.so') * dep.N {there}\n",
            f"def tax(): return rate() * fix() {again}\n",
            f"def fix(): return {factor['python']}\n",
        ]
        chance.shuffle(functions)
        code = "import dep\ndef read(name): return int(open(f'{__path__[0]}/{name}').read())\n"
        code += f"read('_{n}.so')\n" * tied[n] + "".join(functions)
        files = {"lib/n.txt": str(factor["data"]), "lib/_n.so": str(factor["compiled"])}
        files |= {f"lib/_{n}.so": "0"} if tied[n] else {}
        sides.append((code, {"files": files, "requires": ["dep"]}))
    releases(*sides, script="import lib\nassert round(lib.tax(), 6) == 10\n")
    found = api.explain("repro.py", "lib==1.0", "lib==2.0", jobs=1)
    if cause == "python":
        assert (found.status, names(found.as_json())) == ("proven", ["fix"])
    else:
        is_native = cause == "compiled" and not all(tied)
        assert (found.status, found.diff) == ("native" if is_native else "narrowed", "")
        assert found.dependency == ("dep" if cause == "dep" else None)


@pytest.mark.parametrize(
    ("parts", "status"),
    [
        (("N.append(1)\n", "N.append(2)\n"), "proven"),
        (("@N.append\nclass A: n = 1\n", "@N.append\nclass B: n = 2\n"), "narrowed"),
    ],
)
def test_swapped_statements_are_not_blamed_on_compiled_code(releases, parts, status):
    code = "N = []\n{}{}def half(n): return n / getattr(N[0], 'n', N[0])\n"
    orders = enumerate([parts, parts[::-1]])
    releases(*((code.format(*order), {"files": {"lib/_c.so": str(n)}}) for n, order in orders))
    assert answer("explain", *PAIR)["status"] == status


def test_one_function_is_found_among_many_that_cannot_be_grafted_together(releases):
    code = "".join(f"def a{n}(): return {{0}}\n" for n in range(9))
    code += "def half(n): return n / cut() + " + " + ".join(f"a{n}()" for n in range(9))
    code += "\ndef cut(): return two()\ndef two(): return {1}\n"
    new = code.format("read()", 2) + "def read(): return int(open(__path__[0] + '/_c.so').read())"
    releases(code.format(0, 1), (new, {"files": {"lib/_c.so": "0"}}))
    found = answer("explain", *PAIR)
    assert (found["status"], names(found), found["applies_to"]) == ("proven", ["two"], "1.0")


def test_the_code_is_shown_first_and_the_rest_is_folded(releases):
    code = 'def half(n):\n    """{}"""\n    return {}\n'
    new = "TWO = 2\n" + code.format("New\n    words", "n / TWO  # <b>")
    releases(code.format("Old", "n"), new)
    found = api.explain("repro.py", "lib==1.0", "lib==2.0", jobs=1)
    text, (shown, *folded) = repr(found), found._repr_html_().split("<details>")
    assert text.index("+    return n / TWO") < text.index("Changes:") and "words" not in text
    assert "1 line of supporting code" in text and "3 lines of docstrings" in text
    assert "# &lt;b&gt;" in shown and "words" not in shown and "words" in folded[1]
    assert "+    words" in found.diff and "+TWO = 2" in found.diff


def test_compiled_code_is_blamed_only_when_the_python_is_cleared(releases):
    code = (
        NOISE + "def half(n):\n    return noise() and n / int(open(__path__[0] + '/_c.so').read())"
    )
    releases(*((code.format(n), {"files": {"lib/_c.so": str(n)}}) for n in (1, 2)))
    found = answer("explain", *PAIR)
    assert (found["status"], found["changes"]) == ("native", [])


def test_a_dependency_that_makes_the_difference_is_named(releases, index):
    index.add("dep", "1.0", BUGGY)
    index.add("dep", "2.0", SOUND, day="2024-02-01")
    code = "from dep import half\n" + NOISE + "noise()\n"
    releases(*((code.format(n), {"requires": ["dep"]}) for n in (1, 2)))
    found = answer("explain", *PAIR)
    assert (found["status"], found["changes"], found["dependency"]) == ("narrowed", [], "dep")


def test_refusals(releases):
    releases(BUGGY, BUGGY)
    write({"mine.patch": "mine"})
    assert "not a patch that bugbook wrote" in refusal("explain", *PAIR, "--patch", "mine.patch")
    assert Path("mine.patch").read_text() == "mine"
    assert "two releases of one package" in refusal("explain", "repro.py", "lib==1.0", "toy==2.0")
    assert "two that differ" in refusal("explain", "repro.py", "lib==1.0", "lib==1")
    assert "2.0 fails too" in refusal("explain", *PAIR)


def test_a_sweep_records_the_function_and_the_timeline_names_it():
    write_case("halving.ipynb", 'bugbook.timeline("halving")')
    assert "no recorded sweep" in refusal("explain", "halving")
    assert bugbook("sweep", "halving", "-j1").returncode == 0
    record = Path("sweeps/halving.json").read_text()
    assert json.loads(record)["explained"]["changes"] == [
        {"file": "toy/__init__.py", "name": "half"}
    ]
    assert "n / 2" not in record
    assert "The fix in 2.0 is in half (toy/__init__.py)" in repr(api.timeline("halving"))
    assert names(answer("explain", "halving", "-j1")) == ["half"]


def test_a_change_in_what_is_printed_is_explained(releases):
    releases(NOISE.format(1), NOISE.format(2), script="import lib; print(lib.noise())")
    found = answer("explain", *PAIR)
    assert (found["status"], names(found)) == ("proven", ["noise"])
    assert "1.0, given first" in found["notes"][0]


def test_a_new_signature_comes_along_and_unrelated_changes_do_not(releases):
    code = "def half(n):\n    return cut(n{}) + noise() * 0\ndef cut(n{}): return n / {}\n" + NOISE
    releases(code.format("", "", 1, 1), code.format(", by=2", ", by", "by", 2))
    found = answer("explain", *PAIR)
    assert (found["status"], sorted(names(found))) == ("proven", ["cut", "half"])


def test_a_graft_grows_by_the_statement_that_fails_next(releases):
    code = "import math\ndef half(n): return n / 2\ndef first(): math.sqrt({0})\nfirst()\n1 / {1}\n"
    releases(code.format(-1, 0), code.format(1, 1))
    done = bugbook("explain", *PAIR)
    assert "is in first (lib/__init__.py), together with <module>" in done.stdout
    assert done.stderr.count(" from 2.0: ") == 3  # The first, both, and the second alone.


def test_a_removal_takes_its_imports_with_it(releases):
    inner = "import math\n" + SOUND + "@math.gone\ndef old(): pass\n"
    releases(
        ("from .inner import half, old as _old\nOLD = [_old]", {"files": {"lib/inner.py": inner}}),
        ("from .inner import half", {"files": {"lib/inner.py": SOUND}}),
    )
    found = answer("explain", *PAIR)
    assert (names(found), names(found, "supporting")) == (["old"], ["OLD", "_old"])


@pytest.mark.parametrize(("most", "status"), [(2, "proven"), (1, "narrowed")])
def test_where_halving_is_given_up_only_a_small_graft_stands(releases, monkeypatch, most, status):
    monkeypatch.setattr(grafting, "MOST_GRAFTS", 0)
    monkeypatch.setattr(grafting, "MOST_CHANGES", most)
    code = "def a(): return {0}\ndef b(): return {0}\ndef half(n): return n / min(a(), b())\n"
    releases(code.format(1), code.format(2))
    # Reverting either one would bring the bug back, so no change is tried alone.
    monkeypatch.setattr(grafting.Grafting, "_grown", lambda *_: asyncio.sleep(0, []))
    assert api.explain("repro.py", "lib==1.0", "lib==2.0", jobs=1).status == status


def test_a_patch_is_replaced_only_if_nobody_has_edited_it(releases):
    releases(BUGGY, SOUND)
    for _ in range(2):
        assert answer("explain", *PAIR, "--patch", "fix.patch")["status"] == "proven"
    write({"fix.patch": (edited := Path("fix.patch").read_text() + "+mine\n")})
    assert "was edited" in refusal("explain", *PAIR, "--patch", "fix.patch")
    assert Path("fix.patch").read_text() == edited
