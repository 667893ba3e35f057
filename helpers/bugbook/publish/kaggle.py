"""What `kaggle kernels push` needs beside a notebook, and the account that it will use."""

import json
import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from bugbook.cases.ipynb import Json

SETTINGS = "kernel-metadata.json"
NO_USER = "YOUR_KAGGLE_USERNAME"
SHAPES = {"cuda": "NvidiaTeslaT4", "tpu": "TpuV5E8"}


def settings(notebook: str, device: str, user: str) -> Json:
    # Kaggle wants a title of at most 50 characters that turns into the id's slug. Naming a
    # docker_image would silently give the CPU image.
    slug = re.sub(r"[^a-z0-9]+", "-", f"bugbook {Path(notebook).stem}".lower())[:50].strip("-")
    return {
        "id": f"{user}/{slug}",
        "title": slug.replace("-", " "),
        "code_file": notebook,
        "language": "python",
        "kernel_type": "notebook",
        "is_private": True,
        "enable_internet": True,
        "enable_gpu": device == "cuda",
        "enable_tpu": device == "tpu",
        **({"machine_shape": SHAPES[device]} if device in SHAPES else {}),
    }


def account() -> str:
    """In the kaggle tool's own order: a token, an API key, then an OAuth login."""
    home = Path("~/.kaggle").expanduser()
    config = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "kaggle")
    usual = config if sys.platform == "linux" and not home.exists() else home
    folder = Path(os.environ.get("KAGGLE_CONFIG_DIR") or usual).expanduser()
    has_token = os.environ.get("KAGGLE_API_TOKEN") or any(home.glob("access_token*"))
    found = (
        (has_token and _token_owner())
        or os.environ.get("KAGGLE_USERNAME")
        or _named_in(folder / "kaggle.json")
        or _named_in(home / "credentials.json")
    )
    if not found:
        advice = f"give --kaggle-user, or replace {NO_USER}"
        print(f"No Kaggle account found: {advice}.", file=sys.stderr)
    return found or NO_USER


def _token_owner() -> str:
    """A token does not say whose it is. The kaggle tool asks Kaggle."""
    with suppress(OSError, subprocess.SubprocessError):
        command, nothing = ["kaggle", "config", "view"], subprocess.DEVNULL
        said = subprocess.check_output(command, stdin=nothing, stderr=nothing, timeout=20)
        if found := re.search(rb"(?m)^- username: (?!None$)([\w-]+)", said):
            return found[1].decode()
    return ""


def _named_in(path: Path) -> str:
    with suppress(OSError, ValueError, KeyError, TypeError):
        return str(json.loads(path.read_bytes())["username"] or "")
    return ""
