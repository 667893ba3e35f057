"""What the tests share: a toy library with a bug, and ways to drive bugbook as a user does."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import nbformat
import psutil

ROOT = Path(__file__).parents[1]
NOTEBOOKS = ROOT / "notebooks"
BUGBOOK = [sys.executable, "-m", "bugbook"]
PYTHON = "{}.{}".format(*sys.version_info)
BUGGY = "def half(n):\n    raise ValueError(f'cannot halve {n}')\n"
SOUND = "def half(n):\n    return n / 2\n"
DECLARE = f"""import bugbook
broken = bugbook.environment("toy==1.0", python="{PYTHON}", as_of="2025-01-01", device=device)"""
PROBE = '%%on broken --probe --fails "ValueError: cannot halve"\nimport toy\ntoy.half(3)'
PARAMETERS = '# Parameters\ndevice = "auto"\nversion = "1"\nflag = True\ncount = 1\nfile = ""'


def bugbook(*arguments, **options):
    command = [*BUGBOOK, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=1500, **options)


def start(*arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*BUGBOOK, *map(str, arguments)], **pipes)


def answer(*arguments, **options):
    done = bugbook(arguments[0], "--json", *arguments[1:], **options)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


def refusal(*arguments):
    """The one line with which a command is refused."""
    done = bugbook(*arguments)
    assert (done.returncode, done.stdout) == (2, ""), done
    assert "Traceback" not in done.stderr
    return done.stderr.splitlines()[-1]


def write_case(path, *cells, probe=PROBE, error="ValueError: cannot halve"):
    opening = f"# `{error}`\n\n**A toy.**\n\n- **Workaround:** Divide it yourself."
    code = [PARAMETERS, DECLARE, *filter(None, [probe]), *cells]
    notebook = nbformat.v4.new_notebook(
        cells=[nbformat.v4.new_markdown_cell(opening), *map(nbformat.v4.new_code_cell, code)],
        metadata={"kernelspec": {"name": "python3", "display_name": "3", "language": "python"}},
    )
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(notebook, path)
    return Path(path)


def printed(path):
    cells = nbformat.read(path, 4).cells
    return "".join(out.get("text", "") for cell in cells for out in cell.get("outputs", []))


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def leftovers():
    """Live processes that the current test started, however far down."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            mine = process.environ().get("TEST_MARK") == os.environ["TEST_MARK"]
            if mine and process.pid != os.getpid():
                found.append(process.cmdline())
    return found


def venv(path, *requirements, python=PYTHON):
    """A user's own environment. Returns its interpreter."""
    from bugbook.envs import installer, pythons

    installer.uv("venv", "--python", pythons.find(python), path)
    if requirements:
        installer.uv("pip", "install", "--python", path / "bin/python", *requirements)
    return path / "bin/python"


@contextmanager
def pinned_kernel(pins):
    """A kernel in a real pinned environment, on the CPU, as a notebook would start it."""
    from bugbook.envs.plans import Plan
    from bugbook.kernel.client import Kernel
    from bugbook.system import variables

    built = Plan(pins).build()
    kernel = Kernel(built.python, variables.QUIET_THREADS | variables.for_pinned(built.path))
    try:
        yield kernel
    finally:
        kernel.stop()
        built.close()
