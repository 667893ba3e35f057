import asyncio
import json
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
    assert not Path("fix.patch").exists()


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
