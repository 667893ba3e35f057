import os
import sys
import uuid

import pytest
from histories import publish
from hypothesis import settings
from IPython.core.interactiveshell import InteractiveShell
from support import BUGBOOK, BUGGY, DECLARE, ROOT, SOUND, leftovers, until
from toy_index import ToyIndex
from traitlets.config import Config

import bugbook
from bugbook.system import processes

collect_ignore = ["public_bugs", "workarounds"]  # Their files run in pinned environments.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def index():
    with ToyIndex() as index:
        index.add("toy", "1.0", BUGGY)
        index.add("toy", "2.0", SOUND, day="2024-06-01")
        yield index
        index.shutdown()


@pytest.fixture
def history(index):
    return lambda letters: publish(index, letters)


@pytest.fixture
def sealed():
    if not processes.can_deny_writes():
        pytest.skip("this system has no Landlock")


@pytest.fixture(params=[True, False], ids=["with Landlock", "without Landlock"])
def landlock(request):
    """Runs the test's commands both ways."""
    usual = list(BUGBOOK)
    if request.param:
        request.getfixturevalue("sealed")
    else:
        BUGBOOK[:0] = [sys.executable, str(ROOT / "tests/without_landlock.py")]
    yield request.param
    BUGBOOK[:] = usual


@pytest.fixture(autouse=True)
def sandbox(request, tmp_path, monkeypatch):
    """Each test works in a folder of its own, and must leave no process behind."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TEST_MARK", uuid.uuid4().hex)
    if not request.node.get_closest_marker("real"):
        for name in [name for name in os.environ if name.startswith("UV_")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("BUGBOOK_HOME", str(tmp_path / ".home"))
        monkeypatch.setenv("UV_DEFAULT_INDEX", request.getfixturevalue("index").url)
        monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
        monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    yield
    until(lambda: not leftovers(), seconds=10)


@pytest.fixture
def shell(sandbox):
    """IPython with `broken` declared. Calling it runs a cell and raises what the cell raises."""
    ipython = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    bugbook.load_ipython_extension(ipython)

    def run(source):
        ipython.run_cell(source).raise_error()

    run.names = ipython.user_ns
    run(f"device = 'auto'\n{DECLARE}")
    yield run
    for value in ipython.user_ns.values():
        if type(value).__name__ == "Session":
            value.stop()
    ipython.reset()
