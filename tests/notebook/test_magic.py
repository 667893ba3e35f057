"""`%%on`, with real environments and kernels."""

import pytest
from support import PROBE

from bugbook.system.errors import BugbookError, CellFailed, NotReproduced

FIXED = 'fixed = bugbook.environment("toy==2.0", like=broken)'


def test_state_persists_and_output_keeps_its_order(shell, capsys):
    shell("%%on broken\nx = 20")
    shell("%%on broken\nprint('a')\ndisplay('b')\nprint('c')\nx + 1")
    assert capsys.readouterr().out.endswith("a\n'b'\nc\n21\n")


def test_one_cell_runs_on_several_releases(shell, capsys):
    shell(FIXED)
    shell("%%on broken fixed\nfrom importlib.metadata import version\nprint(version('toy'))")
    assert capsys.readouterr().out.endswith("[toy 1.0]\n1.0\n[toy 2.0]\n2.0\n")


def test_values_travel_both_ways(shell):
    shell("sent = {'é': [1]}")
    shell("%%on broken --take sent --give back\nback = sent['é'] * 2")
    assert shell.names["back"] == [1, 1]


@pytest.mark.parametrize(
    "expectation, code",
    [
        ('"ValueError: cannot halve 3"', "import toy; toy.half(3)"),
        ('"AssertionError: got 3"', "assert 1 + 2 == 4, f'got {1 + 2}'"),
        ("SIGSEGV", "import ctypes; ctypes.string_at(0)"),
        ('"SIGABRT: last words"', "import os; os.write(2, b'last words'); os.abort()"),
        ("Hang --timeout 0.3", "while True: pass"),
    ],
)
def test_an_expectation_holds_for_its_failure_and_no_other(shell, capsys, expectation, code):
    shell(f"%%on broken --fails {expectation}\n{code}")
    assert "as expected" in capsys.readouterr().out
    with pytest.raises(NotReproduced):
        shell(f"%%on broken --fails {expectation}\npass")
    with pytest.raises(CellFailed, match="KeyError"):
        shell(f"%%on broken --fails {expectation}\n{{}}[1]")
    with pytest.raises(CellFailed):
        shell(f"%%on broken --timeout 0.3\n{code}")


def test_the_right_exception_with_another_message_fails(shell):
    with pytest.raises(CellFailed, match="expected ValueError: cannot halve"):
        shell(PROBE.replace("toy.half(3)", "int('x')"))


def test_a_new_kernel_repeats_setup_cells_and_explains_what_is_lost(shell):
    shell("%%on broken --setup\nkept = 1")
    shell("%%on broken\nlost = 2")
    shell("%%on broken --fresh\nassert kept == 1")
    with pytest.raises(CellFailed, match="Run the cells above this one first. The kernel has"):
        shell("%%on broken\nlost")


def test_cells_out_of_order_say_what_to_run(shell):
    with pytest.raises(BugbookError, match="First run the cell that has `fixed = bugbook"):
        shell("%%on fixed\npass")
    with pytest.raises(BugbookError, match="first run the cell above that sets it"):
        shell("%%on broken --take nothing\npass")
    with pytest.raises(BugbookError, match="unrecognized arguments: --fail"):
        shell("%%on broken --fail X\npass")


def test_declaring_again_leaves_one_kernel(shell):
    import psutil
    from support import DECLARE

    for _ in range(3):
        shell(DECLARE)
    shell("%%on broken\npass")
    assert len(psutil.Process().children()) == 1


@pytest.mark.parametrize(
    "body, verdict",
    [
        ("raise NotImplementedError", "Not solved yet"),
        ("return 1", "✗ Not yet: too small"),
        ("import os; os.abort()", "SIGABRT"),
        ("return 2", "✓ Correct"),
    ],
)
def test_an_exercise_answers_and_never_stops_the_notebook(shell, capsys, body, verdict):
    shell("%%on broken --setup\ndef check(f): assert f() == 2, 'too small'")
    shell(f"%%on broken --exercise check(f)\ndef f(): {body}")
    assert verdict in capsys.readouterr().out


def test_a_checkout_in_the_current_folder_does_not_shadow_the_pin(shell, tmp_path):
    (tmp_path / "toy.py").write_text("def half(n): return 0")
    (tmp_path / "sibling.py").write_text("")
    shell("%%on broken\nimport sibling")
    shell(PROBE)
    assert not list(tmp_path.glob("__pycache__"))


def test_platform_settings_stay_out_and_network_settings_get_in(shell, monkeypatch):
    leaks = ["PYTHONPATH", "PYTHONUSERBASE", "UV_CONSTRAINT", "TPU_LIBRARY_PATH", "FORCE_COLOR"]
    wanted = ["HF_HOME", "HTTPS_PROXY", "REQUESTS_CA_BUNDLE"]
    for name in leaks + wanted:
        monkeypatch.setenv(name, "/nowhere")
    shell("%%on broken --fresh --give names\nimport os; names = list(os.environ)")
    assert set(shell.names["names"]) & {*leaks, *wanted} == set(wanted)


def test_long_options_can_stand_in_comments(shell, capsys):
    shell("%%on broken\n#| fails: ValueError: cannot\n#|   halve 3\nimport toy\ntoy.half(3)")
    assert "as expected" in capsys.readouterr().out
    with pytest.raises(CellFailed):
        shell("%%on broken\n#| fails: ValueError: cannot\n#|   halve 4\ntoy.half(3)")
    with pytest.raises(BugbookError, match="unrecognized arguments: --fail"):
        shell("%%on broken\n#| fail: ValueError\npass")
