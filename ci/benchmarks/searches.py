"""The searches, each beside what a user would do by hand."""

import importlib
import json
import shutil
import subprocess
import sys
from functools import partial
from itertools import product
from pathlib import Path

import by_hand
from timing import BUGBOOK, BUGS, afresh, call, report, timed

from bugbook.cases import catalog, ipynb
from bugbook.envs import installer, pythons
from bugbook.trials import reproducers

SLEEP = 20  # Seconds.
# A crowd of ordinary tools, whose pins change beside those of the example project.
CROWD = """
black boto3 celery dash django fastapi[all] flask ipywidgets jupyter mkdocs-material mypy
pre-commit pylint pytest seaborn sphinx streamlit tox twine
"""
OLD_NOTEBOOK = [
    "import numpy as np\nimport pandas as pd\nfrom sklearn.preprocessing import OneHotEncoder",
    "table = pd.DataFrame({'colour': ['red', 'blue'], 'size': [1.0, np.NaN]})",
    "table = table.append({'colour': 'red', 'size': 3.0}, ignore_index=True)",
    "OneHotEncoder(sparse=False).fit_transform(table[['colour']])",
]


def bisect(script: Path, pin: str, ends: tuple[str, str], extra: list[str]) -> None:
    package, bad = pin.split("==")
    command = [BUGBOOK, "bisect", str(script), pin, "--from", ends[0], "--to", ends[1], "--json"]
    ours = partial(afresh, *command, *(f"--with={item}" for item in extra), cwd=script.parent)
    found = json.loads(ours())
    theirs = partial(by_hand.bisect, script, package, found["releases"], bad, extra)
    if (edges := theirs()) != [found["first_bad"], found["last_bad"]]:
        print(f"  By hand: {edges}. bugbook: {[found['first_bad'], found['last_bad']]}.")
    work = f"bisect {package}, {len(found['releases'])} releases"
    report(work, mine := timed(ours), timed(theirs))
    report("  against a search in one virtualenv", mine, timed(partial(theirs, reuse=True)))


def heavy(folder: Path) -> None:
    code = [step.request.code for step in reproducers.of_case(catalog.find("gemma_embeds")).steps]
    script = folder / "gemma.py"
    script.write_text("\n".join(["DEVICE, model_id = 'cpu', ''", *code]))
    bisect(script, "transformers==4.44.2", ("4.42.0", "4.47.0"), ["torch==2.4.0", "numpy<2"])


def light(folder: Path) -> None:
    script = Path(shutil.copy(BUGS / "numpy_searchsorted_records.py", folder))
    for ends in [("2.2.0", "2.2.4"), ("2.0.0", "2.3.3"), ("1.23.2", "2.4.6")]:
        bisect(script, "numpy==2.2.2", ends, [])
    script = Path(shutil.copy(BUGS / "safetensors_transposed_roundtrip.py", folder))
    bisect(script, "safetensors==0.8.0", ("0.4.0", "0.8.0"), ["numpy"])


def blame(folder: Path) -> None:
    shutil.copytree(BUGS / "upgrade", folder, dirs_exist_ok=True)
    for crowded in (False, True):
        for name, day in [("old.txt", "2023-04-15"), ("new.txt", "2024-02-01")] * crowded:
            pins = (folder / name).read_text().split()
            options = ("--python", pythons.find("3.11"), f"--exclude-newer={day}")
            crowd = installer.resolve(CROWD.split(), *options, "--only-binary=:all:").split()
            merged = {pin.partition("==")[0]: pin for pin in [*crowd, *pins]}
            (folder / name).write_text("\n".join(merged.values()))
        ours = partial(
            afresh, BUGBOOK, "blame", "old.txt", "new.txt", "repro.py", "--json", cwd=folder
        )
        found, theirs = json.loads(ours()), partial(by_hand.blame, folder, "LocalFileSystem")
        print(f"  By hand: {theirs()}. bugbook: {found['constraints']}.")
        report(f"blame, {found['changed']} changed pins", timed(ours), timed(theirs))


def revive(folder: Path) -> None:
    """A light notebook from 2021, which three packages have broken since. It has no baseline."""
    cells = [ipynb.new_cell("code", code, f"cell-{n}") for n, code in enumerate(OLD_NOTEBOOK)]
    ipynb.save(
        {"nbformat": 4, "nbformat_minor": 5, "metadata": {}, "cells": cells}, folder / "a.ipynb"
    )
    words = ("blame", "2021-07-15", "today", "a.ipynb", "--out", "revived", "--json")
    ours = partial(afresh, BUGBOOK, *words, cwd=folder)
    print(f"  {json.loads(ours())['constraints']}")
    print(f"blame, a notebook with three causes: {timed(ours):.1f} s")


def explain(folder: Path) -> None:
    """The baseline is one run of the test, in an environment that is ready."""
    script = Path(shutil.copy(BUGS / "scikit-learn_knn_dataframe.py", folder))
    releases = ["scikit-learn==1.3.0", "scikit-learn==1.3.1"]
    ours = partial(
        afresh, BUGBOOK, "explain", script, *releases, "--with=pandas", "--json", cwd=folder
    )
    print(f"  {json.loads(ours())['status']}")
    python = by_hand.venv(folder / "env", releases[0], "pandas", "--exclude-newer=2023-07-01")
    once = partial(subprocess.run, [python, script], capture_output=True)
    once()
    report("explain, against one run", timed(ours), one := timed(once))
    again = partial(call, *ours.args, cwd=folder)
    again()
    report("  with bytecode, as after a bisect", timed(again), one)


def rounds(folder: Path) -> None:
    """With a test that sleeps, the workers stand for cores. The baseline is one run of it."""
    sys.path.append(str(BUGS.parent))
    index = importlib.import_module("toy_index").ToyIndex()
    for n in range(1, 65):
        index.add("toy", f"{n}.0", f"OK = {not 14 <= n <= 45}")
    for n, version in product(range(32), range(1, 9)):
        index.add(f"p{n}", f"{version}.0", f"OK = {n != 21 or version < 6}")
    for name, version in (("old.txt", 1), ("new.txt", 8)):
        (folder / name).write_text("".join(f"p{n}=={version}.0\n" for n in range(32)))
    for name, modules in (("one.py", ["toy"]), ("all.py", [f"p{n}" for n in range(32)])):
        check = f"assert all([__import__(name).OK for name in {modules}])"
        (folder / name).write_text(f"import time; time.sleep({SLEEP})\n{check}")
    bisect, blame = ["bisect", "one.py", "toy==30.0"], ["blame", "old.txt", "new.txt", "all.py"]
    for words, jobs in ((bisect, 8), (bisect, 16), (blame, 8)):
        env = {"UV_DEFAULT_INDEX": index.url, "BUGBOOK_HOME": str(folder / f".{words[0]}{jobs}")}
        seconds = timed(partial(call, BUGBOOK, *words, f"-j{jobs}", cwd=folder, **env), 1)
        print(f"{words[0]}, {jobs} workers: {seconds:.1f} s, or {seconds / SLEEP:.1f} runs' time")
    index.shutdown()


def folders(folder: Path) -> None:
    """One search alone, and among a great many files or bytes."""
    script = Path(shutil.copy(BUGS / "numpy_searchsorted_records.py", folder))
    search = partial(call, BUGBOOK, "bisect", script, "numpy==2.2.2", cwd=folder)
    search()
    alone = timed(search)
    for n in range(20):
        with open(folder / f"shard{n}.bin", "wb") as file:
            file.truncate(10**9)
    report("bisect beside 20 GB, against alone", timed(search), alone)
    for n in range(100_000):
        (folder / f"{n}.jpg").touch()
    report("bisect beside those and 100,000 files", timed(search), alone)
