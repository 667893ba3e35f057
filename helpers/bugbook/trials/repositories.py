"""Give a copy of a project a git repository of its own, which only reads the real one's objects."""

import os
import re
import shutil
from pathlib import Path

from bugbook.system import cache

BULK = ("objects", "lfs", "modules", "worktrees", "logs", "*.ipc", "*.lock")
LINKS_OF_A_WORKTREE = ("commondir", "gitdir", "config.worktree")


def git_folders(dot_git: str) -> list[Path]:
    """The repository's folder, and then a linked worktree's own. Empty if there is none."""
    own = Path(dot_git)
    if own.is_file():  # In a worktree or a submodule, it names the folder.
        own = own.parent / os.fsdecode(own.read_bytes()).removeprefix("gitdir:").strip()
    folders = [own]
    if (own / "commondir").is_file():
        folders.insert(0, own / os.fsdecode((own / "commondir").read_bytes()).strip())
    return folders if (folders[0] / "config").is_file() else []


def copy(dot_git: str, to: Path) -> None:
    folders = git_folders(dot_git)
    unwanted = shutil.ignore_patterns(*BULK, *LINKS_OF_A_WORKTREE)

    def left_out(folder: str, names: list[str]) -> set[str]:
        return unwanted(folder, names if Path(folder) in folders else [])

    for folder in folders:
        shutil.copytree(folder, to, ignore=left_out, dirs_exist_ok=True)
    # These two settings would lead git to another work tree than the copy.
    settings = re.sub(rb"(?mi)^\s*(worktree|bare) *=.*", b"", (to / "config").read_bytes())
    (to / "config").write_bytes(settings)
    cache.write(to / "objects/info/alternates", os.fsencode(folders[0] / "objects"))
