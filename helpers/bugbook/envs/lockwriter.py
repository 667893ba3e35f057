"""Write locks, in the format that `lockfile` reads."""

from pathlib import Path
from typing import Any

from packaging.markers import Marker

from bugbook.envs import installer, pythons
from bugbook.envs.index import fits
from bugbook.envs.lockfile import SYSTEMS
from bugbook.envs.pins import Pins
from bugbook.envs.settings import from_toml
from bugbook.system import cache
from bugbook.system.errors import BugbookError


def write(pins: Pins, folder: Path) -> Path:
    resolved = installer.resolve(
        pins.expanded,
        *("--universal", "--only-binary", ":all:", "--exclude-newer", f"{pins.as_of}T23:59:59Z"),
        *("--python", pythons.find(pins.python), "--python-version", pins.python),
        output="pylock.toml",
    )
    lines = [_line(package, pins.python) for package in from_toml(resolved)["packages"]]
    header = f"# {' '.join(pins.expanded)}, Python {pins.python}, as of {pins.as_of}"
    path = folder / "locks" / f"{pins.key}.txt"
    cache.write(path, "\n".join([header, "# Written by `bugbook lock`.", *filter(None, lines), ""]))
    return path


def _line(package: dict[str, Any], python: str) -> str:
    if "wheels" not in package:
        raise BugbookError(f"{package['name']} is not a released wheel, so it cannot be locked")
    marker, sizes, hashes = package.get("marker"), {}, set()
    for system in SYSTEMS:
        if not marker or Marker(marker).evaluate(_marker_values(python, system)):
            usable = [w for w in package["wheels"] if fits(_filename(w), python, system)]
            sizes[system] = str(max((w.get("size", 0) for w in usable), default="none"))
            hashes |= {f"--hash=sha256:{wheel['hashes']['sha256']}" for wheel in usable}
    if not sizes:
        return ""
    if len(sizes) == len(SYSTEMS) and len(set(sizes.values())) == 1:
        sizes = {"all": sizes[SYSTEMS[0]]}
    pin = f"{package['name']}=={package['version']}" + (f" ; {marker}" if marker else "")
    return " ".join([pin, *sorted(hashes), " #", *map("=".join, sizes.items())])


def _filename(wheel: dict[str, Any]) -> str:
    return str(wheel.get("name") or wheel.get("url") or wheel["path"]).rpartition("/")[2]


def _marker_values(python: str, system: str) -> dict[str, str]:
    name, machine = system.split("-")
    name = "darwin" if name == "macos" else name
    return {
        "python_version": python,
        "python_full_version": f"{python}.99",
        "sys_platform": name,
        "platform_system": name.title(),
        "platform_machine": machine,
    }
