"""Note which of a package's files are loaded or opened, and which lines of their functions run.

`bugbook explain` puts a copy of this file in site-packages for one trial, and a .pth file starts
it in every process. Each note is written at once, since the process may crash or be killed.
"""

from __future__ import annotations

import os
import sys
import threading
from types import FrameType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PACKAGES = os.path.join(os.path.dirname(__file__), "")
IS_A_FUNCTION = 1  # inspect.CO_OPTIMIZED
MOST_STEPS = 5000  # A function is watched for so many lines, and then runs at full speed.


def start(tops: tuple[str, ...]) -> None:
    """`tops` are the package's folders and modules. A note is `file, line, depth`."""
    watched = tuple(PACKAGES + top for top in tops)
    path = os.path.join(os.environ.get("BUGBOOK_NOTES", ""), "trace")
    if not os.path.isabs(path):  # A child process that was given no variables.
        return
    seen: set[tuple[str, int]] = set()
    steps: dict[tuple[str, int], int] = {}
    notes, write = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), os.write

    def note(file: str, line: int, frame: FrameType | None = None) -> None:
        if (file, line) not in seen:
            seen.add((file, line))
            text = f"{file[len(PACKAGES) :]}\t{line}\t{depth(frame, watched)}\n"
            write(notes, text.encode(errors="replace"))

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(arguments[0], (str, bytes, os.PathLike)):
            file = os.path.normpath(os.fsdecode(arguments[0]))
            if file.startswith(PACKAGES) and not file.endswith((".py", ".pyc")):
                note(file, 0)

    def on_call(frame: FrameType, event: str, argument: object) -> Any:
        code = frame.f_code
        if not code.co_filename.startswith(watched):
            return None
        if not code.co_flags & IS_A_FUNCTION:
            note(code.co_filename, 0)
            return None
        return (
            on_line if steps.get((code.co_filename, code.co_firstlineno), 0) < MOST_STEPS else None
        )

    def on_line(frame: FrameType, event: str, argument: object) -> Any:
        function = frame.f_code.co_filename, frame.f_code.co_firstlineno
        steps[function] = steps.get(function, 0) + 1
        frame.f_trace_lines = steps[function] < MOST_STEPS
        note(function[0], frame.f_lineno or 0, frame)
        return on_line

    if hasattr(sys, "addaudithook"):  # Since Python 3.8.
        sys.addaudithook(on_event)
    threading.settrace(on_call)
    sys.settrace(on_call)


def depth(frame: FrameType | None, watched: tuple[str, ...]) -> int:
    """How many of the package's functions are under way. It is 0 during an import."""
    count = 0
    while frame:
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            return 0
        count += frame.f_code.co_filename.startswith(watched)
        frame = frame.f_back
    return count
