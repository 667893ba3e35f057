"""An environment that is used again equals a fresh install."""

import random
from contextlib import closing

import pytest
from support import PYTHON

from bugbook.envs import pythons
from bugbook.system import snapshots
from bugbook.trials.recipes import Recipe
from bugbook.trials.reuse import Reused

FILES = ["common/__init__.py", "common/deep/a.py", "common/b.py", "top.py", "data/c.txt"]


def contents(environment):
    top = environment.packages
    paths = (top / name for name in snapshots.take(top) if not name.endswith(".json"))
    return {
        path.relative_to(top): path.is_file() and path.read_bytes()
        for path in paths
        if path.name != "RECORD"
    }


@pytest.mark.parametrize("linked", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_packages_that_own_the_same_files_come_and_go(index, seed, linked):
    chance, owned = random.Random(seed), {}
    for name, version in ((name, version) for name in "abcd" for version in ("1", "2", "2+other")):
        files = {f: chance.choice(["same", name + version]) for f in chance.sample(FILES, 2)}
        index.add(name, version, version, files=files)
        owned[f"{name}=={version}"] = files
    python = pythons.find(PYTHON)
    with closing(Reused(linked)) as reused:
        reused.create(python)
        for _ in range(6):
            names = chance.sample("abcd", chance.randint(1, 4))
            pins = sorted(f"{name}=={chance.choice(['1', '2', '2+other'])}" for name in names)
            reused.hold(recipe := Recipe(python, tuple(pins)))
            with closing(Reused(linked)) as fresh:
                fresh.create(python)
                fresh.hold(recipe)
                assert contents(reused) == contents(fresh)
            expected = {file: text for pin in pins for file, text in owned[pin].items()}
            assert {file: (reused.packages / file).read_text() for file in expected} == expected
