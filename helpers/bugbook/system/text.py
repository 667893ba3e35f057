"""Make text from libraries and users fit to be shown and stored."""

import re
from collections.abc import Callable, Iterable, Sequence

ESCAPE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Drop colour codes and spell out the characters that a terminal or XML would act on."""
    text = ESCAPE.sub("", text).replace("\r\n", "\n")
    return CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str, width: int = 300) -> str:
    text = " ".join(printable(text).split())
    return text if len(text) <= width else text[: width - 1] + "…"


def fenced(text: str, language: str = "text") -> str:
    """A Markdown code block that nothing in `text` can close."""
    fence = "``" + _ticks(text)
    return f"{fence}{language}\n{printable(text).rstrip()}\n{fence}"


def code_span(text: str) -> str:
    """Inline Markdown code that nothing in `text` can close."""
    return f"{_ticks(text)} {one_line(text)} {_ticks(text)}"


def escaped(text: str) -> str:
    """One line of Markdown prose in which nothing is markup."""
    return re.sub(r"([\\`*_\[\]<>&@#|~{}$])", r"\\\1", one_line(text, 1000))


def _ticks(text: str) -> str:
    return "`" * (max(map(len, re.findall("`+", printable(text))), default=0) + 1)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def listed(items: Iterable[str], most: int = 3, show: Callable[[str], str] = str) -> str:
    items = list(items)
    more = f" and {len(items) - most:,} more" if items[most:] else ""
    return ", ".join(map(show, items[:most])) + more


def size(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
