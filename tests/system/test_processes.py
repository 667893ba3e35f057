"""The guard of a tool such as uv."""

import os
import subprocess
import sys

import pytest

from bugbook.system import processes

# As in a container whose first process collects no orphans.
ADOPTING = """import ctypes, os, psutil
from bugbook.system import processes
ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)
processes.run(["true"], os.environ)
assert not psutil.Process().children()"""


def test_a_tool_gives_its_output_and_what_it_left_running_is_ended():
    script = "sleep 600 & echo out; echo err >&2; exit 3"
    assert processes.run(["sh", "-c", script], os.environ) == (3, "out\n", "err\n")


@pytest.mark.skipif(sys.platform != "linux", reason="it needs prctl")
def test_the_guard_leaves_no_orphan():
    subprocess.run([sys.executable, "-c", ADOPTING], check=True)
