"""A worker runs one trial at a time, in an environment and a workplace that it uses again.

Only the packages that differ are changed between trials, so torch stays put.
"""

import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from bugbook.envs import sharing
from bugbook.envs.environments import Scratch
from bugbook.envs.requirements import Project
from bugbook.system import snapshots, variables
from bugbook.system.errors import BugbookError
from bugbook.trials import projects
from bugbook.trials.attempts import Outcome, attempt
from bugbook.trials.inventory import Inventory
from bugbook.trials.recipes import Recipe
from bugbook.trials.reproducers import Reproducer
from bugbook.trials.workplace import Workplace


class Worker:
    def __init__(self, test: Reproducer, inventory: Inventory, local: Sequence[Project]) -> None:
        self._test, self._local = test, local
        self.environment, self.workplace = Scratch(), Workplace(inventory)
        self.held: Recipe | None = None  # What is installed, without edits.
        self.seconds_a_pin = 0.0  # To install, when the environment was made.
        self.seconds_a_run = 0.0  # The quickest so far.
        self._clean: snapshots.Snapshot = {}
        self._needs: dict[Path, list[str]] = {}

    def close(self) -> None:
        self.environment.close()
        self.workplace.close()

    def install(self, recipe: Recipe) -> None:
        recipe = replace(recipe, edits=())
        if recipe == self.held:
            return
        before, self.held, started = self.held, None, time.monotonic()
        if not before or before.interpreter != recipe.interpreter:
            self.environment.create(recipe.interpreter)
        with projects.editable(self._local, self.workplace) as lines:
            self.environment.install("\n".join([*recipe.pins, *lines]), *recipe.options)
        self._clean = snapshots.take(self.environment.path)
        self.held = recipe
        if not before:
            self.seconds_a_pin = (time.monotonic() - started) / max(len(recipe.pins), 1)

    def run(self, recipe: Recipe, timeout: Callable[[], float]) -> Outcome:
        self.install(recipe)
        installed, started = self.environment.installed(), time.monotonic()
        env = variables.for_pinned(self.environment.path) | _python_path()
        with self._edited(recipe), tempfile.TemporaryDirectory(prefix="bugbook-") as notes:
            env["BUGBOOK_NOTES"] = notes
            outcome = attempt(self._test, self.environment.python, env, self.workplace, timeout)
            written = [path.read_text("utf-8") for path in sorted(Path(notes).iterdir())]
        if self.environment.installed() != installed:
            self.held = None
            raise BugbookError("the test installs packages itself. Give them with --with instead")
        needs = {name: self._requires(info) for name, info in installed.items()}
        outcome = replace(outcome, needs=needs, shadowed=self._shadowed(installed), notes=written)
        self._tidy()
        took = time.monotonic() - started
        self.seconds_a_run = min(took, self.seconds_a_run or took)
        return outcome

    @contextmanager
    def _edited(self, recipe: Recipe) -> Iterator[None]:
        """Each edited file is moved aside, so that it comes back just as it was."""
        paths = {self.environment.packages / name: text for name, text in recipe.edits}
        aside = {path: path.with_name(f".{path.name}.aside") for path in paths if path.exists()}
        for path, kept in aside.items():
            path.rename(kept)
        for path, text in paths.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        yield
        for path, kept in aside.items():
            kept.replace(path)

    def _tidy(self) -> None:
        """What a trial did to its environment must not decide the next."""
        added, altered = snapshots.changes(self.environment.path, self._clean)
        for name in added:
            snapshots.remove(self.environment.path / name)
        if altered:
            self.held = None

    def _requires(self, info: Path) -> list[str]:
        if info not in self._needs:
            headers = (info / "METADATA").read_text("utf-8", "replace").partition("\n\n")[0]
            found = re.findall(r"(?m)^Requires-Dist: *(.+)", headers)
            self._needs[info] = [line for line in found if not re.search(r"\bextra *==", line)]
        return self._needs[info]

    def _shadowed(self, installed: dict[str, Path]) -> dict[str, str]:
        """Packages that the test cannot import, because a module of the user's has their name."""
        paths = _python_path().get("PYTHONPATH", "").split(os.pathsep)
        folders = [self._test.imports_from, *map(Path, filter(None, paths))]
        mine = {}
        for entry in os.listdir(self.environment.packages):
            module = entry.removesuffix(".py")
            for folder in folders if module.isidentifier() and self._test.kind != "case" else ():
                if (folder / f"{module}.py").is_file() or (
                    folder / module / "__init__.py"
                ).is_file():
                    mine[entry] = os.path.relpath(folder / module)
        return {
            name: mine[top]
            for name, info in (installed.items() if mine else ())
            for file, *_ in sharing.recorded_files(info)
            if (top := file.partition("/")[0]) in mine and top not in ("test", "tests")
        }


def _python_path() -> dict[str, str]:
    """The user's own folders on PYTHONPATH, without those that hold installed packages."""
    paths = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    own = [path for path in paths if path and not any(Path(path).glob("*.dist-info"))]
    return {"PYTHONPATH": os.pathsep.join(own)} if own else {}
