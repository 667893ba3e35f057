"""The kernel by itself, as probes and scripts use it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from support import venv

from bugbook.kernel import overlay
from bugbook.kernel.client import Audience, Kernel, Request


class Transcript(Audience):
    text = ""

    def out(self, text):
        self.text += text


@pytest.fixture
def kernel(monkeypatch):
    monkeypatch.setenv("POSTGRES_PASSWORD", "opensesame")
    kernel = Kernel(Path(sys.executable), dict(os.environ))
    yield kernel
    kernel.stop()


def test_failures_and_output_come_back_raw(kernel):
    kernel.submit(Request("print('opensesame'); import json; json.loads('opensesame')"))
    failure = kernel.wait(60, output := Transcript()).failure
    assert output.text == "opensesame\n" and "opensesame" in failure.frames[0].line
    assert "opensesame" not in repr(failure.masked(kernel.mask))
    last = failure.frames[-1]
    assert last.path == "json/decoder.py" and Path(last.file).is_file()
    died = kernel.run(Request("import os; os.write(2, b'opensesame'); os._exit(1)"), 60).failure
    assert died.stderr == "opensesame"


def test_a_cell_is_judged_raw_and_shown_masked(shell, monkeypatch, capsys):
    monkeypatch.setenv("POSTGRES_PASSWORD", "opensesame")
    shell("%%on broken --fails 'OSError: opensesame'\nprint(x := 'opensesame')\nraise OSError(x)")
    shown = capsys.readouterr().out
    assert "OSError: ***" in shown and "opensesame" not in shown


def test_finishing_flushes_files_and_runs_exit_handlers(kernel):
    code = "import atexit\ndef end(): open('ended', 'w').close()\natexit.register(end)"
    kernel.run(Request(f"{code}\nlog = open('log', 'w')\nlog.write('a,b')"), 60)
    assert kernel.finish(60) is None and kernel.stopped
    assert Path("log").read_text() == "a,b" and Path("ended").exists()
    assert kernel.finish(60) is None


def test_a_script_sees_what_it_would_under_python(kernel):
    Path("signal.py").write_text("mine = True")
    script = Path("script.py").resolve()
    script.write_text(
        "import builtins, os, signal, sys\n"
        "print(sys.argv, sys.path, signal.mine, type(__loader__), type(__builtins__), __spec__)\n"
        "print(dir(builtins), {'ast', 'typing', 'ctypes'} & set(sys.modules), flush=True)\n"
        "if not os.fork(): sys.exit(3)\n"
        "print(os.wait()[1])\n"
    )
    kernel.submit(Request(script.read_text(), str(script), arguments=["a b"]))
    assert not kernel.wait(60, output := Transcript()).failure
    assert output.text == subprocess.check_output([sys.executable, script, "a b"], text=True)


@pytest.fixture
def cell_in(tmp_path):
    """Makes an environment, and a function that runs a notebook's cell there."""
    kernels = []

    def start(*requirements, **options):
        kernels.append(Kernel(venv(tmp_path / "env", *requirements, **options), dict(os.environ)))
        return lambda code, *give: kernels[0].run(Request(code, give=give, ipython=True), 120)

    yield start
    kernels[0].stop()


@pytest.mark.real
def test_ipython_and_a_pinned_package_of_the_same_name_each_keep_their_own(cell_in, tmp_path):
    run = cell_in("typing_extensions==3.10.0.2", "traitlets==4.3.3")
    code = "import traitlets\n%time 1\nimport typing_extensions"
    reply = run(code, "traitlets.__file__", "typing_extensions.__file__")
    assert not reply.failure
    assert all(Path(file).is_relative_to(tmp_path) for file in reply.given.values())


@pytest.mark.real
@pytest.mark.parametrize("python", ["3.7", "3.9", "3.11", "3.13"])
def test_the_code_under_study_never_finds_ipython_s_packages(cell_in, python):
    run = cell_in(python=python)
    Path("needy.py").write_text("import decorator")
    Path("shows.py").write_text("from IPython.display import HTML")
    Path("asks.py").write_text("get_ipython()")
    assert not run("import importlib.util, multiprocessing, sys\npath = list(sys.path)").failure
    for own in (
        "import IPython.display, os\nIPython.display.HTML('a'), os",
        "import IPython.display as d\nd.display(d.Markdown('a'))",
        "%%time\nfrom IPython.display import HTML",
        "%load_ext autoreload\n%autoreload 2\n%reload_ext autoreload",
        "%%capture out\n!echo 1",
        "len??",
        "assert sys.path == path and not importlib.util.find_spec('pygments')",
        "assert not {'IPython', 'traitlets', 'typing_extensions'} & set(sys.modules)",
    ):
        assert not run(own).failure, own
    spawned = "with multiprocessing.get_context({!r}).Pool(1) as p: p.apply(exec, ['import jedi'])"
    for code in (
        *("import decorator", "from traitlets import config", "import needy", "import shows"),
        *("%time import needy", "%timeit import pygments", "%run needy.py"),
        "%%capture\nimport needy",
        *map(spawned.format, ("fork", "spawn")),
    ):
        assert run(code).failure.name == "ModuleNotFoundError", code
    assert run("%time import asks").failure.name == "NameError"
    if python != "3.7":
        found = "list(importlib.metadata.distributions())"
        assert run("import importlib.metadata", found).given == {found: []}


@pytest.mark.real
def test_a_pinned_ipython_is_the_one_that_cells_get(cell_in):
    reply = cell_in("ipython==8.12.0")("%time 1\nimport IPython", "IPython.__version__")
    assert reply.given == {"IPython.__version__": "8.12.0"}


def test_a_probe_never_gets_ipython(kernel):
    assert kernel.run(Request("%time 1"), 60).failure.name == "SyntaxError"
    assert kernel.run(Request("get_ipython()"), 60).failure.name == "NameError"


@pytest.mark.parametrize("minor", range(7, 20))
@pytest.mark.parametrize("system", ["linux", "darwin"])
def test_the_overlay_s_lock_has_one_ipython_for_every_python(minor, system):
    text = overlay.LOCK.read_text()
    entries = [line for line in text.replace("\\\n", "").splitlines() if line[:1].isalpha()]
    assert "://" not in text and all("--hash=sha256:" in entry for entry in entries)
    pins = [Requirement(entry.partition("--hash")[0]) for entry in entries]
    where = {"python_full_version": f"3.{minor}.1", "sys_platform": system}
    names = [pin.name for pin in pins if not pin.marker or pin.marker.evaluate(where)]
    assert "ipython" in names and len(names) == len(set(names))
