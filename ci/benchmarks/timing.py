"""What the benchmark's parts share."""

import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from bugbook.system import cache

BUGS = Path(__file__).parents[2] / "tests/public_bugs"
BUGBOOK = shutil.which("bugbook") or "bugbook"
REPEATS = int(os.environ.get("REPEATS", 3))


def timed(work: Callable[[], object], repeats: int = REPEATS) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def call(*command: str | Path, cwd: Path | None = None, **env: str) -> str:
    done = subprocess.run(command, cwd=cwd, env=os.environ | env, capture_output=True, text=True)
    if done.returncode and "check" not in command:  # It exits 1 on finding the bug.
        raise RuntimeError(done.stdout + done.stderr)
    return done.stdout


def report(work: str, ours: float, theirs: float) -> None:
    comparison = f"{theirs / ours:5.2f}×  {ours - theirs:+.3f} s"
    print(f"{work:44} {ours:7.3f} s  baseline {theirs:7.3f} s  {comparison}")


def afresh(*command: str | Path, cwd: Path) -> str:
    """Run with the wheels at hand, but no environment, no bytecode and no saved search."""
    with tempfile.TemporaryDirectory(dir=cache.root()) as home:
        Path(home, cache.root().name).mkdir()
        for name in ("wheels", "libraries", "pythons", "settings"):
            Path(home, cache.root().name, name).symlink_to(cache.folder(name))
        return call(*command, cwd=cwd, BUGBOOK_HOME=home)
