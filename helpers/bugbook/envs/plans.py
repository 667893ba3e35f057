"""What a case's pins come to on this system and device, and building that."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from bugbook.envs import checkouts, installer, lockfile, pythons
from bugbook.envs.environments import BYTECODE_HOOK, MANIFEST, Environment, Scratch
from bugbook.envs.lockfile import Wheel
from bugbook.envs.pins import Pins, in_step, merged, name_of, version_of
from bugbook.system import cache
from bugbook.system.text import size

TORCH_WHEELS = ("torch", "torchvision", "torchaudio")
CUDA_WHEELS = re.compile(r"nvidia-.*|cuda-.*|triton")
LIBTPU_LINKS = "https://storage.googleapis.com/libtpu-releases/index.html"


class Plan:
    """What `pins` come to on this system and device."""

    def __init__(self, pins: Pins, device: str = "cpu", *folders: Path) -> None:
        lockfile.check_system()
        lock = lockfile.find(pins, *folders)
        if not lock:
            from bugbook.envs import lockwriter

            lock = lockwriter.write(pins, cache.root())
        self.pins, self.device = pins, device
        self.committed = not lock.is_relative_to(cache.root())
        self.cpu_torch = device != "cuda" and os.environ.get("UV_TORCH_BACKEND") == "cpu"
        self.wheels = [wheel for wheel in lockfile.wheels(lock) if self._needs(wheel.name)]
        state = (self.wheels, pins.python, device == "tpu", self.cpu_torch)
        digest = cache.digest(*state, BYTECODE_HOOK.read_text(encoding="utf-8"))
        self.name = f"{pins.library}-{pins.version}-{digest}"

    def was_built(self) -> bool:
        """Quick, and enough for an estimate. `build` also looks for damage."""
        return (cache.root() / "envs" / self.name / MANIFEST).exists()

    def build(self, say: Callable[[str], object] = print) -> Environment:
        """The environment, built first if it is missing, damaged or edited. Ours until closed."""
        label = f"{self.pins.library} {self.pins.version}"
        environment = Environment(self.name)
        try:
            if not environment.is_whole():
                if kept := environment.set_edits_aside():
                    say(f"{label} was edited, and is restored. The edited files are in {kept}")
                say(
                    f"Building {label} from {size(download([self]))} of wheels, cached once fetched"
                )
                environment.create(pythons.find(self.pins.python))
                self._install(environment)
                environment.seal()
        except BaseException:
            environment.discard()  # On a full disk, the remains would keep it full.
            raise
        return environment

    def build_with(self, changes: Sequence[str], afresh: bool = False) -> Environment:
        """A scratch environment that differs from the lock as little as `changes` allow.

        With `afresh`, the lock has no say, and whatever is not pinned is today's.
        """
        with checkouts.copied(changes) as private:
            return self._build_with(private, afresh)

    def _build_with(self, changes: Sequence[str], afresh: bool) -> Environment:
        requirements = merged(self.pins.requirements, changes)
        version = version_of(requirements[0]) or self.pins.version
        changed = set(map(name_of, changes))  # These take the newest release that fits.
        kept = [] if afresh else [wheel.pin for wheel in self.wheels if wheel.name not in changed]
        environment = Scratch()
        try:
            environment.create(pythons.find(self.pins.python))
            resolved = installer.resolve(
                in_step(requirements, version),
                *("--python", environment.python),
                prefer="\n".join(kept),
                # A path or URL does not say which pin it replaces; uv finds that out.
                overrides=[change for change in changes if not name_of(change)],
            )
            lines = [line for line in resolved.splitlines() if self._needs(name_of(line))]
            # uv would reuse what it had from a file or URL before its last change.
            fresh = [] if all(map(version_of, lines)) else ["--reinstall"]
            environment.install("\n".join(lines), *fresh, *self._backend())
            if self.device == "tpu":
                add_libtpu(environment, self.pins.library, version)
        except BaseException:
            environment.close()
            raise
        return environment

    def _needs(self, name: str) -> bool:
        if self.cpu_torch and CUDA_WHEELS.fullmatch(name):
            return False
        return self.device == "cuda" or name not in map(name_of, self.pins.cuda_only)

    def _backend(self) -> list[str]:
        return ["--torch-backend=cpu"] if self.cpu_torch else []

    def _install(self, environment: Environment) -> None:
        # The CPU builds of torch are other files than the locked ones, so only their version holds.
        lines = [
            wheel.pin if self.cpu_torch and wheel.name in TORCH_WHEELS else wheel.line
            for wheel in self.wheels
        ]
        options = self._backend() or ["--require-hashes"]
        environment.install("\n".join(lines), "--only-binary=:all:", *options)
        if self.device == "tpu":
            add_libtpu(environment, self.pins.library, self.pins.version)


def add_libtpu(environment: Environment, library: str, version: str) -> None:
    """The library's own `tpu` extra names the libtpu that matches it."""
    links = os.environ.get("BUGBOOK_LIBTPU_LINKS", LIBTPU_LINKS)
    environment.add(f"{library}[tpu]=={version}", f"--find-links={links}", "--prerelease=allow")


def download(plans: Sequence[Plan], have: Sequence[Plan] = ()) -> int:
    """The most bytes that building `plans` can download, given environments already built."""

    def distinct(group: Sequence[Plan]) -> set[Wheel]:
        return {wheel._replace(line="") for plan in group for wheel in plan.wheels}

    return sum(wheel.size for wheel in distinct(plans) - distinct(have))
