"""Running the cases, and the commands that only read them."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import by_hand
import psutil
from jupyter_client.manager import start_new_kernel
from timing import BUGBOOK, call, report, timed

from bugbook.cases import catalog, ipynb
from bugbook.envs.environments import disk_usage
from bugbook.envs.plans import Plan
from bugbook.system import cache
from bugbook.system.text import size

LIGHT = 5  # Seconds. papermill's overhead is measured on the cases that take less as scripts.


def notebooks(folder: Path) -> None:
    total = 0.0
    idle = catalog.find("numpy_zipf").notebook
    idle["cells"] = [cell | {"source": "pass"} for cell in idle["cells"]]
    ipynb.save(idle, folder / "idle.ipynb")
    alone = partial(
        call, sys.executable, "-m", "papermill", folder / "idle.ipynb", folder / "o.ipynb"
    )
    print(f"papermill itself, on a case with its cells emptied  {timed(alone):.3f} s")
    cases = catalog.select([])
    with ThreadPoolExecutor(2) as pool:  # Each is run once as it is made, which is not timed.
        baselines = list(pool.map(partial(by_hand.Scripts, folder=folder), cases))
    for case, scripts in zip(cases, baselines, strict=True):
        theirs = timed(scripts.run)
        total += theirs
        if theirs < LIGHT:
            papermill = partial(
                call, sys.executable, "-m", "papermill", case.path, folder / "o.ipynb"
            )
            report(f"papermill {case.id}", timed(papermill), theirs)
        else:
            print(f"{case.id} as scripts  {theirs:.1f} s")
    peaks: list[int] = []
    report("run, the whole collection", timed(lambda: peaks.append(_peak_of_a_run(folder))), total)
    print(f"peak host memory in a run of the collection  {size(max(peaks))}")


def _peak_of_a_run(folder: Path) -> int:
    run = psutil.Popen(
        [BUGBOOK, "run", "--out", str(folder / "run")],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    peak = 0
    while run.poll() is None:
        with suppress(psutil.Error):
            family = [run, *run.children(recursive=True)]
            host = [p for p in family if "".join(p.cmdline()[:1]).startswith(sys.prefix)]
            peak = max(peak, sum(process.memory_info().rss for process in host))
        with suppress(psutil.TimeoutExpired):
            run.wait(1)
    assert not run.returncode
    return peak


def cell(folder: Path) -> None:
    manager, client = start_new_kernel(stderr=subprocess.DEVNULL)

    def execute(code: str) -> None:
        reply = client.execute_interactive(code, output_hook=lambda _: None)
        assert reply["content"]["status"] == "ok", reply

    pins = catalog.find("numpy_zipf").broken
    execute(
        f"import bugbook; env = bugbook.environment(*{pins.requirements}, as_of={pins.as_of!r})"
    )
    ours, theirs = (timed(partial(execute, code), 200) for code in ("%%on env\nx = 1", "x = 1"))
    client.stop_channels()
    manager.shutdown_kernel(now=True)
    report("a trivial magic cell", ours, theirs)


def start(folder: Path) -> None:
    bare = timed(partial(call, sys.executable, "-c", "pass"), 21)
    for name in ("list", "--help"):
        report(f"bugbook {name}", timed(partial(call, BUGBOOK, name), 21), bare)
    report("import bugbook", timed(partial(call, sys.executable, "-c", "import bugbook"), 21), bare)


def disk(folder: Path) -> None:
    every = (Plan(pins) for case in catalog.select([]) for pins in case.environments.values())
    plans = {plan.name: plan for plan in every}.values()
    _, ours = disk_usage(*(plan.build().path for plan in plans), cache.root() / "bytecode")
    theirs = sum(map(by_hand.pip_disk, plans))
    print(f"disk for the collection  {size(ours)}  baseline {size(theirs)}  {theirs / ours:.2f}×")


def commands(folder: Path) -> None:
    """These have no baseline. The question is whether cost grows faster than the work."""
    many = folder / "many"
    many.mkdir()
    for case in catalog.select([]):
        for copy in range(10):
            shutil.copy(case.path, many / f"{case.id}_{copy}.ipynb")
    works: dict[str, list[str | Path]] = {
        "list": ["list"],
        "list, ten times the cases": ["list", many],
        "book": ["book", "--out", folder / "book"],
        "book, ten times the cases": ["book", many, "--out", folder / "books"],
        "export, one case": ["export", "gemma_embeds", "--out", folder / "export"],
        "export, ten times the cases": ["export", many, "--out", folder / "exports"],
        "envs": ["envs"],
    }
    for name, arguments in works.items():
        print(f"{name:44} {timed(partial(call, BUGBOOK, *arguments)):7.3f} s")
