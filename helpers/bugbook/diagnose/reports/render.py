"""Show the report of any search: in a terminal, as a value in Python, and in a notebook."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from bugbook.diagnose import wording
from bugbook.system.secrets import redact
from bugbook.system.text import code_span, escaped, fenced, one_line, printable, table


class Code(NamedTuple):
    title: str
    text: str
    language: str = "text"


class Table(NamedTuple):
    title: str
    rows: Sequence[Sequence[str]]
    headings: Sequence[str] = ()


Block = list[str] | Code | Table  # The first is sentences of our own, which may name options.


class Report:
    def parts(self) -> list[Block]:
        """Those that are empty are left out."""
        raise NotImplementedError

    def text(self, reword: Callable[[str], str] = str) -> str:
        blocks = []
        for part in self.parts():
            if isinstance(part, list):
                title, body = "", "\n".join(one_line(reword(redact(s)), 2000) for s in part)
            elif isinstance(part, Code):
                title, body = part.title, printable(part.text).rstrip()
            else:
                rows = [[one_line(redact(cell), 200) for cell in row] for row in part.rows]
                title, body = (
                    part.title,
                    table([*filter(None, [part.headings]), *rows]) if rows else "",
                )
            blocks += [f"{title}\n{body}" if title else body] if body else []
        return "\n\n".join(blocks)

    def __repr__(self) -> str:
        return self.text(wording.for_python)

    def _repr_markdown_(self) -> str:
        blocks = []
        for part in self.parts():
            if isinstance(part, list):
                blocks += [escaped(wording.for_python(redact(sentence))) for sentence in part]
            elif isinstance(part, Code):
                blocks += (
                    [escaped(part.title), fenced(part.text, part.language)] if part.text else []
                )
            elif part.rows:
                width = len(part.rows[0])
                rows = [
                    [c and code_span(redact(c)).replace("|", "\\|") for c in r] for r in part.rows
                ]
                rows[:0] = [list(part.headings or [""] * width), ["---"] * width]
                blocks += [escaped(part.title), "\n".join(f"|{'|'.join(row)}|" for row in rows)]
        return "\n\n".join(filter(None, blocks))
