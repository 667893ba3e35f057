"""Show the report of any search: in a terminal, as a value in Python, and in a notebook."""

import html
from collections.abc import Sequence
from typing import NamedTuple

from bugbook.notebook import records
from bugbook.system.secrets import redact
from bugbook.system.text import code_span, escaped, fenced, one_line, printable, table

# Translucent, behind the theme's own colour of text, so that they suit light and dark themes.
DIFF_STYLES = {
    "+++ ": "font-weight:bold",
    "--- ": "font-weight:bold",
    "+": "background:rgba(46,160,67,.25)",
    "-": "background:rgba(248,81,73,.25)",
    "@@": "background:rgba(56,139,253,.15)",
}
INTERRUPTED = "The search was interrupted, so nothing is confirmed. Repeat it to resume."

_shown_in_this_cell: list[int] = []


class Code(NamedTuple):
    title: str
    text: str
    language: str = "text"
    folded: str = ""  # If given, `text` only describes this, which a notebook can unfold.


class Table(NamedTuple):
    title: str
    rows: Sequence[Sequence[str]]
    headings: Sequence[str] = ()


Block = list[str] | Code | Table  # The first is sentences.


class Report:
    def parts(self) -> list[Block]:
        """Those that are empty are left out."""
        raise NotImplementedError

    def text(self) -> str:
        blocks = []
        for part in self.parts():
            if isinstance(part, list):
                title, body = "", "\n".join(one_line(redact(s), 2000) for s in part)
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
        return self.text()

    def show(self) -> None:
        """In a notebook."""
        forms = {"text/plain": self.text(), "text/markdown": self._repr_markdown_()}
        if as_page := getattr(self, "_repr_html_", None):
            forms["text/html"] = as_page()
        records.shell().display_pub.publish(forms)

    def show_once(self) -> None:
        """Now, and not again if it is also the value of this cell."""
        events = records.shell().events

        def after_cell(_: object) -> None:
            _shown_in_this_cell.remove(id(self))
            events.unregister("post_run_cell", after_cell)

        self.show()
        _shown_in_this_cell.append(id(self))
        events.register("post_run_cell", after_cell)

    def _ipython_display_(self) -> None:
        if id(self) not in _shown_in_this_cell:
            self.show()

    def _repr_markdown_(self) -> str:
        blocks = []
        for part in self.parts():
            if isinstance(part, list):
                blocks += [escaped(redact(sentence)) for sentence in part]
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


def as_html(parts: Sequence[Block]) -> str:
    """For a report with a diff, which Markdown does not colour in every kind of notebook."""
    blocks = []
    for part in parts:
        if isinstance(part, list):
            blocks += [_tag("p", redact(sentence)) for sentence in part]
        elif isinstance(part, Code) and part.folded:
            blocks.append(f"<details>{_tag('summary', part.text)}{_diff(part.folded)}</details>")
        elif isinstance(part, Code):
            blocks += [_tag("p", part.title), _diff(part.text)] if part.text else []
        elif part.rows:
            rows = (
                "".join(_tag("td", redact(cell), "text-align:left") for cell in row)
                for row in filter(None, [part.headings, *part.rows])
            )
            blocks += [_tag("p", part.title), f"<table><tr>{'</tr><tr>'.join(rows)}</tr></table>"]
    # These classes keep MathJax from taking the text between two dollar signs for a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(blocks)}</div>'


def _diff(text: str) -> str:
    lines = []
    for line in printable(text).rstrip("\n").split("\n"):
        style = next((style for start, style in DIFF_STYLES.items() if line.startswith(start)), "")
        lines.append(_tag("span", line or " ", f"display:block;{style}"))
    return f'<pre style="white-space:pre-wrap;line-height:1.35">{"".join(lines)}</pre>'


def _tag(name: str, text: str, style: str = "") -> str:
    opening = f'{name} style="{style}"' if style else name
    return f"<{opening}>{html.escape(printable(text))}</{name}>"
