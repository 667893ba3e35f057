"""A worker runs one trial at a time, in an environment and a workplace that it uses again."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from bugbook.envs import plans
from bugbook.envs.requirements import Project
from bugbook.kernel import devices
from bugbook.kernel.client import Kernel
from bugbook.system import cache, processes, snapshots, variables
from bugbook.system.errors import BugbookError
from bugbook.system.hardware import Device
from bugbook.trials import projects, tools
from bugbook.trials.attempts import Outcome, attempt
from bugbook.trials.inventory import Inventory
from bugbook.trials.recipes import Recipe
from bugbook.trials.reproducers import Reproducer
from bugbook.trials.reuse import Reused
from bugbook.trials.workplace import Workplace


class Worker:
    """With `linked`, the installed files are uv's hard links, which the test may not write to.

    Otherwise they are copies, and are checked after each trial.
    """

    def __init__(
        self, test: Reproducer, inventory: Inventory, local: Sequence[Project], linked: bool
    ) -> None:
        self._test, self._local = test, local
        self.environment, self.workplace = Reused(linked), Workplace(inventory)
        self.held: Recipe | None = None  # What is installed, without edits.
        self._clean: snapshots.Snapshot = {}

    def close(self) -> None:
        self.environment.close()
        self.workplace.close()

    def missing(self, recipe: Recipe) -> int:
        """How many pins it would have to install."""
        held = self.held
        kept = held.pins if held and held.interpreter == recipe.interpreter else ()
        return len(set(recipe.pins).difference(kept)) + (not kept)

    def install(self, recipe: Recipe) -> None:
        recipe, environment = replace(recipe, edits=()), self.environment
        if recipe == self.held:
            return
        before, self.held = self.held, None
        if not before or before.interpreter != recipe.interpreter:
            environment.create(recipe.interpreter)
            shutil.copyfile(
                cache.PACKAGE / "inside/witness.py", environment.packages / "_bugbook_witness.py"
            )
            (environment.packages / "_bugbook_witness.pth").write_text("import _bugbook_witness\n")
        with self.building(), projects.editable(self._local, self.workplace) as lines:
            environment.hold(recipe, lines)
        self._clean = {} if environment.linked else snapshots.take(environment.path)
        self.held = recipe

    @contextmanager
    def building(self) -> Iterator[None]:
        """The build of a project runs its code, which must not write through the copy's links."""
        if not self._local:
            yield
            return
        wheels = os.environ.get("UV_CACHE_DIR") or cache.folder("wheels")
        os.makedirs(wheels, exist_ok=True)
        places = [*self.workplace.writable({}), str(self.environment.path), str(wheels)]
        with processes.only_writing(places):
            yield

    def choose_device(self, recipe: Recipe, requested: str) -> Device:
        """For a case, whose old releases may be unable to drive this machine's accelerator."""

        def start(device: Device) -> Kernel:
            self._install_for(recipe, device)
            return Kernel(self.environment.python, self._variables(), device)

        assert self._test.pins
        return devices.choose(requested, self._test.pins.accelerators, start).device

    def run(
        self, recipe: Recipe, timeout: Callable[[], float], device: Device, crowded: bool
    ) -> Outcome:
        self._install_for(recipe, device)
        environment, env = self.environment, self._variables()
        if crowded:  # Idle threads that spin take the other trials' cores. Results are the same.
            env = variables.QUIET_THREADS | env
        installed, writable = (
            environment.installed(),
            [] if environment.linked else [environment.path],
        )
        with self._edited(recipe):
            outcome = attempt(
                self._test, environment.python, env, self.workplace, timeout, device, writable
            )
        if environment.installed() != installed:
            raise BugbookError("the test installs packages itself. Give them with --with instead")
        self._tidy()
        return replace(outcome, packages=environment.contents)

    def _install_for(self, recipe: Recipe, device: Device) -> None:
        self.install(recipe)
        if device.kind == "tpu" and (pins := self._test.pins):
            plans.add_libtpu(self.environment, pins.library, recipe.versions[pins.library])
            self._clean = snapshots.take(self.environment.path)

    def _variables(self) -> dict[str, str]:
        env = variables.for_pinned(self.environment.path)
        own, _, others = env["PATH"].partition(os.pathsep)
        env["PATH"] = os.pathsep.join([own, tools.without_other_pythons(others)])
        if "MPLCONFIGDIR" not in os.environ:  # The trial's home has the user's settings.
            del env["MPLCONFIGDIR"]
        return env | ({"PYTHONPATH": os.pathsep.join(python_path())} if python_path() else {})

    @contextmanager
    def _edited(self, recipe: Recipe) -> Iterator[None]:
        """Each edited file is moved aside, so that it comes back just as it was."""
        paths = {self.environment.packages / name: text for name, text in recipe.edits}
        made = {next((p for p in reversed(path.parents) if not p.exists()), path) for path in paths}
        aside = {path: path.with_name(f".{path.name}.aside") for path in paths if path.exists()}
        for path, kept in aside.items():
            path.rename(kept)
        for path, text in paths.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        yield
        for path in made:
            snapshots.remove(path)
        for path, kept in aside.items():
            kept.replace(path)

    def _tidy(self) -> None:
        """What a trial did must not decide the next."""
        if self._local:  # What their builds wrote in the copy cannot be put back without a build.
            self.workplace.prepare()
        if not self.environment.linked:
            added, altered = snapshots.changes(self.environment.path, self._clean)
            for name in added:
                snapshots.remove(self.environment.path / name)
            self.held = None if altered else self.held


def python_path() -> list[str]:
    """The user's own folders on PYTHONPATH, without those that hold installed packages."""
    paths = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    return [path for path in paths if path and not any(Path(path).glob("*.dist-info"))]
