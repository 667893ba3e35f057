"""Recognise tokens and passwords: mask them in what is shown or stored, and find them in source.

Masking errs towards hiding, since a masked word costs little. Finding a secret in source leads to a
refusal, so that counts only what cannot be an ordinary word or a placeholder.
"""

import functools
import html
import json
import os
import re
from collections.abc import Iterator
from urllib.parse import quote, unquote

MASK = "***"
SHORTEST = 6  # Masking a value such as "1" or "false" would garble the output and protect nothing.
SECRET_NAME = re.compile(
    r"(TOKEN|PASSWORD|PASSWD|PASSPHRASE|SECRET|CREDENTIAL|_PASS|_PWD"
    r"|(_|API|ACCESS|PRIVATE|SECRET)KEY)S?\d*(_|$)"
)
ORDINARY = re.compile(r"[A-Z]?[a-z_. -]{0,19}|[A-Z_. -]{1,20}|[\d.]{1,11}")
SEPARATORS = re.compile(r"\\n|[\s,;\"']+")
KNOWN_TOKEN = r"(?:\b|(?<=\\n))(?:hf_|gh[pousr]_|github_pat_)\w{30,}"
# A password, or a name so long that it is a token. `git@` and the like are neither.
URL_LOGIN = r"(?<=//)(?:[^/\s\":]*:[^/\s\"]+|[\w.%-]{16,})(?=@)"
URL_PARAMETER = (
    r"[?&](?i:[\w-]*(?:token|signature|secret|password|(?:api|access)[_-]?key)|key|sig)="
)
SHAPES = rf"{KNOWN_TOKEN}|{URL_LOGIN}|(?P<kept>{URL_PARAMETER})[^&\s'\"{{][^&\s'\"]*"
# The end of a text, where more of it could complete one of those shapes.
SHAPE_BEGUN = re.compile(
    r"(?:\b(?:hf?|gh?|gh[pousr]|gi|git|gith|githu|github|github_p?a?t?)"
    r"|(?:hf_|gh[pousr]_|github_pat_)\w*"
    r"|(?:^|(?<=:))/|//[^/\s]*|[?&][\w-]*(?:=[^&\s]*)?)\Z"
)
LONGEST_SHAPE = 4000
IN_SOURCE = {
    "a Hugging Face or GitHub token": rf"({KNOWN_TOKEN})",
    "a private key": r"PRIVATE KEY-----(?:\\n|[\s'\"])+([\w+/]{40,})",
    "a password in a URL": r"://[\w.%-]*:((?:[\w.~!+=@-]|%[0-9A-Fa-f]{2})+)@",
    "a token in a URL": rf"{URL_PARAMETER}((?=[\w%.~-]*\d)[\w%.~-]{{16,}})",
}


def redact(text: str) -> str:
    """`text` with its tokens and passwords masked."""
    for form in _forms():
        text = text.replace(form, MASK)
    return re.sub(SHAPES, rf"\g<kept>{MASK}", text)


def forms_in(settings: str) -> list[str]:
    """The secrets in the text of a .env file, in every form in which they may be printed."""
    assigned = re.findall(r"(?m)^\s*(?:export +)?(\w+) *= *(['\"]?)(.*?)\2(?: +#.*)?\s*$", settings)
    found = (secret for name, _, value in assigned for secret in _secrets_of(name, value))
    return _written_forms(tuple(secret for secret in found if len(secret) >= SHORTEST))


def found_in(source: str) -> str:
    """Words for a real secret that `source` holds, which do not give it away. Empty if none."""
    for value, name in _values().items():
        if value in source and not ORDINARY.fullmatch(value):
            return f"the secret in the variable {name}"
    for words, pattern in IN_SOURCE.items():
        if not all(map(ORDINARY.fullmatch, re.findall(pattern, source))):
            return words
    return ""


def safe_length(text: str) -> int:
    """How much of `text` can be masked now, since nothing that follows could change the result."""
    begun = SHAPE_BEGUN.search(text, max(0, len(text) - LONGEST_SHAPE))
    cut = begun.start() if begun else len(text)
    spans = [found.span() for found in re.finditer(SHAPES, text)]
    spans = [(start - 2 * text.endswith("//", 0, start), end) for start, end in spans]
    for form in _forms():
        start = -1
        while (start := text.find(form[0], max(start + 1, len(text) - len(form) + 1))) >= 0:
            if form.startswith(text[start:]):
                cut = min(cut, start)
        spans += [found.span() for found in re.finditer(re.escape(form), text)]
    # The start of one secret can lie inside another, which must then wait too.
    for start, end in sorted(spans, reverse=True):
        if start < cut < end:
            cut = start
    return cut


def _values() -> dict[str, str]:
    """Each secret in the environment, with the name of the variable that has it."""
    return _values_in(tuple(os.environ.items()))


@functools.lru_cache(maxsize=1)
def _values_in(variables: tuple[tuple[str, str], ...]) -> dict[str, str]:
    return {
        secret: name
        for name, value in variables
        for secret in _secrets_of(name, value.strip())
        if len(secret) >= SHORTEST
    }


def _secrets_of(name: str, value: str) -> Iterator[str]:
    for login in re.findall(URL_LOGIN, value):
        password = login.rpartition(":")[2]
        yield from (password, unquote(password))
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).upper()
    is_file = os.path.isabs(value) and os.path.exists(value)  # Only says where a secret is kept.
    is_count = "TOKENS" in words and value.isdigit()
    if SECRET_NAME.search(words) and not is_file and not is_count:
        yield value
        # The lines of a key and the items of a list get printed apart, indented or quoted.
        for piece in SEPARATORS.split(value):
            if not ORDINARY.fullmatch(piece) and "://" not in piece:
                yield piece


def _forms() -> list[str]:
    return _written_forms(tuple(_values()))


@functools.lru_cache(maxsize=1)
def _written_forms(values: tuple[str, ...]) -> list[str]:
    """Each value as it is, and as Python, JSON, HTML and URLs escape it. Longest first."""
    forms = set(values)
    for value in values:
        in_url = quote(value, safe="", errors="surrogateescape")
        forms |= {repr(value)[1:-1], json.dumps(value)[1:-1], html.escape(value), in_url}
    return sorted(forms, key=lambda form: (-len(form), form))
