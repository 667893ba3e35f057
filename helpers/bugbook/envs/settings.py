"""The variables that uv and pip get."""

import configparser
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from bugbook.system import cache, variables

UV_FOR_PIP = {
    "PIP_INDEX_URL": "UV_INDEX_URL",
    "PIP_EXTRA_INDEX_URL": "UV_EXTRA_INDEX_URL",
    "PIP_TRUSTED_HOST": "UV_INSECURE_HOST",
    "PIP_CERT": "SSL_CERT_FILE",
}
PIP_FILES = ("/etc/pip.conf", "~/.pip/pip.conf", "~/.config/pip/pip.conf")
# In uv's settings files. They are searched as text, because Python 3.10 cannot read TOML.
UV_TABLES = re.compile(r"(?ms)^\[+tool\.uv\b.*?(?=^\[|\Z)")
NAMES_AN_INDEX = re.compile(r"(?m)^[^#\n]*(index(-url)?\s*=|index\]\])")
NAMES_THE_DEFAULT = re.compile(r"(?m)^[^#\n]*(?<!-)\b(index-url\s*=|default\s*=\s*true)")


def for_pip() -> dict[str, str]:
    """For an installer. PYTHONWARNINGS=error and the like are meant for the code under study."""
    return {
        name: value for name, value in variables.clean().items() if not name.startswith("PYTHON")
    }


def for_uv() -> dict[str, str]:
    """uv's own network settings, and pip's where uv has none."""
    ours = {
        "UV_CACHE_DIR": str(cache.folder("wheels")),
        "UV_PYTHON_INSTALL_DIR": str(cache.folder("pythons")),
        "UV_NO_WRAP": "1",
        "NO_COLOR": "1",
    }
    return _from_pip() | ours | for_pip()


def _from_pip() -> dict[str, str]:
    """pip's network settings, under uv's names."""
    found = {uv: os.environ[pip] for pip, uv in UV_FOR_PIP.items() if pip in os.environ}
    pip = configparser.RawConfigParser(strict=False)
    files = [*PIP_FILES, f"{sys.prefix}/pip.conf", os.environ.get("PIP_CONFIG_FILE", "")]
    pip.read(map(os.path.expanduser, files), encoding="utf-8-sig")
    if index := pip.get("global", "index-url", fallback=None):
        found.setdefault("UV_INDEX_URL", index)
    # A variable would outrank what uv's own files say.
    settings = _uv_settings()
    if NAMES_THE_DEFAULT.search(settings):
        found.pop("UV_INDEX_URL", None)
    if NAMES_AN_INDEX.search(settings):
        found.pop("UV_EXTRA_INDEX_URL", None)
    return found


def _uv_settings() -> str:
    """The text of the files that uv reads: the nearest project's, the user's and the system's."""
    if chosen := os.environ.get("UV_CONFIG_FILE"):
        return _read(Path(chosen))
    if os.environ.get("UV_NO_CONFIG", "").lower() in ("1", "true", "yes", "on"):
        return ""
    projects = (
        _read(folder / "uv.toml") or "".join(UV_TABLES.findall(_read(folder / "pyproject.toml")))
        for folder in (Path.cwd(), *Path.cwd().parents)
    )
    user = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    system = [*(os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"), "/etc"]
    texts = [_read(Path(folder, "uv/uv.toml")) for folder in (user, *system)]
    return "\n".join([next(filter(None, projects), ""), *texts])


def _read(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(encoding="utf-8-sig", errors="replace")
    return ""
