"""Small pieces of Markdown for the pages that we generate."""

import re

from bugbook.cases.catalog import Case
from bugbook.system.text import code_span, escaped, fenced, one_line


def prose(text: str) -> str:
    """A title or a fact on one line. Its `code` stays code, and nothing else is markup."""
    text = re.sub(r"\[([^\[\]]+)\]\((?:https?://|#)[^()\s]+\)", r"\1", one_line(text, 1000))
    pieces = []
    for number, piece in enumerate(re.split(r"`([^`]+)`", text)):
        if number % 2:
            pieces.append(code_span(piece))
        else:  # `escaped` trims, and the spaces around code must stay.
            pieces.append(" ".join(map(escaped, piece.split(" "))))
    return "".join(pieces)


def heading(case: Case) -> str:
    """What a victim of the case's bug would search for."""
    return code_span(case.error) if case.has_message else prose(case.heading)


def raw(markup: str) -> str:
    """HTML of our own, which Sphinx passes through."""
    return fenced(markup, "{raw} html")
