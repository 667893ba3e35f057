"""What a pinned cell tells its reader: tracebacks, verdicts, hints and rich output."""

import re
from pathlib import Path

import pytest
from IPython.utils.capture import capture_output
from support import PROBE, until

from bugbook.notebook import cells
from bugbook.notebook.output import Output
from bugbook.system.errors import BugbookError, CellFailed, NotReproduced
from bugbook.system.text import printable

FIXED = 'fixed = bugbook.environment("toy==2.0", like=broken)'
FAKE_PYPLOT = """print('imported')
open = []
class Figure:
    def savefig(self, file, **_): file.write(b'png')
def plot(): open.append(1)
def get_fignums(): return open
def figure(number): return Figure()
def close(figure): open.pop()
def show(): print('there is no screen')
"""


def complaint(shell, source, kind=CellFailed):
    with pytest.raises(kind) as raised:
        shell(source)
    return str(raised.value)


def test_tracebacks_point_at_the_reader_s_lines(shell):
    shell("%%on broken\nimport toy\n\ndef f():\n    toy.half(1)")
    said = complaint(shell, "%%on broken\n#| alt: a\n#|   b\nx = 1\nf()")
    assert "  cell, line 5\n    f()\n  earlier cell, line 5, in f\n    toy.half(1)\n  toy/" in said
    said = complaint(shell, "%%on broken\nx = 1\ny = = 2")
    assert said.endswith("\n\n  cell, line 3\n    y = = 2\nSyntaxError: invalid syntax")
    assert "cell, line 3\n    return" in complaint(shell, "%%on broken\nx = 1\nreturn")
    assert "cell, line 3\n    g()" in complaint(shell, "%%on broken\ndef g(): g()\ng()")


def test_causes_are_shown_unless_the_code_hid_them(shell):
    code = "%%on broken\nimport toy\ntry: toy.half(1)\nexcept Exception as e: raise KeyError(2)"
    for ending in ("", " from e"):
        said = complaint(shell, code + ending)
        assert re.search(r"in half\n.*\nValueError: cannot halve 1\n\nThat led to:\n  cell", said)
    assert "ValueError" not in complaint(shell, code + " from None")


def test_an_expected_failure_stands_out_in_plain_output(shell, capsys):
    shell("%%on broken --fails KeyError\nprint('so far', end='')\n{}[1]")
    shown = capsys.readouterr().out
    assert re.search(r"so far\n\x1b\[[\d;]+mFails on toy 1.0, as expected:", shown)
    assert printable(shown).endswith("as expected:\n  cell, line 3\n    {}[1]\nKeyError: 1\n")


def test_each_environment_s_result_is_reported(shell, capsys):
    shell(FIXED)
    said = complaint(shell, PROBE.replace("broken", "fixed broken"), NotReproduced)
    assert "succeeded on toy 2.0" in said and "(on toy 1.0, as expected)" in said
    assert "you have fixed the bug" in said
    assert "Fails on toy 1.0, as expected" in capsys.readouterr().out
    said = complaint(shell, "%%on broken fixed\nimport toy\ntoy.half(1)")
    assert "halve 1 (on toy 1.0)" in said and "succeeded on toy 2.0" in said
    assert "fixed the bug" not in said


def test_each_environment_s_time_runs_from_the_start(shell, monkeypatch):
    """The first waits for the reader, who does not answer until the second has been ended."""

    def answer_late(*_):
        until(lambda: not Path(f"/proc/{shell.names['pid']}").exists(), seconds=30)
        return ""

    monkeypatch.setattr(Output, "input", answer_late)
    shell(FIXED)
    shell("%%on fixed --give pid\nimport os, time; pid = os.getpid(); first = False")
    shell("%%on broken\nimport time; first = True")
    shell("%%on broken fixed --fails Hang --timeout 1\nfirst and input()\ntime.sleep(99)")


def test_a_missing_name_gets_the_advice_that_fits(shell):
    shell(f"{FIXED}\nsize = 1")
    shell("%%on broken\nweights = 1")
    for cell, advice in {
        "broken\nwieghts": "Did you mean `weights`?",
        "broken\ndef f(count): return cuont\nf(1)": "Did you mean `count`?",
        "broken\npritn(1)": "Did you mean `print`?",
        "fixed\nweights": "`weights` is a variable of `broken`. Each environment has its own.",
        "broken\nsize": "`--take size` copies it in.",
        "broken\nxyzzy": "Check its spelling, or run the cell that does.",
    }.items():
        assert complaint(shell, f"%%on {cell}").endswith(advice)
    assert "Did you mean `broken`?" in complaint(shell, "%%on brokn\npass", BugbookError)


def test_a_missing_package_can_be_added_as_the_message_says(shell, index):
    index.add("extra", "1.0")
    shell.names["In"].append("broken = bugbook.environment('toy==1.0', like=broken)")
    said = complaint(shell, "%%on broken\nimport extra")
    shell(re.search(r"broken = .*", said)[0])
    shell("%%on broken\nimport extra")
    assert "add a package" not in complaint(shell, "%%on broken\nimport toy.nothing")


def test_without_the_overlay_a_magic_says_why_and_the_kernel_goes_on(shell):
    shell("%%on broken\nkept = 1")
    assert "needs IPython, which could not be fetched" in complaint(shell, "%%on broken\n%time 1")
    shell("%%on broken\nassert kept")


@pytest.mark.parametrize("check", ["check(answer)", "check(globals()['answer'])"])
@pytest.mark.parametrize("before", ["pass", "def answer(): return 0"])
def test_an_earlier_attempt_does_not_answer_for_this_one(shell, capsys, check, before):
    shell(f"%%on broken\n{before}\ndef check(f): assert f() + 0 == 2, 'no'")

    def mark(code):
        capsys.readouterr()
        shell(f'%%on broken --exercise "{check}"\n{code}')
        return capsys.readouterr().out

    assert mark("def answer(): return 2") == "✓ Correct.\n"
    shell("%%on broken\nassert answer() == 2")
    said = mark("def anwser(): return 2")
    assert said.startswith("✗ Not yet")
    if (check, before) == ("check(answer)", "pass"):
        assert "must define exactly that name" in said
    assert "== 2" not in mark("def answer(): return None")  # The checker's line stays hidden.


def test_every_rich_form_arrives(shell):
    code = r"""
class Picture:
    def _repr_png_(self): return b'\x89PNG', {'width': 9}
    def _repr_jpeg_(self): return b'not needed'
class Table:
    def _repr_html_(self): return '<table>'
    def _repr_latex_(self): raise KeyError('broken')
    def _repr_mimebundle_(self, include, exclude): return {'application/json': {'a': [1]}}
    def __repr__(self): return 'a table'
from unittest.mock import Mock
display(Picture(), Table(), Table, Mock(name='m'))"""
    with capture_output() as got:
        shell(f"%%on broken --alt 'A dot'{code}")
    picture, table = got.outputs
    assert picture.data == {"image/png": "iVBORw==", "text/plain": "A dot"}
    assert picture.metadata == {"image/png": {"width": 9, "alt": "A dot"}}
    forms = {"application/json": {"a": [1]}, "text/html": "<table>", "text/plain": "a table"}
    assert table.data == forms
    assert got.stdout.startswith("<class '__main__.Table'>\n<Mock name='m'")
    assert "Table._repr_latex_ failed" in got.stderr


def test_plt_show_draws_at_once_and_the_import_stays_where_it_is(shell):
    Path("matplotlib").mkdir()
    Path("matplotlib/pyplot.py").write_text(FAKE_PYPLOT)
    code = "print('a')\nimport matplotlib.pyplot as plt\nplt.plot()\nplt.show()\nprint(plt.open)"
    with capture_output() as got:
        shell(f"%%on broken\n{code}\nplt.plot()")
    assert got.stdout == "a\nimported\n[]\n" and len(got.outputs) == 2


def test_a_progress_bar_is_finished_before_what_is_printed_next(shell, monkeypatch):
    code = "os.write(2, b'1/2'); display(1); os.write(2, b' 2/2\\n'); os.write(1, b'done')"
    shown = []
    monkeypatch.setattr(Output, "_write", lambda self, stream, text: shown.append(text))
    shell(f"%%on broken\nimport os\n{code};")
    assert "".join(shown) == "1/21\n 2/2\ndone"


def test_a_thread_or_a_forked_child_can_display(shell, capsys):
    code = "for kind in Thread, get_context('fork').Process:\n"
    code += "    (job := kind(target=display, args=[kind.__name__])).start(); job.join()"
    shell(f"%%on broken\nfrom threading import Thread\nfrom multiprocessing import *\n{code}")
    assert {"'Thread'", "'ForkProcess'"} <= set(capsys.readouterr().out.splitlines())


def test_an_expected_error_may_be_a_subclass_but_not_a_base_class(shell):
    shell("%%on broken\nclass Special(KeyError): pass")
    shell('%%on broken --fails "LookupError: gone"\nraise Special("gone")')
    assert "expected Special" in complaint(shell, "%%on broken --fails Special\n{}[1]")
    assert "expected" in complaint(shell, '%%on broken --fails "KeyError: x"\nraise Special(1)')


@pytest.mark.parametrize("first", ["TWO = 3", "TWO = 2", "from math import pi as TWO"])
@pytest.mark.parametrize("elsewhere", ["%%on broken", '%%on broken --exercise "None"'])
def test_another_attempt_keeps_what_other_cells_defined(shell, capsys, first, elsewhere):
    mark = '%%on broken --exercise "check(double)"\n'
    shell("%%on broken\ndef check(f): assert f(3) == 6")
    shell(f"{mark}import operator\n{first}\ndef double(n): return n")
    shell(f"{elsewhere}\nimport operator\nTWO = 2")
    shell(f"{mark}def double(n): return operator.mul(n, TWO)")
    assert capsys.readouterr().out.endswith("✓ Correct.\n")


def test_a_fixed_cell_works_once_its_fails_is_removed(shell):
    fails = "#| fails: KeyError: a\n#|   b\n"
    cell = f"%%on broken\n{fails}#| symptom: an error\npass"
    assert "remove the `--fails` option" in complaint(shell, cell, NotReproduced)
    shell(cell.replace(fails, ""))
    half = cell.replace("#| fails: KeyError: a\n", "")
    assert "Remove it too" in complaint(shell, half, BugbookError)


def test_comments_may_stand_above_the_magic_and_lines_keep_their_numbers(shell):
    cell = "# My try\n\n  # at this\n%%on broken\n#| alt: a\nimport toy\ntoy.half(1)"
    assert "cell, line 7\n    toy.half(1)" in complaint(shell, cell)
    assert cells.read(cell).alt == "a"
    assert "before any code" in complaint(shell, "x = 1\n%%on broken\nx", BugbookError)


def test_a_cell_without_code_does_nothing_and_fixes_no_bug(shell):
    shell("%%on broken\nkept = 1")
    for cell in ("%%on broken", "%%on broken\n", "%%on broken\n#| alt: a", "%%on broken --fresh"):
        shell(cell)
    assert "NameError" in complaint(shell, "%%on broken\nkept")
    assert "has no code" in complaint(shell, "%%on broken --fails KeyError", BugbookError)
    assert "under the %%on line" in complaint(shell, "%%on broken print(1)", BugbookError)


def test_the_last_values_are_kept_as_in_jupyter(shell):
    for code in ("1", "2", "None", "3", "4;", "assert (_, __, ___) == (3, 2, 1)"):
        shell(f"%%on broken\n{code}")
    for code in ("_ = str", "5", "assert _ is str and not [n for n in dir() if '<' in n]"):
        shell(f"%%on broken\n{code}")


def test_a_wide_container_is_laid_out_by_its_nesting(shell, capsys):
    shell("%%on broken\nimport toy")
    capsys.readouterr()
    shell("%%on broken\n{name: {'shape': (3, 4), 'dtype': 'float32'} for name in 'zyx'}")
    first, *others = capsys.readouterr().out.splitlines()
    assert first == "{'z': {'shape': (3, 4), 'dtype': 'float32'}," and len(others) == 2
    shell("%%on broken\n'a word ' * 20")
    assert capsys.readouterr().out == repr("a word " * 20) + "\n"


@pytest.mark.parametrize(("fails", "ending"), [("KeyError", "{}[1]"), ("SIGABRT", "os.abort()")])
def test_a_failing_cell_shows_the_reader_s_own_standard_error(shell, capsys, fails, ending):
    Path("noisy.py").write_text("import sys\ndef talk(): print('noise', file=sys.stderr)")
    code = f"""import logging, noisy, os, sys, warnings
noisy.talk(); os.write(2, b'native'); warnings.warn('warned')
print('x is', 1, file=sys.stderr); logging.error('logged')
{ending}"""
    capsys.readouterr()
    shell(f"%%on broken --fails {fails}\n{code}")
    assert capsys.readouterr().err == "x is 1\nERROR:root:logged\n"
    shell(f"%%on broken --quiet --fails {fails}\n{code}")
    assert not capsys.readouterr().err
