"""The benchmark's baselines: what a careful user would do with uv and plain scripts."""

import os
import subprocess
import tempfile
import textwrap
from bisect import bisect_left
from collections.abc import Sequence
from pathlib import Path

from packaging.version import Version

from bugbook.cases.catalog import Case
from bugbook.envs import installer, pythons, settings
from bugbook.envs.index import Index
from bugbook.envs.plans import Plan
from bugbook.notebook.cells import Cell
from bugbook.system import variables
from bugbook.system.hardware import CPU

# Ordinary cached bytecode, so that the baseline owes nothing to bugbook's and pays nothing for it.
OPENING = """\
import io as _io, json as _json, pathlib as _pathlib, sys as _sys
_sys.path_hooks[:] = _sys.path_hooks[:1] + _sys.path_hooks[-1:]
_sys.path_importer_cache.clear()
_sys.dont_write_bytecode, _sys.pycache_prefix = False, {folder!r}
_shared, DEVICE, display = _pathlib.Path({folder!r}), "cpu", print
"""
FIGURE = "plt.savefig(_io.BytesIO(), bbox_inches='tight'); plt.close()"


class Scripts:
    """A case's cells as one script for each life of each kernel."""

    def __init__(self, case: Case, folder: Path) -> None:
        self._runs: list[tuple[Path, Path]] = []
        self._folder = folder = folder / case.id
        folder.mkdir()
        for name, pins in case.environments.items():
            python = Plan(pins, "cpu", case.path.parent).build().python
            for life in _lives([cell for cell in case.cells if name in cell.names]):
                script = folder / f"{case.id}_{len(self._runs)}.py"
                code = [_plain(cell, case) for cell in life]
                script.write_text("\n".join([OPENING.format(folder=str(folder)), *code]))
                self._runs.append((python, script))
        for _ in range(2):  # Compiles the bytecode, and saves the values that scripts exchange.
            self.run(check=False)

    def run(self, check: bool = True) -> None:
        for python, script in self._runs:
            env = variables.on_device(variables.for_pinned(python.parents[1]), CPU)
            env |= {"MPLBACKEND": "agg", "TMPDIR": str(self._folder)}
            # Not as a file, which a spawned worker would run again.
            code = f"exec(compile(open({str(script)!r}).read(), {str(script)!r}, 'exec'))"
            done = subprocess.run([python, "-c", code], env=env, capture_output=True, text=True)
            # A signal is a crash or a hang that the case expects.
            if check and done.returncode > 0:
                print(f"  {script.name} stopped early: {done.stderr[-600:]}")


def uv(*arguments: str | Path) -> None:
    subprocess.check_call([installer.executable(), "-q", *arguments], env=settings.for_uv())


def venv(folder: Path, *requirements: str) -> Path:
    if not folder.exists():
        uv("venv", "-p", pythons.find("3.11"), folder)
    uv("pip", "install", "-p", folder / "bin/python", *requirements)
    return folder / "bin/python"


def blame(folder: Path, words: str) -> str:
    """Halve the changed pins, then the culprit's releases, in one virtualenv."""
    old, new = (
        dict(pin.split("==") for pin in (folder / name).read_text().split())
        for name in ("old.txt", "new.txt")
    )
    with tempfile.TemporaryDirectory(dir=settings.for_uv()["UV_CACHE_DIR"]) as place:
        uv("venv", "-p", pythons.find("3.11"), place)

        def fails(pins: dict[str, str]) -> bool:
            Path(place, "pins.txt").write_text("\n".join(map("==".join, pins.items())))
            uv("pip", "sync", "-p", f"{place}/bin/python", f"{place}/pins.txt")
            command = [f"{place}/bin/python", "repro.py"]
            return (
                words in subprocess.run(command, cwd=folder, capture_output=True, text=True).stderr
            )

        assert fails(new) and not fails(old)
        changed = [name for name in new if new[name] != old.get(name)]
        counts = range(1, len(changed))
        culprit = changed[
            bisect_left(counts, True, key=lambda n: fails(old | {c: new[c] for c in changed[:n]}))
        ]
        low, high = Version(old[culprit]), Version(new[culprit])
        versions = [
            str(r.version)
            for r in Index().releases(culprit)
            if r.regular and low <= r.version <= high
        ]
        first = bisect_left(
            versions, True, 1, len(versions) - 1, key=lambda v: fails(new | {culprit: v})
        )
    return f"{culprit}<{versions[first]}"


def bisect(
    script: Path,
    package: str,
    releases: Sequence[str],
    bad: str,
    extra: Sequence[str],
    reuse: bool = False,
) -> list[str]:
    """Binary searches for the first and the last bad release. The ends are taken to be good.

    Each probe has a virtualenv of its own, or with `reuse`, installs over the one before.
    """

    def fails(version: str) -> bool:
        folder = Path(top, "env" if reuse else version)
        python = venv(folder, f"{package}=={version}", *extra)
        env = variables.for_pinned(folder)
        return bool(subprocess.run([python, script], env=env, capture_output=True).returncode)

    edges = []
    with tempfile.TemporaryDirectory(dir=settings.for_uv()["UV_CACHE_DIR"]) as top:
        for outside in (0, len(releases) - 1):
            inside = releases.index(bad)
            while abs(outside - inside) > 1:
                middle = (inside + outside) // 2
                inside, outside = (middle, outside) if fails(releases[middle]) else (inside, middle)
            edges.append(releases[inside])
    return edges


def pip_disk(plan: Plan) -> int:
    """The least that a pip virtualenv of the whole lock takes: its files, without bytecode."""
    environment = Plan(plan.pins, "cuda").build(lambda _: None).path
    return sum(
        512 * os.lstat(Path(top, name)).st_blocks
        for top, _, names in os.walk(environment)
        for name in names
    )


def _lives(cells: Sequence[Cell]) -> list[list[Cell]]:
    lives: list[list[Cell]] = [[]]
    for cell in cells:
        if lives[-1] and (cell.fresh or _is_fatal(lives[-1][-1])):
            lives.append([earlier for earlier in lives[-1] if earlier.setup])
        lives[-1].append(cell)
    return lives


def _is_fatal(cell: Cell) -> bool:
    return any(expected.startswith(("SIG", "Hang")) for expected in cell.fails)


def _plain(cell: Cell, case: Case) -> str:
    values = {name: repr(value) for name, value in case.parameters.items()}
    for name in (name for other in case.cells for name in other.give):
        values[name] = f"_json.loads((_shared / {name!r}).read_text())"
    # The only other value that a notebook hands to its cells is a path to write to.
    lines = [f"{name} = " + values.get(name, f"str(_shared / {name!r})") for name in cell.take]
    code = f"{cell.code}\n{cell.exercise}"
    if "Hang" in cell.fails:
        lines.append(f"import signal; signal.setitimer(signal.ITIMER_REAL, {cell.timeout})")
    if cell.fails or cell.exercise:
        code = f"try:\n{textwrap.indent(code, ' ')}\nexcept Exception as _error:\n print(_error)"
    lines += [code, *[FIGURE] * bool(cell.alt)]
    lines += [f"(_shared / {name!r}).write_text(_json.dumps({name}))" for name in cell.give]
    return "\n".join(lines)
