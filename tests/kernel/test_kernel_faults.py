"""Kernels that die, hang, flood or are interrupted."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest
from jupyter_client.manager import start_new_kernel
from support import DECLARE, PROBE, answer, leftovers, printed, start, until, write_case

from bugbook.system.errors import CellFailed, NotReproduced

SPAWN = "import subprocess; subprocess.Popen(['sleep', '600'], start_new_session=True)"
BLOCK = f"%%on broken\n{SPAWN}\nopen('running', 'w').close()\nimport time; time.sleep(600)"


@pytest.mark.parametrize(
    "code, cause",
    [
        ("import ctypes; ctypes.string_at(0)", "Segmentation fault"),
        ("import os; os.kill(os.getpid(), 9)", "lack of memory"),
        ("import os; os._exit(0)", "exited with status 0"),
        ("import os; os._exit(139)", "exited with status 139"),
        ("import sys; sys.exit(0)", "SystemExit"),
        ("input()", "EOFError"),
        (f"{SPAWN}; import os; os.abort()", "Aborted"),
    ],
)
def test_an_unexpected_end_is_named_and_the_next_cell_works(shell, code, cause):
    with pytest.raises(CellFailed, match=cause):
        shell(f'%%on broken --fails "ValueError"\n{code}')
    shell(PROBE)


def test_death_is_noticed_within_two_seconds_though_a_child_holds_the_pipes(shell):
    code = (
        "import os, time\nif not os.fork(): time.sleep(600)\nopen('died', 'w').close()\nos.abort()"
    )
    shell(f"%%on broken --fails SIGABRT\n{code}")
    assert time.time() - Path("died").stat().st_mtime < 2
    assert not leftovers()


@pytest.mark.parametrize("long_ago", [True, False])
def test_a_death_between_cells_is_not_the_expected_crash(shell, long_ago):
    shell("%%on broken --give pid\nimport os; pid = os.getpid()")
    os.kill(shell.names["pid"], signal.SIGSEGV)
    until(lambda: not (long_ago and leftovers()))
    with pytest.raises(CellFailed, match="died between cells"):
        shell("%%on broken --fails SIGSEGV\npass")
    shell(PROBE)


def test_a_kernel_that_is_slow_to_begin_is_not_the_expected_hang(shell):
    shell("%%on broken --give pid\nimport os; pid = os.getpid()")
    os.kill(shell.names["pid"], signal.SIGSTOP)
    threading.Timer(1.5, os.kill, [shell.names["pid"], signal.SIGCONT]).start()
    with pytest.raises(NotReproduced):
        shell("%%on broken --fails Hang --timeout 1\npass")


def test_waiting_for_a_cpu_is_not_hanging(shell):
    shell("%%on broken --give pid\nimport os, time; pid = os.getpid()")
    hogs = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(8)]
    try:
        for pid in [shell.names["pid"], *(hog.pid for hog in hogs)]:
            os.sched_setaffinity(pid, [min(os.sched_getaffinity(0))])
        work = "end = time.process_time() + 0.3\nwhile time.process_time() < end: pass"
        shell(f"%%on broken --timeout 1\n{work}")
    finally:
        for hog in hogs:
            hog.kill()
            hog.wait()


def test_native_and_undecodable_output_arrives(shell, capsys):
    shell("%%on broken\nimport ctypes, os\nos.write(1, b'\\xff ')\nctypes.CDLL(None).puts(b'C');")
    assert capsys.readouterr().out.endswith("\\xff C\n")


def test_a_gigabyte_of_output_is_cut_in_bounded_memory_and_the_failure_still_matches():
    flood = "import toy\nfor _ in range(1000): print('x' * 10**6)\nprint('the end')\ntoy.half(1)"
    run = start("run", write_case("a.ipynb", f"%%on broken --fails ValueError\n{flood}"))
    peak = 0
    while run.poll() is None:
        try:
            family = [psutil.Process(run.pid), *psutil.Process(run.pid).children(recursive=True)]
            peak = max(peak, sum(process.memory_info().rss for process in family))
        except psutil.NoSuchProcess:
            continue
        time.sleep(0.02)
    assert run.communicate() and run.returncode == 0
    assert 0 < peak < 300e6
    shown = printed("bugbook-results/a.ipynb")
    assert len(shown) < 250_000 and "output cut after 200,000" in shown and "the end" in shown


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_ending_the_host_ends_every_kernel_and_keeps_finished_cases(number):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    run = start("run", write_case("a.ipynb"), write_case("b.ipynb", BLOCK), "-j", 1)
    until(Path("running").exists)
    run.send_signal(number)
    errors = run.communicate(timeout=30)[1]
    until(lambda: not leftovers(), seconds=5)
    assert run.returncode and (number == signal.SIGKILL or "interrupted" in errors)
    kept = Path("bugbook-results/results.json").read_text()
    assert kept.count('"reproduced"') == 1
    assert answer("run", "a.ipynb")["cases"][0]["status"] == "reproduced"


def test_kernels_are_reachable_by_their_owner_only():
    run = start("run", write_case("a.ipynb", BLOCK))
    until(Path("running").exists)
    family = psutil.Process(run.pid).children(recursive=True)
    pinned = [p for p in family if any(word.endswith("inside/kernel.py") for word in p.cmdline())]
    exposed = [connection for process in pinned for connection in process.net_connections("all")]
    sockets = {c.laddr for p in family for c in p.net_connections("unix") if c.laddr}
    modes = {Path(socket).parent.stat().st_mode & 0o777 for socket in sockets}
    run.terminate()
    run.communicate()
    assert pinned and not exposed
    assert len(sockets) == 5 and modes == {0o700}  # The host kernel's five channels.


def test_the_interrupt_button_reaches_the_pinned_kernel_which_keeps_its_state(tmp_path):
    manager, client = start_new_kernel()
    try:
        for cell in (f"device = 'cpu'\n{DECLARE}", "%%on broken\nkept = 7"):
            assert client.execute_interactive(cell, timeout=60)["content"]["status"] == "ok"
        client.execute(BLOCK, stop_on_error=False)
        until((tmp_path / "running").exists)
        manager.interrupt_kernel()
        assert "keeps its state" in client.get_shell_msg(timeout=30)["content"]["evalue"]
        reply = client.execute_interactive("%%on broken\nassert kept == 7", timeout=30)
        assert reply["content"]["status"] == "ok"
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
