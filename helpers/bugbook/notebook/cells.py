"""A pinned cell's options: where it runs and what it expects.

They stand on the `%%on` line or, where that would be too long to read, in comments under it:

    %%on broken --probe
    #| fails: ValueError: a long message, which
    #|   goes on here
"""

import functools
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from bugbook.system.arguments import Parser
from bugbook.system.errors import BugbookError

if TYPE_CHECKING:
    from bugbook.kernel.failures import Failure

MAGIC = "%%on"
# Blank lines and comments may stand above it.
MAGIC_LINE = re.compile(rf"(?:[^\S\n]*(?:#.*)?\n)*[^\S\n]*{MAGIC}(?!\S)(.*)\n?")
OPTION_LINES = re.compile(r"(?:#\|.*\n?)*")


@dataclass(frozen=True)
class Cell:
    code: str
    names: Sequence[str]
    fails: Sequence[str]
    fails_on_cuda: Sequence[str]
    timeout: float
    setup: bool
    probe: bool
    fresh: bool
    quiet: bool
    take: Sequence[str]
    give: Sequence[str]
    alt: str
    exercise: str
    workaround: bool
    symptom: str

    @property
    def body(self) -> str:
        """The code without the options above it."""
        return OPTION_LINES.sub("", self.code, count=1)

    @property
    def in_place(self) -> str:
        """The body under blank lines, so that each line has its number in the notebook's cell."""
        return "\n" * (1 + self.code.count("\n") - self.body.count("\n")) + self.body

    def expected(self, device: str) -> Sequence[str]:
        return self.fails_on_cuda if device == "cuda" and self.fails_on_cuda else self.fails

    def expects(self, failure: "Failure", device: str) -> bool:
        from bugbook.kernel.sameness import is_expected  # Listing cases need not load it.

        return any(is_expected(failure, written) for written in self.expected(device))


@functools.cache
def _parser() -> Parser:
    parser = Parser(MAGIC, add_help=False, allow_abbrev=False)
    parser.add_argument("names", nargs="+", metavar="ENVIRONMENT")
    parser.add_argument("--timeout", type=float, default=600)
    for option in ("--fails", "--fails-on-cuda"):
        parser.add_argument(option, action="append", default=[])
    for option in ("--setup", "--probe", "--fresh", "--quiet", "--workaround"):
        parser.add_argument(option, action="store_true")
    for option in ("--take", "--give"):
        parser.add_argument(option, nargs="+", default=[])
    for option in ("--alt", "--exercise", "--symptom"):
        parser.add_argument(option, default="")
    return parser


def parse(line: str, code: str) -> Cell:
    try:
        given = _parser().parse_args([*shlex.split(line), *_comment_options(code)])
    except ValueError as error:
        raise BugbookError(f"{MAGIC}: {error}") from None
    given.setup = given.setup or given.workaround
    cell = Cell(code, **vars(given))
    if sum(map(bool, (cell.setup, cell.fails, cell.exercise))) > 1:
        raise BugbookError(f"{MAGIC}: a cell takes only one of --setup, --fails and --exercise")
    if not 0 < cell.timeout < float("inf"):
        raise BugbookError(f"{MAGIC}: --timeout must be a positive number of seconds")
    return cell


def read(source: str) -> Cell | None:
    """The cell that this source is, if it begins with the magic."""
    found = MAGIC_LINE.match(source)
    return parse(found[1], source[found.end() :]) if found else None


def for_ipython(lines: list[str]) -> list[str]:
    """IPython wants a cell magic on the first line, with a body. Code keeps its line numbers."""
    source = "".join(lines)
    if not (found := MAGIC_LINE.match(source)):
        return lines
    *above, magic = found[0].removesuffix("\n").split("\n")
    rest = source[found.end() :].removesuffix("\n") + "\n"
    comments = OPTION_LINES.findall(rest)[0]
    moved = f"{magic}\n{comments}" + "\n" * len(above) + rest[len(comments) :]
    return moved.splitlines(keepends=True)


def options() -> list[str]:
    return re.findall(r"--[\w-]+", _parser().format_usage())


def is_pinned(source: str) -> bool:
    return bool(MAGIC_LINE.match(source))


def _comment_options(code: str) -> list[str]:
    """The `#| name: value` lines that open a cell, as `--name=value`."""
    words: list[str] = []
    for line in OPTION_LINES.findall(code)[0].splitlines():
        if line.startswith("#|  ") and words:
            words[-1] += " " + line[2:].strip()
        elif named := re.fullmatch(r"#\| ?([a-z-]+): *(.*)", line):
            words.append(f"--{named[1]}={named[2].strip()}")
        elif line.startswith("#|  "):
            raise BugbookError(
                f"{MAGIC}: {line!r} continues an option that is gone. Remove it too."
            )
        else:
            raise BugbookError(f"{MAGIC}: write {line!r} as `#| option: value`")
    return words
