"""The one way to start a child process: under a guard that ends it when bugbook ends."""

import functools
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from weakref import WeakSet

from bugbook.system import hardware
from bugbook.system.cache import PACKAGE

GUARD = (sys.executable, "-I", "-S", str(PACKAGE / "inside/guard.py"))
# A guard that starts ten times as fast, for a tool whose children stay in its process group.
LIGHT_GUARD = """exec 3<&0
(read _ <&3; rm -rf "$0"; kill -KILL 0) >/dev/null 2>&1 &
"$@" </dev/null 3<&- &
wait $!; status=$?
exec 2>/dev/null; trap '' TERM; kill 0; wait; exit $status"""

_thread = threading.local()


@functools.cache
def _landlock() -> int:
    from bugbook.inside.guard import landlock_version

    return landlock_version()


def can_deny_writes() -> bool:
    """Whether `only_writing` stops every kind of write on this machine."""
    return _landlock() >= 3


@contextmanager
def only_writing(paths: Sequence[str]) -> Iterator[None]:
    """The children that this thread starts meanwhile may write only to these and their TMPDIR."""
    # Version 1 would also deny every move between folders, which would change what code does.
    _thread.writable = paths if _landlock() >= 2 else ()
    try:
        yield
    finally:
        _thread.writable = ()


class Child:
    """A guarded process, with a TMPDIR of its own that is removed when it ends."""

    def __init__(
        self,
        command: Sequence[str | Path],
        env: Mapping[str, str],
        scratch: str = "",
        *,
        light: bool = False,
        **popen: Any,
    ) -> None:
        self.scratch = scratch or tempfile.mkdtemp(prefix="bugbook-")
        writable = getattr(_thread, "writable", ())
        guard = [*GUARD, self.scratch, *writable, "--"]
        guard = ["/bin/sh", "-c", LIGHT_GUARD, self.scratch] if light and not writable else guard
        watched, held = os.pipe()
        self._lifeline = os.fdopen(held, "wb")
        with os.fdopen(watched):
            self.process: subprocess.Popen[bytes] = subprocess.Popen(
                [*guard, *command],
                env={**env, "TMPDIR": self.scratch},
                stdin=watched,
                start_new_session=True,
                **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **popen},
            )
        if pool := getattr(_thread, "pool", None):
            pool.adopt(self)

    def stop(self) -> int:
        """End the process and all its descendants, from any thread. Returns its exit code."""
        self._lifeline.close()
        return self.process.wait()


class Pool(ThreadPoolExecutor):
    """Threads that wait on children. Leaving the `with` block, as on Ctrl-C, ends them all."""

    def __init__(self, jobs: int | None = None) -> None:
        self.size = jobs or hardware.usual_jobs()
        super().__init__(self.size, initializer=setattr, initargs=(_thread, "pool", self))
        self.closing = False
        self._children: WeakSet[Child] = WeakSet()
        self._guard = threading.Lock()

    def adopt(self, child: Child) -> None:
        with self._guard:
            self._children.add(child)
            if self.closing:
                child.stop()
                raise KeyboardInterrupt

    def __exit__(self, *_: object) -> None:
        self.shutdown(wait=False, cancel_futures=True)
        with self._guard:
            self.closing = True
            for child in self._children:
                child.stop()
        self.shutdown()


def run(command: Sequence[str | Path], env: Mapping[str, str]) -> tuple[int, str, str]:
    """The exit code, standard output and standard error of `command`."""
    child = Child(command, env, light=True)
    try:
        out, err = child.process.communicate()
    finally:
        code = child.stop()
        shutil.rmtree(child.scratch, ignore_errors=True)  # The light guard leaves this to us.
    return code, out.decode(errors="replace"), err.decode(errors="replace")
