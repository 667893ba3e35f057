"""Collect the data files and modules beside a notebook that its cells name."""

import glob
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from bugbook.publish import mentions
from bugbook.system import secrets
from bugbook.system.errors import BugbookError
from bugbook.system.text import one_line, size

LIMIT = 10_000_000  # Bytes in all.
RECORDS = ("locks", "sweeps")  # An export carries those that the case uses.


def find(notebook: Path, sources: Sequence[str]) -> dict[str, bytes]:
    """The files that `sources` name, and that those modules name, by path from the notebook.

    Prints what stays behind although the code may need it.
    """
    folder, total = notebook.parent, 0
    found: dict[str, bytes] = {}
    left: dict[str, str] = {}  # The reason for each.
    whole = {notebook.name}
    while sources:
        names, sources = _named(mentions.read(sources), folder, left), []
        whole.update(names)
        for name in (file for each in names for file in _files_in(each, notebook, left)):
            if name in found or name == notebook.name:
                continue
            if (total := total + (folder / name).stat().st_size) > LIMIT:
                raise BugbookError(
                    f"{name} takes the files that {notebook.stem} names past the {size(LIMIT)} "
                    "that an export carries. Shrink it, or have a cell download it"
                )
            found[name] = (folder / name).read_bytes()
            text = found[name].decode("utf-8-sig", errors="replace")
            if secret := secrets.found_in(text):
                raise BugbookError(f"{name}, which {notebook.stem} names, holds {secret}")
            if name.endswith(".py"):
                sources.append(text)
    for name, reason in left.items():
        if _is_hidden(Path(name)) or not any(map(Path(name).is_relative_to, whole)):
            print(one_line(f"Left out of {notebook.stem}: {name}. {reason}", 1000), file=sys.stderr)
    return dict(sorted(found.items()))


def real_place(name: str, notebook: Path) -> Path:
    """Where `name` leads, through any links. Refused unless the folder shows that place."""
    folder = notebook.parent.resolve()
    real = Path(os.path.realpath(folder / name))
    if not real.is_relative_to(folder):
        problem = "is outside its folder"
    elif _is_hidden(real.relative_to(folder)):
        problem = "is a link to a hidden file or folder"
    elif any(real == (folder / above).resolve() for above in Path(name).parents):
        problem = "is a link to a folder that contains it"
    else:
        return real
    raise BugbookError(
        f"{notebook.stem} names {name}, which {problem} and cannot be carried. "
        "If others may have it, put a copy beside the notebook"
    )


def _named(words: mentions.Mentions, folder: Path, left: dict[str, str]) -> list[str]:
    """The files and folders to carry. The others that the words stand for are added to `left`."""
    names = []
    for word in map(os.path.normpath, words.others):
        if _is_relative(word) and os.path.exists(folder / word):
            left[word] = f'The code does not use it as a path. If it is one, write Path("{word}").'
    for word in map(os.path.normpath, words.paths):
        place = os.path.expanduser(word) if word.isprintable() else ""
        if os.path.isabs(place) and os.path.isfile(place) and os.path.getsize(place):
            left[word] = "Its path is absolute."
        elif set(word.split("/")) == {".."}:
            left[word] = "It is outside the notebook's folder."
        elif _is_relative(word) and os.path.exists(folder / word):
            names.append(word)
        elif _is_relative(word):
            pattern = re.sub(r"\{.*?\}", "*", word)
            if not re.match(r"(\.\./)*[*?[]", pattern):
                names += sorted(glob.glob(pattern, root_dir=folder, recursive=True))
            elif re.search(r"\.\w+$", word) and glob.glob(pattern, root_dir=folder):
                left[word] = "A pattern that begins with a wildcard could match any file."
    for module in filter(str.isidentifier, words.modules):
        # A clone of a library is not what `import` finds, unless it has modules at its top.
        if module != "bugbook" and any((folder / module).glob("*.py")):
            names.append(module)
        names.append(f"{module}.py")
    return names


def _files_in(name: str, notebook: Path, left: dict[str, str]) -> Iterator[str]:
    path = notebook.parent / name
    if not path.exists() or path.name == "__pycache__" or Path(name).parts[0] in RECORDS:
        return
    if _is_hidden(Path(name)):
        left[name] = "Hidden files often hold settings and keys."
    elif real_place(name, notebook).is_dir():
        for child in sorted(os.listdir(path)):
            yield from _files_in(f"{name}/{child}", notebook, left)
    elif path.is_file():
        yield name


def _is_relative(word: str) -> bool:
    """Whether it can name something from the folder. Dots and slashes alone would name it all."""
    return not os.path.isabs(word) and bool(word.strip("./")) and word.isprintable()


def _is_hidden(name: Path) -> bool:
    return any(part.startswith(".") and part != ".." for part in name.parts)
