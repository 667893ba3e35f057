"""Where in the user's own code a failure happened."""

import ast
import re
from contextlib import suppress
from pathlib import Path

from bugbook.kernel.failures import Failure, Frame
from bugbook.trials.reproducers import Reproducer


def own_frame(failure: Failure | None) -> Frame | None:
    """The innermost one."""
    return (
        next((frame for frame in reversed(failure.frames) if frame.own), None) if failure else None
    )


def file_of(frame: Frame) -> str:
    """Its absolute path, or the name of its cell as in `<cell 3>`."""
    return frame.file or frame.path


def is_same_line(one: Failure | None, other: Failure | None) -> bool:
    """An import does not count, since it can fail for the fault of any package that it loads."""
    first, second = own_frame(one), own_frame(other)
    if first and first.line.startswith(("import ", "from ")):
        return False
    return bool(first and second and (file_of(first), first.line) == (file_of(second), second.line))


def is_past(test: Reproducer, known: Failure, other: Failure) -> bool:
    """Whether `other` was raised after the statement that raises `known` had run to its end."""
    mine, theirs = ([frame for frame in each.frames if frame.own] for each in (known, other))
    for first, second in zip(mine, theirs, strict=False):
        if (file_of(first), first.function) != (file_of(second), second.function):
            return False
        if first.number != second.number:
            return second.number > _last_line(test, first)
    return False


def _last_line(test: Reproducer, frame: Frame) -> float:
    """Of the frame's statement, or of a `try` around it, whose handlers run when it has failed."""
    cells = {f"<{step.request.name}>": step.request.code for step in test.steps}
    with suppress(OSError, SyntaxError, ValueError):
        source = cells.get(frame.path) or Path(frame.file).read_text("utf-8-sig")
        tree = ast.parse(re.sub(r"(?m)^(\s*)[%!].*", r"\1pass", source))
        around = [
            node
            for node in ast.walk(tree)  # It gives the outer ones first.
            if isinstance(node, ast.stmt) and node.lineno <= frame.number <= (node.end_lineno or 0)
        ]
        tries = [node for node in around if isinstance(node, ast.Try)]
        return max(node.end_lineno or 0 for node in [*tries, *around[-1:]])
    return float("inf")
