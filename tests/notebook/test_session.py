"""Declaring environments: their options, their builds in the background, and `--setup` cells."""

import os
import re
import subprocess
import sys
import threading
from pathlib import Path

import nbformat
import pytest
import toy_index
from jupyter_client.manager import start_new_kernel
from support import PROBE, PYTHON, until, write_case

from bugbook.cases.catalog import Case
from bugbook.system.errors import BugbookError

FILLER = {"big/data": os.urandom(3_000_000).hex()}


def declare(name, pin):
    return f"{name} = bugbook.environment('{pin}', python='{PYTHON}', as_of='2025-01-01')"


@pytest.fixture
def gate(index, monkeypatch):
    """Holds back the second half of the wheel `big`, once it is locked, until the gate is set."""
    index.add("big", "1.0", files=FILLER)
    index.add("small", "1.0")
    gate, answer = threading.Event(), toy_index.Handler.answer

    def slowly(handler, body, kind):
        if "/files/big" not in handler.path or not any(Path().glob(".home/*/locks/big-*")):
            return answer(handler, body, kind)
        handler.send_response(200)
        handler.send_header("Content-Length", str(len(body)))
        handler.end_headers()
        handler.wfile.write(body[: len(body) // 2])
        gate.wait(120)
        handler.wfile.write(body[len(body) // 2 :])

    monkeypatch.setattr(toy_index.Handler, "answer", slowly)
    yield gate
    gate.set()


def built(name):
    return any(Path().glob(f".home/*/envs/{name}-*/bugbook-files.*"))


def test_like_supplies_every_option_in_the_kernel_and_in_the_catalog(shell):
    cell = "many = bugbook.environment(like=broken, cores=4)\nmore = bugbook.environment(like=many)"
    shell(cell)
    shell("%%on more\nimport os; assert os.environ['CPU_NUM_DEVICES'] == '4'")
    assert Case(write_case("a.ipynb", cell)).environments["more"] == shell.names["more"].pins
    with pytest.raises(BugbookError, match="no option core; choose from like, device, python"):
        shell("bugbook.environment(like=broken, core=4)")


def test_builds_go_in_order_and_a_cell_waits_only_for_its_own(shell, gate, index):
    shell(PROBE)
    shell("\n".join(map(declare, ["big", "small"], ["big==1.0", "small==1.0"])))
    shell(PROBE)
    assert not built("big") and not any(Path().glob(".home/*/envs/small-*"))
    shell("%%on small\nimport small")
    assert not built("big")
    shell(declare("last", "toy==2.0"))
    gate.set()
    until(lambda: built("big") and built("toy-2.0"))


def test_a_failed_build_is_reported_by_the_cell_that_needs_it_and_tried_again(shell, index):
    shell(PROBE)
    wheel = index.wheels["toy-2.0-py3-none-any.whl"]
    index.wheels["toy-2.0-py3-none-any.whl"] = toy_index.wheel("toy", "2.0", {"other.py": ""})
    shell(declare("fixed", "toy==2.0"))
    with pytest.raises(BugbookError, match="hash"):
        shell("%%on fixed\npass")
    index.wheels["toy-2.0-py3-none-any.whl"] = wheel
    shell("%%on fixed\nimport toy; assert toy.half(2) == 1")


def test_an_undone_edit_stays_undone_though_cells_have_no_ids(shell):
    for code in ["flag = 1", "flag = 2", "copy = flag", "flag = 1", "flag = 1"]:
        shell(f"%%on broken --setup\n{code}")
    shell("%%on broken --fresh\nassert (flag, copy) == (1, 2)")


@pytest.fixture
def jupyter():
    """Runs a cell in a real kernel as a front end does, and passes on what it shows."""
    manager, client = start_new_kernel()

    def run(code, metadata=None, shown=lambda message: None):
        client.session.metadata = metadata or {}
        reply = client.execute_interactive(code, output_hook=shown, timeout=200)["content"]
        assert reply["status"] == "ok", reply

    run("import bugbook")
    yield run
    client.stop_channels()
    manager.shutdown_kernel()


def test_an_edited_setup_cell_replaces_what_it_was(jupyter):
    jupyter(declare("env", "toy==1.0"))
    for cell in (lambda name: {"cellId": name}, lambda name: {"colab": {"cell_id": name * 2}}):
        jupyter("%%on env --setup\nflag = 1", cell("a"))
        jupyter("%%on env --setup\ncopy = flag", cell("b"))
        jupyter("%%on env --setup\nflag = 2; patched = True", cell("a"))
        jupyter("%%on env --setup\nflag = 1", cell("a"))
        jupyter("%%on env --setup\nunmarked = True", cell("c"))
        jupyter("%%on env\nunmarked = True", cell("c"))
        jupyter("%%on env --setup\nlate = 3", cell("d"))
        jupyter("%%on env --setup\ncopy = flag + late", cell("b"))
        jupyter("%%on env --fresh\nassert copy == 4 and not {'patched', 'unmarked'} & {*dir()}")


def test_the_wait_is_shown_in_bytes_and_leaves_no_output(gate, jupyter):
    jupyter(declare("env", "big==1.0"))
    kinds, bars = [], []

    def shown(message):
        kinds.append(message["msg_type"])
        bars.append(message["content"].get("data", {}).get("text/plain", ""))
        if re.search(r"Building big 1.0 +█+░+ +[1-5] MB of 6 MB", bars[-1]):
            gate.set()

    jupyter("%%on env\nprint('ran')", shown=shown)
    assert gate.is_set(), bars
    assert not bars[kinds.index("display_data")]
    assert kinds[kinds.index("clear_output") :] == ["clear_output", "stream", "status"]


def test_nbval_passes_while_a_cell_waits_for_its_build(gate):
    notebook = nbformat.read(write_case("a.ipynb", probe=None), 4)
    spy = "get_ipython().display_pub.register_hook(lambda m: open('waiting', 'w').close() or m)"
    first = nbformat.v4.new_code_cell(f"import bugbook\n{declare('env', 'big==1.0')}\n{spy}")
    first.metadata.tags = ["nbval-ignore-output"]
    second = nbformat.v4.new_code_cell("%%on env\nprint('ran')", execution_count=2)
    second.outputs = [nbformat.v4.new_output("stream", text="ran\n")]
    notebook.cells = [first, second]
    nbformat.write(notebook, "a.ipynb")
    command = [sys.executable, "-m", "pytest", "--nbval", "a.ipynb"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as nbval:
        until(Path("waiting").exists)
        gate.set()
        said = nbval.stdout.read()
    assert nbval.returncode == 0, said
