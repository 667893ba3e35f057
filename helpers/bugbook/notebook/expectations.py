"""Hold a pinned cell to its expectation, and tell the reader how it went."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile

from bugbook.kernel.client import Reply
from bugbook.kernel.failures import Failure
from bugbook.notebook.cells import Cell
from bugbook.system.errors import CellFailed, NotReproduced
from bugbook.system.text import printable

# Colour codes in plain output: every notebook viewer draws them, and nbval compares the text.
# The banner sets both its colours and the error neither, so both suit a light or a dark theme.
BANNER, ERROR, PLAIN = "\x1b[1;38;5;231;48;5;124m", "\x1b[1m", "\x1b[0m"
CAUSES_SHOWN = 3
FIXED = (
    "If you changed the code or the library to make it work, you have fixed the bug.\n"
    "To continue, remove the `--fails` option or the `#| fails:` lines at the top of the cell."
)


@dataclass(frozen=True)
class CellResult:
    """What a cell did in one environment. It is judged raw, and its words are masked."""

    name: str  # The environment's variable.
    label: str
    device: str
    cell: Cell
    reply: Reply
    hint: str
    mask: Callable[[str], str]

    @property
    def expected(self) -> str:
        return self.mask(" or ".join(self.cell.expected(self.device)))

    @property
    def went_wrong(self) -> bool:
        if self.cell.exercise:
            return False
        failure = self.reply.failure
        return not self.cell.expects(failure, self.device) if failure else bool(self.expected)

    @property
    def abandoned(self) -> bool:
        """Whether the reader stopped the cell at a prompt, or quit the debugger."""
        failure = self.reply.failure
        stopped = failure is not None and failure.name in ("KeyboardInterrupt", "BdbQuit")
        return stopped and (self.went_wrong or bool(self.cell.exercise))

    def remark(self) -> str:
        """What to show under a cell that did not go wrong."""
        failure = self.reply.failure
        if self.cell.exercise:
            return self._mark(failure) if failure else "✓ Correct."
        if not failure:
            return ""
        error_line = re.compile(rf"^{re.escape(failure.name)}\b.*", re.M)
        report = error_line.sub(lambda line: ERROR + line[0] + PLAIN, self.traceback())
        return f"{BANNER}Fails on {self.label}, as expected:{PLAIN}\n{report}"

    def in_short(self) -> str:
        failure = self.reply.failure
        if not failure:
            missed = f"; expected {self.expected}" if self.expected else ""
            return f"the cell succeeded on {self.label}{missed}"
        agreed = "" if self.went_wrong else ", as expected"
        return f"{failure.masked(self.mask).summary()} (on {self.label}{agreed})"

    def in_full(self) -> str:
        parts = [self.in_short()]
        if self.went_wrong and self.reply.failure:
            expected = self.expected and f"The cell expected {self.expected}"
            refused = self.reply.failure.name == "PinnedEnvironment"  # The hint says it all.
            parts += ["" if refused else self.traceback(), expected, self.mask(self.hint)]
        return "\n\n".join(filter(None, parts))

    def traceback(self) -> str:
        return self._report(self.reply.failure) if self.reply.failure else ""

    def _mark(self, failure: Failure) -> str:
        if failure.name == "NotImplementedError" and failure.frames[-1].own:
            return "Not solved yet. Replace the `raise` with your answer and run the cell."
        if failure.name == "AssertionError" and failure.message:
            return f"✗ Not yet: {printable(self.mask(failure.message))}"
        # The checker's own lines could give the answer away.
        frames = tuple(dropwhile(lambda frame: frame.path != "<cell>", failure.frames))
        report = self._report(replace(failure, frames=frames))
        return f"✗ Not yet:\n{report}\n{self.mask(self.hint)}".rstrip()

    def _report(self, failure: Failure) -> str:
        """The traceback. Its causes come first, as in Python's, each with where it was raised."""
        causes = list(self.reply.causes)
        del causes[CAUSES_SHOWN - 1 : -1]
        parts = [replace(cause, frames=cause.frames[-1:]) for cause in reversed(causes)]
        reports = [each.masked(self.mask).report() for each in (*parts, failure)]
        notes = self.mask(self.reply.notes)[:2000]
        return printable("\n\nThat led to:\n".join(reports) + f"\n{notes}").rstrip()


def require(results: Sequence[CellResult]) -> None:
    """If the cell went wrong anywhere, raise an error that gives every environment's result."""
    wrong = [result for result in results if result.went_wrong]
    if not wrong:
        return
    failed = [result for result in wrong if result.reply.failure]
    fixed = [result for result in wrong if not result.reply.failure]
    others = [result for result in results if not result.went_wrong]
    parts = [result.in_full() for result in (*failed, *fixed, *others)]
    text = printable("\n\n".join([*parts, FIXED] if fixed else parts))
    raise CellFailed(text) if failed else NotReproduced(text)
