"""A notebook's handle on a pinned environment and the kernel that runs in it."""

import atexit
import weakref
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

from bugbook.envs.environments import Environment
from bugbook.envs.pins import Pins, declare, name_of, version_of
from bugbook.envs.plans import Plan
from bugbook.kernel import devices
from bugbook.kernel.client import Kernel
from bugbook.notebook import records
from bugbook.notebook.builds import Build, tell
from bugbook.notebook.cells import Cell
from bugbook.notebook.setups import Setups
from bugbook.system import hardware, variables
from bugbook.system.errors import BugbookError, CellFailed
from bugbook.system.hardware import Device

FINISH = 5  # Seconds that a kernel has to flush its files and exit, before it is killed.
# Kernels run side by side. Unlike a search, a notebook does not judge how a kernel exits.
SETTINGS = variables.QUIET_THREADS | {"BUGBOOK_QUICK_EXIT": "1"}


class Session:
    """What `bugbook.environment` returns, and `%%on` names."""

    _all: ClassVar["weakref.WeakSet[Session]"] = weakref.WeakSet()

    def __init__(self, pins: Pins, requested: str) -> None:
        self.pins, self.requested = pins, requested
        self.label = f"{pins.library} {pins.version}"
        self.restarted = False
        self._orders = records.orders() or records.Orders()
        self._is_broken = bool(self._orders.records) and self._orders.broken.key == pins.key
        self._changes = self._orders.changes if self._is_broken else ()
        self._versions = {pins.library: pins.version}
        self.setups = Setups()
        self._has_turn = False
        self._builds: dict[str, Build] = {}  # By kind of device.
        self._kernels: list[Kernel] = []  # At most one; a list so that the finalizer sees it.
        weakref.finalize(self, _close, self._kernels, self._builds).atexit = False
        self._all.add(self)
        # Trying an accelerator needs the environment. Where that is still to be downloaded and
        # the CPU would do instead, the first cell that runs here makes the choice.
        self._choice: devices.Choice | None = None
        self._likely = devices.likely(requested, pins.accelerators)
        if requested != "auto" or self._likely.kind == "cpu":
            self._choose()
        # One that is built only needs checking, and a changed one must say which versions it got.
        if self._build(self._likely).plan.was_built() or self._changes:
            self._environment(self.device)

    def __repr__(self) -> str:
        self._choose()
        return self.describe()

    def describe(self) -> str:
        untried = (self._likely, "the best device here, if these releases can drive it")
        device, reason = self._choice or untried
        where = f"{device.name} ({hardware.host()}; {reason})"
        day = "" if self._changes else f" as of {self.pins.as_of}"
        return f"{self.label}{day} on Python {self.pins.python}, {where}"

    @property
    def device(self) -> Device:
        device = self._choose().device
        return replace(device, cores=self.pins.cores) if device.kind == "cpu" else device

    @property
    def is_at_hand(self) -> bool:
        """Whether `kernel` would neither wait for a build nor take another's turn."""
        if self._kernels or not self._choice:
            return bool(self._kernels)
        build = self._builds.get(self.device.kind)
        return bool(build and build.has_succeeded) and not self._takes_turns(self.device)

    def kernel(self) -> Kernel:
        """The running kernel. A new one first repeats the `--setup` cells."""
        if not self._kernels:
            is_untried = not self._choice
            if self.device.kind != self._likely.kind and is_untried:
                tell(self.describe())
            kernel = self._start(self.device)
            try:
                if failure := self.setups.repeat(kernel):
                    report = failure.masked(kernel.mask).report()
                    raise CellFailed(
                        f"a --setup cell failed in a new kernel of {self.label}. "
                        f"Run the notebook's cells again from the top.\n{report}"
                    )
            except BaseException:
                kernel.stop()
                raise
            self._kernels.append(kernel)
        if self._is_broken:
            records.send(records.Ran(self._versions))
        return self._kernels[0]

    def stop(self) -> None:
        """End the kernel and free its device. The next cell starts a new one."""
        self.restarted |= bool(self._kernels)
        _finish(self._kernels)

    def _choose(self) -> devices.Choice:
        if not self._choice:
            self._choice = devices.choose(self.requested, self.pins.accelerators, self._start)
            self._build(self._choice.device)
        return self._choice

    def _takes_turns(self, device: Device) -> bool:
        return self._orders.take_turns or device.kind == "tpu"  # One process holds a chip.

    def _build(self, device: Device) -> Build:
        if device.kind not in self._builds:
            plan = Plan(self.pins, device.kind)
            if not plan.committed and not self._builds:
                print(f"{self.label} has no lock beside its notebook; `bugbook lock` writes one.")
            self._builds[device.kind] = Build(plan, self._changes)
        return self._builds[device.kind]

    def _environment(self, device: Device) -> Environment:
        build = self._build(device)
        try:
            built = build.result()
        except (BugbookError, OSError):
            del self._builds[device.kind]  # The next cell tries again.
            raise
        if self._changes:
            self._versions = _changed(built, build.plan, self._changes)
            self.label = ", ".join(map(" ".join, self._versions.items()))
        return built

    def _start(self, device: Device) -> Kernel:
        built = self._environment(device)
        if self._takes_turns(device) and not self._has_turn:
            for other in [other for other in self._all if other._has_turn]:
                other.stop()
                other._has_turn = False
            self._has_turn = True
            records.send(records.Turn())
        return Kernel(built.python, SETTINGS | variables.for_pinned(built.path), device)


def groups(sessions: Sequence[Session], cell: Cell) -> list[Sequence[Session]]:
    """Get ready for a cell. Returns its sessions in groups that run one after another."""
    # Without trying an accelerator yet, which would cost a turn.
    expected = [s._choice.device if s._choice else s._likely for s in sessions]
    bars = [
        session._build(device).wait() for session, device in zip(sessions, expected, strict=True)
    ]
    if any(bars):  # Nothing else has been shown yet.
        records.shell().display_pub.clear_output()
    for session in Session._all:
        if not cell.setup or session not in sessions:
            session.setups.forget_current_cell()
    if not any(map(Session._takes_turns, sessions, expected)):
        return [sessions]
    # A change of turn costs a restart, so the one that has the turn goes first. But a value that
    # is given back must be that of the environment named last.
    in_turn = sessions if cell.give else sorted(sessions, key=lambda s: not s._has_turn)
    return [[session] for session in in_turn]


def environment(
    *requirements: str, like: Session | None = None, device: str | None = None, **options: Any
) -> Session:
    """Declare a pinned environment, and say what it runs on. It is built in the background.

    requirements  The library under study, pinned, then its companions. {v} is its version.
    like          Another environment, which supplies whatever is not given here.
    device        "auto", "cpu", "cuda" or "tpu".
    python        The minor version of Python, "3.11" unless given.
    as_of         A date. Nothing newer is installed.
    accelerators  Which of "cuda" and "tpu" the case's code can use.
    cuda_only     Packages that are never loaded off CUDA, and are left out there.
    cores         How many XLA devices the CPU presents, to rehearse a multi-core TPU.
    """
    pins = declare(*requirements, like=like.pins if like else None, **options)
    session = Session(pins, device or (like.requested if like else "auto"))
    print(session.describe())
    return session


def _changed(built: Environment, plan: Plan, changes: Sequence[str]) -> dict[str, str]:
    """The versions of the library under study, and of the packages that `changes` are about."""
    installed = built.versions()
    names = [plan.pins.library, *filter(None, map(name_of, changes))]
    if not all(map(name_of, changes)):  # A path or URL does not say which package it is.
        locked = {wheel.name: version_of(wheel.pin) for wheel in plan.wheels}
        names += sorted(name for name in installed if installed[name] != locked.get(name))
    if absent := [name for name in names if name not in installed]:
        raise BugbookError(f"--with would change nothing: {absent[0]} is left out on this machine")
    return {name: installed[name] for name in names}


def _finish(kernels: list[Kernel]) -> None:
    """Let the kernels exit as a script does, which flushes their files."""
    try:
        for kernel in kernels:
            kernel.finish(FINISH)
    except BugbookError:  # Its Python had not started.
        pass
    finally:
        while kernels:
            kernels.pop().stop()


def _close(kernels: list[Kernel], builds: dict[str, Build]) -> None:
    _finish(kernels)
    for build in builds.values():
        build.close()


@atexit.register
def _close_all() -> None:
    # Side by side, since Jupyter gives the notebook's own kernel only seconds to exit.
    for session in Session._all:
        for kernel in session._kernels:
            kernel.hang_up()
    for session in Session._all:
        _close(session._kernels, session._builds)
