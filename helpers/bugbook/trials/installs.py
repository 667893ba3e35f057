"""The install commands in a notebook. They are not run: they become the test's requirements."""

import re
from collections.abc import Sequence
from pathlib import Path

from bugbook.envs.pip_options import parse, words_of
from bugbook.envs.requirements import Wanted
from bugbook.system.secrets import redact

SHELL_LINE = r"(?m)^([ \t]*)({})((?:.*\\\n)*.*)"
# One command of a shell line. It ends at an operator, a redirection or a comment outside quotes.
INSTALL = re.compile(
    r"(?:^|(?<=[;&|]))\s*(?:\S*python\S* -m |\{sys.executable\} -m |uv )?"
    r"((?:pip[\d.]*|conda|mamba)(?: +-\S+)* +(?:un)?install\b"
    r"""(?:'[^']*'|"[^"]*"|(?!\s(?:\d?>|#))[^;&|])*)"""
)
# Only Colab has this package, and its import would stop the other imports of the cell.
COLAB_IMPORT = re.compile(r"(?m)^(?:from|import) google\.colab\b[^(\\;\n]*$")
OUTPUT = re.compile(r"\s*(#.*|(\d|&)?>>?\s*&?\S+|\|\s*(tail|head|grep|tee)\b[^;&|]*)")


def taken_out(cell: str) -> tuple[str, list[str]]:
    """The cell without its install commands and its imports from Colab, and those lines."""
    commands = COLAB_IMPORT.findall(cell)
    cell = COLAB_IMPORT.sub("pass", cell)
    in_shell = bool(re.match(r"%%(bash|sh|shell)\b", cell))

    def without(line: re.Match[str]) -> str:
        text = line[3].replace("\\\n", " ")
        if not (found := INSTALL.findall(text)):
            return line[0]
        commands.extend(found)
        if not in_shell and not OUTPUT.sub("", INSTALL.sub("", text)).strip("&|; "):
            return f"{line[1]}pass"
        return line[1] + "!" * (not in_shell) + INSTALL.sub(" true ", text)

    # In a cell of one line, IPython takes `pip install` for a magic even without the %.
    marks = "[%!]?" if in_shell or "\n" not in cell.strip() else "[%!]"
    return re.sub(SHELL_LINE.format(marks), without, cell), commands


def wanted(commands: Sequence[str], folder: Path) -> Wanted:
    found = Wanted()
    for command in commands:
        tool, *words = words_of(command)
        if not tool.startswith("pip") or "install" not in words:
            found.notes.append(f"The notebook's `{redact(command.strip())}` is not run.")
            continue
        words.remove("install")
        one = Wanted()
        for option, value in parse(words):
            one.add(option, value, [folder])
        # A command's index is for its own packages. The others still come from the default one.
        one.indexes = one.indexes.as_extras()
        found.update(one)
    return found
