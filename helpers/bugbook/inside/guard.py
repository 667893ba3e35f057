"""Run a command so that neither it nor its descendants outlive bugbook.

Usage: guard.py SCRATCH [WRITABLE...] -- COMMAND... Standard input is a pipe that bugbook holds and
never writes to. When it closes, for whatever reason, or when the command ends, the guard kills what
is left, removes the SCRATCH folder and ends as the command did. If WRITABLE paths are given,
Landlock denies the command every write outside those and SCRATCH.
"""

from __future__ import annotations

import ctypes
import os
import resource
import select
import signal
import struct
import sys
from contextlib import suppress

PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS = 1, 36, 38
CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446  # Landlock's system calls.
WRITE_FILE, TRUNCATE = 1 << 1, 1 << 14
CHANGE_FOLDER = sum(1 << bit for bit in range(4, 14))  # To remove, make and move its entries.


def prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def landlock_version() -> int:
    """0 or less where there is none. Version 2 allows moves, and version 3 stops truncation."""
    return int(ctypes.CDLL(None).syscall(CREATE_RULESET, 0, 0, 1)) if sys.platform == "linux" else 0


def only_write(paths: list[str]) -> None:
    def call(*arguments: object) -> int:
        result: int = ctypes.CDLL(None, use_errno=True).syscall(*arguments)
        if result < 0:
            raise OSError(0, f"Landlock failed: {os.strerror(ctypes.get_errno())}")
        return result

    on_file = WRITE_FILE | (TRUNCATE if landlock_version() >= 3 else 0)
    rules = call(CREATE_RULESET, struct.pack("=Q", on_file | CHANGE_FOLDER), 8, 0)
    for path in filter(os.path.exists, paths):
        rights = on_file | (CHANGE_FOLDER if os.path.isdir(path) else 0)
        call(ADD_RULE, rules, 1, struct.pack("=Qi", rights, os.open(path, os.O_PATH)), 0)
    prctl(PR_SET_NO_NEW_PRIVS, 1)
    call(RESTRICT_SELF, rules, 0)


def start(command: list[str], writable: list[str]) -> int:
    child = os.fork()
    if not child:
        os.setpgid(0, 0)
        prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        try:
            if writable:
                only_write(writable)
            os.execvp(command[0], command)
        except OSError as error:
            print(f"cannot run {command[0]}: {error.strerror}", file=sys.stderr, flush=True)
            os._exit(127)
    with suppress(OSError):  # Both sides set the group, so it exists whichever runs first.
        os.setpgid(child, child)
    return child


def signal_group(leader: int, number: int) -> None:
    with suppress(OSError):
        os.killpg(leader, number)


def wait(child: int) -> int:
    """The child's wait status, once it has ended or has been killed for want of bugbook."""
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.signal(signal.SIGINT, lambda *_: signal_group(child, signal.SIGINT))
    signal.signal(signal.SIGTERM, lambda *_: signal_group(child, signal.SIGKILL))
    while True:
        ended, status = os.waitpid(child, os.WNOHANG)
        if ended:
            return status
        if 0 in select.select([0, woken], [], [])[0]:
            signal_group(child, signal.SIGKILL)
            return os.waitpid(child, 0)[1]
        os.read(woken, 512)


def kill_orphans() -> None:
    """Descendants that left the process group become our children when their parents die."""
    with suppress(ChildProcessError):
        while True:
            os.waitpid(-1, os.WNOHANG)
            for pid in filter(str.isdigit, os.listdir("/proc")):
                with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as stat:
                    if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                        os.kill(int(pid), signal.SIGKILL)
                        os.waitpid(int(pid), 0)


def main(scratch: str, *words: str) -> None:
    writable, command = words[: words.index("--")], words[words.index("--") + 1 :]
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    prctl(PR_SET_CHILD_SUBREAPER, 1)
    child = start(list(command), [scratch, *writable] if writable else [])
    code = os.waitstatus_to_exitcode(wait(child))
    signal_group(child, signal.SIGKILL)
    kill_orphans()
    try:
        os.rmdir(scratch)
    except OSError:
        import shutil  # A third of the guard's start-up time, and rarely needed.

        shutil.rmtree(scratch, ignore_errors=True)
    if code < 0:
        with suppress(OSError):  # SIGKILL has no handler to reset.
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code)


if __name__ == "__main__":
    main(*sys.argv[1:])
