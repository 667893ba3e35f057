"""A trial runs what plain Python would: with the machine's GPU, and only its own packages."""

import os
import shutil
import signal
from pathlib import Path

import pytest
from histories import RIGHT, SCRIPT, edges, write
from support import BUGGY, SOUND, answer, bugbook, refusal, start, until, venv

from bugbook.system import hardware

# A file lock plays the memory of a GPU that has room for one test.
ON_GPU = """import fcntl, os, time
if os.environ.get('CUDA_VISIBLE_DEVICES') == '': raise RuntimeError('No CUDA GPUs are available')
try: fcntl.flock(memory := open('{}'), fcntl.LOCK_EX | fcntl.LOCK_NB)
except OSError: raise RuntimeError('CUDA out of memory')
time.sleep(0.2)
"""


def tool(path, text):
    write({path: text})
    Path(path).chmod(0o755)


@pytest.fixture
def gpu(tmp_path, monkeypatch):
    tool(tmp_path / "bin/nvidia-smi", "#!/bin/sh\necho Tesla T4")
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return ON_GPU.format(tmp_path / "bin/nvidia-smi")


@pytest.mark.parametrize("options", [[], ["--device=cuda"], ["-j4"]])
def test_trials_get_the_gpu_and_do_not_fail_each_other(history, gpu, options):
    history("gbg")
    write({"repro.py": gpu + SCRIPT})
    assert edges("repro.py", "lib==2.0", *options) == RIGHT


def test_the_device_can_be_chosen(history, gpu):
    history("gbg")
    write({"repro.py": gpu + SCRIPT})
    assert "No CUDA GPUs" in answer("bisect", "repro.py", "lib==2.0", "--device=cpu")["traceback"]
    assert "not on this machine" in refusal("bisect", "repro.py", "lib==2.0", "--device=tpu")


@pytest.mark.parametrize(
    "cores, limits, jobs",
    [
        (3, {}, 3),
        (64, {"cpu.max": "250000 100000"}, 3),
        (64, {"cpu.max": "max 100000", "memory.max": "5000000000"}, 2),
        (64, {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
        (2, {"memory/memory.limit_in_bytes": "1000"}, 1),
    ],
)
def test_the_pool_is_sized_by_cores_and_memory(tmp_path, monkeypatch, cores, limits, jobs):
    write(limits)
    monkeypatch.setattr(hardware, "CGROUP", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cores), raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: cores)
    monkeypatch.setattr(os, "sysconf", lambda _: 10**6)
    assert hardware.usual_jobs() == jobs


@pytest.mark.parametrize("kind", ["virtualenv", "conda"])
def test_a_tool_of_another_python_is_not_run(history, tmp_path, monkeypatch, kind):
    history("gbg")
    python = venv(tmp_path / ".venv", "lib==2.0")
    tool(".venv/bin/runner", f"#!{python}\nimport lib\nlib.half(4)")
    tool(".venv/bin/converter", "#!/bin/sh\n")
    if kind == "conda":
        shutil.move(".venv/pyvenv.cfg", ".venv/conda-meta")
    monkeypatch.setenv("PATH", f"{python.parent}:{os.environ['PATH']}")
    for command in ("runner", ".venv/bin/runner"):
        assert "the command cannot be run" in refusal("bisect", "--run", command, "lib==2.0")
    if kind == "conda":
        assert edges("--run", "converter && python repro.py", "lib==2.0") == RIGHT


def test_an_index_that_fails_while_todays_dependencies_are_tried_stops_the_search(index):
    index.add("dep", "1.0", SOUND, day="2020-01-01")
    index.add("dep", "2.0", BUGGY, day="2025-01-01")
    index.add("lib", "1.0", "from dep import half", requires=["dep"])
    del index.wheels["dep-2.0-py3-none-any.whl"]
    write({"repro.py": SCRIPT})
    assert "package index" in refusal("bisect", "repro.py", "lib==1.0")


@pytest.mark.parametrize("change", ["nothing", "project", "outside", "shared", "records"])
def test_a_search_resumes_only_from_records_that_are_whole_and_current(
    history, tmp_path, monkeypatch, change
):
    history("gbbbbbbg")
    gate = tmp_path / "gate"
    script = f"import lib, os, time\nopen('{tmp_path}/outside/n').read()\n"
    script += f"while lib.VERSION == 8 and not os.path.exists('{gate}'): time.sleep(0.05)\n{SCRIPT}"
    files = {place: tmp_path / place / "n" for place in ("project", "outside", "shared")}
    write({"project/repro.py": script} | dict.fromkeys(files.values(), "1"))
    monkeypatch.chdir("project")
    words = ("bisect", "repro.py", "lib==2.0", "-j1", "--share=../shared")
    search = start(*words)
    until(lambda: "lib 6.0: bad" in search.stderr.readline())
    search.send_signal(signal.SIGKILL)
    search.communicate()
    gate.touch()
    write({files[change]: "2"} if change in files else {})
    for record in tmp_path.glob(".home/*/searches/*/*.trial") if change == "records" else ():
        record.write_bytes(record.read_bytes()[:-20])
    for resumes in (change == "nothing", False):  # A finished search is not replayed.
        done = bugbook(*words)
        assert "Fixed in 8.0" in done.stdout and ("Resuming" in done.stderr) == resumes
    assert not list(tmp_path.glob(".home/*/envs/*"))


def test_the_likely_answer_is_shown_before_it_is_confirmed(history):
    history("gbg")
    said = bugbook("bisect", "repro.py", "lib==2.0").stderr
    assert (
        "unconfirmed: the bug began in 2.0" in said
        and "unconfirmed: the bug is fixed in 3.0" in said
    )
