"""Note what a trial imports and reads, and refuse the writes that it may not make.

A trial's environment imports a copy of this file in every process. The operating system denies the
same writes where it can, but it does not say which path it was. Each note is written at once, since
the trial may crash.
"""

from __future__ import annotations

import errno
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PACKAGES = os.path.join(os.path.dirname(__file__), "")
NEVER_CHANGES = (os.path.join(sys.prefix, ""), os.path.join(os.path.dirname(os.__file__), ""))
BYTECODE = os.path.join(sys.prefix, "..", "..", "bytecode", "")  # As bytecode.py spells it.
FOR_WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC
# For each of Python's audit events, the arguments that name an entry of a folder that is to change,
# each with the argument that has the descriptor of the folder from which it is named.
CHANGES_ENTRY = {
    "os.remove": [(0, 1)],
    "os.rmdir": [(0, 1)],
    "os.mkdir": [(0, 2)],
    "os.rename": [(0, 2), (1, 3)],
    "os.link": [(1, 3)],
    "os.symlink": [(1, 2)],
}
CHANGES_FILE = {"os.truncate", "os.chmod", "os.chown", "os.utime", "shutil.rmtree"}
EVENTS = {"open", "sqlite3.connect", *CHANGES_ENTRY, *CHANGES_FILE}


class Notes:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.seen: set[tuple[str, str]] = set()
        # Not looked up later, since a test may replace them with mocks.
        self.open, self.write, self.close = os.open, os.write, os.close

    def add(self, kind: str, text: str) -> None:
        if (kind, text) not in self.seen:
            self.seen.add((kind, text))
            # Opened each time, since a child process may close every descriptor.
            file = self.open(f"{self.folder}/witness", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
            self.write(file, f"{kind}:{text}\0".encode(errors="surrogateescape"))
            self.close(file)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        """As the last finder, this is asked only for what no other has found."""
        if not path:
            self.add("not found", name)


def note_warnings(notes: Notes) -> None:
    """Note every warning with the user's line that led to it, whatever filters the test sets."""
    import json
    import warnings

    own = (os.path.dirname(notes.folder) + "/", "<cell ")
    show = vars(warnings)["_showwarnmsg"]

    def note(warning: Any) -> None:
        frame: Any = sys._getframe(1)
        while frame and not frame.f_code.co_filename.startswith(own):
            frame = frame.f_back
        if frame:
            said = [warning.category.__name__, str(warning.message)[:2000], warning.filename]
            notes.add("warning", json.dumps([*said, frame.f_code.co_filename, frame.f_lineno]))
        show(warning)

    def ignore(*_: object, **__: object) -> None: ...

    warnings.simplefilter("always")
    vars(warnings).update(_showwarnmsg=note, simplefilter=ignore, filterwarnings=ignore)


def watch_files(notes: Notes) -> None:
    with open(f"{notes.folder}/writable", "rb") as file:
        sealed, *places = os.fsdecode(file.read()).split("\0")
    places.append(os.path.realpath(os.environ.get("TMPDIR") or notes.folder))
    writable = tuple(os.path.join(place, "") for place in places)
    note, access, realpath = notes.add, os.access, os.path.realpath

    def is_allowed(real: str) -> bool:
        if f"{real}/".startswith(writable):
            return True
        # What plain Python could not write either is left to fail in its own way.
        while real and not access(real, os.F_OK):
            real = real.rpartition("/")[0]
        return not access(real or "/", os.W_OK)

    def may_write(path: str, real: str, kind: str = "denied") -> bool:
        if not is_allowed(real):
            note(kind, os.path.abspath(path))
        return is_allowed(real)

    def refused(event: str, arguments: Any) -> str:
        """The path that may not be written, if there is one."""
        path = os.fsdecode(arguments[0])
        if path.startswith(BYTECODE):
            pass
        elif event == "open" and not arguments[2] & FOR_WRITING:
            if path.startswith(PACKAGES):
                note("imported", path[len(PACKAGES) :].partition("/")[0].partition(".")[0])
            elif not path.startswith(NEVER_CHANGES):
                note("read", realpath(path))
        elif event in CHANGES_ENTRY:
            for index, descriptor in CHANGES_ENTRY[event]:
                path = os.fsdecode(arguments[index]).rstrip("/")
                # To make a folder that is there, or remove a file that is not, changes nothing.
                is_idle = index == 0 and os.path.lexists(path) == (event == "os.mkdir")
                is_known = path.startswith("/") or arguments[descriptor] == -1
                real = os.path.join(realpath(os.path.dirname(path)), os.path.basename(path))
                if is_known and not is_idle and not may_write(path, real):
                    return path
        elif event == "sqlite3.connect":
            file, _, options = path[5:].partition("?") if path[:5] == "file:" else (path, "", "")
            note("read", realpath(file))
            # It may only read. That is safe to try where the system would deny a write.
            may_try = sealed or "mode=ro" in options
            if not may_write(file, realpath(file), "database" if may_try else "denied"):
                return "" if may_try else file
        elif not path.startswith(("/dev/std", "/dev/fd/", "/proc/")):  # These lead to pipes.
            return "" if may_write(path, realpath(path)) else path
        return ""

    def hear(event: str, arguments: Any) -> None:
        if event in EVENTS:
            try:
                path = refused(event, arguments)
            except Exception:  # Such as for a descriptor in the place of a path, or a mock.
                return
            if path:
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)

    sys.addaudithook(hear)


def start(notes: Notes) -> None:
    sys.meta_path.append(notes)
    if os.path.exists(f"{notes.folder}/note-warnings"):
        note_warnings(notes)
    if hasattr(sys, "addaudithook"):  # From Python 3.8 on.
        watch_files(notes)


if os.path.isdir(os.environ.get("BUGBOOK_NOTES", "")):
    start(Notes(os.environ["BUGBOOK_NOTES"]))
