"""Write into a folder that the user named, without replacing anything of theirs.

    folder = OutputFolder(out, "export")
    folder.check("a.ipynb", "kernel-metadata.json")  # Refuses before anything is written.
    folder.write("a.ipynb", text)

Each command keeps a hidden record there, with the name and digest of every file that it wrote. A
file that has been edited since holds the user's work, and is no longer the command's to replace.
"""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path

from bugbook.system import cache
from bugbook.system.errors import BugbookError


class OutputFolder:
    def __init__(self, path: Path, command: str) -> None:
        self.path, self._command = path, command
        self._record = path / f".bugbook-{command}.jsonl"
        self._recorded = self._read_record()

    def check(self, *names: str) -> None:
        """Refuse unless each of these files, named from the folder, is absent or ours."""
        for name in names:
            file = self.path / name
            if not os.path.lexists(file) or self._is_recorded(name):
                continue
            self._recorded = self._read_record()  # A second command may be at work here.
            if name not in self._recorded:
                self._refuse(file, f"was not written by `bugbook {self._command}`")
            if not self._is_recorded(name):
                self._refuse(file, f"has been edited since `bugbook {self._command}` wrote it")

    def write(self, name: str, content: str | bytes) -> Path:
        """Write one file in one step, or refuse as `check` does."""
        self.check(name)
        data = cache.as_bytes(content)
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        digest = _digest(data)
        # Recorded first and only ever appended, so that neither a kill nor a second command can
        # leave a file of ours unrecorded.
        digests = self._recorded.setdefault(name, set())
        if digest not in digests:
            with self._record.open("a", encoding="utf-8") as record:
                record.write("\n" + json.dumps([name, digest]))
            digests.add(digest)
        cache.write(file, data)
        return file

    def replace_with(self, source: Path) -> None:
        """Write the files in `source`, and remove the others that the command wrote here before."""
        files = {p.relative_to(source).as_posix(): p for p in source.rglob("*") if p.is_file()}
        stale = [
            name
            for name in self._recorded.keys() - files.keys()
            if (self.path / name).resolve().is_relative_to(self.path.resolve())
        ]
        self.check(*files, *stale)
        for name, path in files.items():
            self.write(name, path.read_bytes())
        for name in stale:
            (self.path / name).unlink(missing_ok=True)

    def _refuse(self, file: Path, problem: str) -> None:
        raise BugbookError(f"{file} {problem}; move it away, or choose another --out")

    def _is_recorded(self, name: str) -> bool:
        return _digest_of(self.path / name) in self._recorded.get(name, ())

    def _read_record(self) -> dict[str, set[str]]:
        recorded: dict[str, set[str]] = {}
        for line in self._record.read_bytes().splitlines() if self._record.is_file() else ():
            with suppress(ValueError, TypeError):  # A full disk cuts a line short.
                name, digest = json.loads(line)
                recorded.setdefault(name, set()).add(digest)
        return recorded


def _digest(data: bytes) -> str:
    """Line ends do not count, since git changes them."""
    return hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()[:16]


def _digest_of(file: Path) -> str:
    return _digest(file.read_bytes()) if file.is_file() and not file.is_symlink() else ""
