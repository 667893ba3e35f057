"""Share compiled bytecode among all pinned environments, keyed by the text of the source.

Each environment imports a copy of this file at start-up. A module is compiled once, whichever
environment or release it turns up in, and the environments themselves are never written to.

Two processes that import the same new modules would compile each of them twice. So the second to
reach a module compiles its neighbours meanwhile, which both are likely to import next.

A module that warns as it is compiled is never stored, so it warns as under plain Python.
"""

from __future__ import annotations

import _imp
import marshal
import os
import sys
import warnings
from _blake2 import blake2b  # hashlib would load OpenSSL into every process.
from importlib import machinery
from types import CodeType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterator

STORE = os.path.join(sys.prefix, "..", "..", "bytecode", "quiet-" + sys.implementation.cache_tag)
UNNAMED = "<bugbook bytecode>"
UNOFFERED: dict[str, Iterator[str]] = {}


class SourceFileLoader(machinery.SourceFileLoader):
    def source_to_code(self, data: Any, path: Any, *args: Any, **options: Any) -> Any:  # type: ignore[override]
        plain = isinstance(data, bytes) and options.get("_optimize", -1) == -1
        code = shared(data, path) if plain and not sys.flags.optimize else None
        if code is None:
            return super().source_to_code(data, path, *args, **options)
        _imp._fix_co_filename(code, path)  # type: ignore[attr-defined]
        return code


def shared(source: bytes, path: str) -> CodeType | None:
    stored = place_of(source)
    if not os.path.exists(stored) and not claim(stored):
        for neighbour in neighbours(os.path.dirname(path)):
            try:
                with open(neighbour, "rb") as file:
                    other = file.read()
            except OSError:
                continue
            if not os.path.exists(place_of(other)) and claim(place_of(other)):
                compile_and_store(other)
            if not os.path.exists(f"{stored}.claim"):
                break
    try:
        with open(stored, "rb") as file:
            code: CodeType = marshal.loads(file.read())
            return code
    except (OSError, EOFError, ValueError, TypeError):
        return compile_and_store(source)


def place_of(source: bytes) -> str:
    return os.path.join(STORE, blake2b(source, digest_size=16).hexdigest())


def claim(stored: str) -> bool:
    """False if another process is compiling it. Nobody waits, so a stale claim does no harm."""
    try:
        os.makedirs(STORE, exist_ok=True)
        os.close(os.open(f"{stored}.claim", os.O_CREAT | os.O_EXCL))
    except OSError as error:
        return not isinstance(error, FileExistsError)
    return True


def neighbours(folder: str) -> Iterator[str]:
    """The modules of an installed package's folder that have not been offered before."""
    if folder not in UNOFFERED:
        names = os.listdir(folder) if folder.startswith(sys.prefix) else []
        UNOFFERED[folder] = iter([f"{folder}/{name}" for name in names if name.endswith(".py")])
    return UNOFFERED[folder]


def compile_without_warning(source: bytes) -> CodeType | None:
    # catch_warnings would affect other threads, and repeat warnings that were shown already.
    # This rule applies to our own compilation alone.
    rule = ("error", None, Warning, UNNAMED, 0)
    rules: Any = warnings.filters
    rules.insert(0, rule)
    try:
        return compile(source, UNNAMED, "exec", dont_inherit=True)
    except Exception:  # Python's own loader will say it again, with the right file name.
        return None
    finally:
        rules.remove(rule)


def compile_and_store(source: bytes) -> CodeType | None:
    code, stored = compile_without_warning(source), place_of(source)
    try:
        if code:
            with open(f"{stored}.{os.getpid()}", "wb") as draft:
                draft.write(marshal.dumps(code))
            os.replace(draft.name, stored)
        os.unlink(f"{stored}.claim")
    except OSError:
        pass  # A full disk costs speed, not the import.
    return code


# In the place of Python's own hook for folders, which is the last, and which this mirrors.
sys.path_hooks.insert(
    len(sys.path_hooks) - 1,
    machinery.FileFinder.path_hook(
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (SourceFileLoader, machinery.SOURCE_SUFFIXES),
        (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
    ),
)
sys.path_importer_cache.clear()
sys.dont_write_bytecode = True
