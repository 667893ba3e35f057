"""How code failed."""

import re
import signal
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from bugbook.system.text import one_line

HANG = "Hang"
EXIT = "Exit"
NATIVE_TRACE = re.compile(r"(?im)^\W*((begin |c\+\+ |c )?(stack|back) ?(trace|dump)|frame #\d).*")


class Frame(NamedTuple):
    path: str  # Short: from the entry of sys.path that holds the file.
    number: int
    function: str
    line: str
    own: bool  # In the cell or script, as opposed to a library.
    file: str = ""  # Absolute. Empty for a cell, and where compiled code does not say.


@dataclass(frozen=True)
class Failure:
    """`name` is an exception's class, a signal such as SIGSEGV, Hang, or Exit for os._exit."""

    name: str
    message: str = ""
    frames: tuple[Frame, ...] = ()
    stderr: str = ""  # The last words of a process that died.
    bases: tuple[str, ...] = ()  # The names of the classes that the exception inherits from.

    def __str__(self) -> str:
        return f"{self.name}: {self.message}" if self.message else self.name

    @property
    def own_line(self) -> tuple[int, str]:
        return next(((f.number, f.line) for f in reversed(self.frames) if f.own), (0, ""))

    @property
    def gist(self) -> str:
        """The message without a native stack trace."""
        return NATIVE_TRACE.split(self.message, maxsplit=1)[0].strip()

    def masked(self, mask: Callable[[str], str]) -> "Failure":
        """A copy to show or store. Mask before shortening, which could cut a secret in two."""
        frames = tuple(
            f._replace(path=mask(f.path), line=mask(f.line), file=mask(f.file)) for f in self.frames
        )
        return replace(self, message=mask(self.message), frames=frames, stderr=mask(self.stderr))

    def summary(self) -> str:
        return one_line(f"{self.name}: {self.gist or self.own_line[1]}".rstrip(": "))

    def report(self) -> str:
        """A traceback cut down to our own first and last frames and the library's last three."""
        own = [i for i, frame in enumerate(self.frames) if frame.own] or [0]
        lines: list[str] = []
        for i, frame in list(enumerate(self.frames))[own[0] :]:
            if i in (own[0], own[-1]) or i >= max(own[-1], len(self.frames) - 3):
                lines.append(_shown(frame))
            elif lines[-1] != "  ⋮":
                lines.append("  ⋮")
        message = self.gist.partition("\n\n\n")[0].splitlines()
        message = [line[:400] for line in message[:12]] + ["⋮"] * (len(message) > 12)
        return "\n".join([*lines, f"{self.name}: {chr(10).join(message)}".rstrip(": ")])


def death(code: int, stderr: str) -> Failure:
    """The failure of a process that ended with this exit code."""
    if code >= 0:
        return Failure(EXIT, f"the process exited with status {code}", stderr=stderr)
    name = next((s.name for s in signal.Signals if s == -code), f"SIG{-code}")
    hint = ", most often for lack of memory" if name == "SIGKILL" else ""
    return Failure(name, f"{signal.strsignal(-code)}{hint}", stderr=stderr)


def _shown(frame: Frame) -> str:
    where = frame.path.strip("<>") if frame.own else frame.path
    function = "" if frame.function == "<module>" else f", in {frame.function}"
    return f"  {where}, line {frame.number}{function}\n    {frame.line[:200]}".rstrip()
