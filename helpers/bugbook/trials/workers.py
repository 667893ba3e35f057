"""A worker runs trials in an environment that it uses again."""

import os
import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from bugbook.envs import plans
from bugbook.envs.requirements import Project
from bugbook.kernel import devices
from bugbook.kernel.client import Kernel
from bugbook.system import cache, snapshots, variables
from bugbook.system.errors import BugbookError
from bugbook.system.hardware import CPU, Device
from bugbook.system.wording import option
from bugbook.trials import projects, tools
from bugbook.trials.attempts import PLUGIN, attempt
from bugbook.trials.inventory import Inventory
from bugbook.trials.outcomes import Outcome
from bugbook.trials.recipes import Recipe
from bugbook.trials.reproducers import Reproducer
from bugbook.trials.reuse import Reused
from bugbook.trials.workplace import Workplace

WITNESS = cache.PACKAGE / "inside/witness.py"
PYTEST_PLUGIN = cache.PACKAGE / "inside/pytest_plugin.py"


class Worker:
    """With `linked`, the installed files are uv's hard links, which the test may not write to.
    Otherwise they are copies, and are checked after each trial.

    If it `is_shared`, several trials of one recipe can run at once, each in a workplace of its own.
    """

    def __init__(
        self, test: Reproducer, inventory: Inventory, local: Sequence[Project], linked: bool
    ) -> None:
        self._test, self._local = test, local
        self.environment, self.workplace = Reused(linked), Workplace(inventory)
        self.is_shared = linked and not local  # A project is installed from our own workplace.
        self.held: Recipe | None = None
        self._clean: snapshots.Snapshot = {}
        self._installing, self._edits = threading.Lock(), ExitStack()

    def close(self) -> None:
        self.environment.close()
        self.workplace.close()

    def install(self, recipe: Recipe, device: Device = CPU) -> None:
        with self._installing:
            before, self.held = self.held, None
            if recipe != before:
                self._edits.close()
                if not before or replace(before, edits=recipe.edits) != recipe:
                    self._install_pins(recipe, before, device)
                self._edits.enter_context(self._edited(recipe))
                self._clean = (
                    {} if self.environment.linked else snapshots.take(self.environment.path)
                )
            self.held = recipe

    def _install_pins(self, recipe: Recipe, before: Recipe | None, device: Device) -> None:
        environment = self.environment
        if not before or before.interpreter != recipe.interpreter:
            environment.create(recipe.interpreter)
            shutil.copyfile(WITNESS, environment.packages / "_bugbook_witness.py")
            shutil.copyfile(PYTEST_PLUGIN, environment.packages / f"{PLUGIN}.py")
            (environment.packages / "_bugbook_witness.pth").write_text("import _bugbook_witness\n")
        with projects.editable(self._local, self.workplace, environment.path) as lines:
            environment.hold(recipe, lines)
        if device.kind == "tpu" and (pins := self._test.pins):
            plans.add_libtpu(environment, pins.library, recipe.versions[pins.library])

    def choose_device(self, recipe: Recipe, requested: str) -> Device:
        """For a case, whose old releases may be unable to drive this machine's accelerator."""

        def start(device: Device) -> Kernel:
            self.held = None  # A TPU needs one more package.
            self.install(recipe, device)
            return Kernel(self.environment.python, self._variables(), device)

        assert self._test.pins
        return devices.choose(requested, self._test.pins.accelerators, start).device

    def run(
        self,
        recipe: Recipe,
        workplace: Workplace,
        timeout: Callable[[], float],
        device: Device,
        crowded: bool,
    ) -> Outcome:
        self.install(recipe.scoped(None), device)
        environment, env = self.environment, self._variables()
        if crowded:  # Idle threads that spin take the other trials' cores. Results are the same.
            env = variables.QUIET_THREADS | env
        writable = [] if environment.linked else [environment.path]
        how = (workplace, timeout, device, writable, recipe.scope)
        outcome = attempt(self._test, environment.python, env, *how)
        if self._local:  # This shows whether the test has changed what their builds wrote.
            workplace.prepare()
        if writable:
            self._tidy()
        return replace(outcome, packages=environment.contents)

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
        added, altered = snapshots.changes(self.environment.path, self._clean)
        if any(name.endswith(".dist-info") for name in (*added, *altered)):
            raise BugbookError(
                f"the test installs packages itself. Give them with {option('--with')} instead"
            )
        for name in added:
            snapshots.remove(self.environment.path / name)
        if altered:  # It is made again.
            self.held, self._edits = None, ExitStack()


def python_path() -> list[str]:
    """The user's own folders on PYTHONPATH, without those that hold installed packages."""
    paths = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    return [path for path in paths if path and not any(Path(path).glob("*.dist-info"))]
