"""What this machine is, learned without opening an accelerator."""

import os
import platform
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from bugbook.system.errors import BugbookError

DEVICES = ("auto", "cpu", "cuda", "tpu")
PCI = Path("/sys/bus/pci/devices")
CGROUP = Path("/sys/fs/cgroup")  # Where a container finds its limits.
MEMORY_FOR_A_JOB, MOST_JOBS = 2_000_000_000, 16
GOOGLE = "0x1ae0"
# PCI device id: generation and cores per chip. A v2 has the id of a v3.
TPU_CHIPS = {
    "0x0027": ("v3", 2),
    "0x005e": ("v4", 2),
    "0x0062": ("v5p", 2),
    "0x0063": ("v5e", 1),
    "0x006f": ("v6e", 1),
    "0x0076": ("7x", 1),  # Each of a chip's two cores is taken to be a PCI device.
}


@dataclass(frozen=True)
class Device:
    kind: str
    name: str
    cores: int = 1


CPU = Device("cpu", "CPU")
UNCHOSEN = Device("auto", "whichever device the code chooses")


def host() -> str:
    if "KAGGLE_KERNEL_RUN_TYPE" in os.environ:  # First: Kaggle's image is built on Colab's.
        return "Kaggle"
    return "Colab" if "COLAB_RELEASE_TAG" in os.environ else "local"


def system() -> str:
    """Such as linux-x86_64 or macos-arm64."""
    name = {"darwin": "macos", "win32": "windows"}.get(sys.platform, sys.platform)
    return f"{name}-{platform.machine().lower()}"


def cpu_count() -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    quota = _limits("cpu.max") + _limits("cpu/cpu.cfs_quota_us") + _limits("cpu/cpu.cfs_period_us")
    return min(cores, -(-quota[0] // quota[1])) if len(quota) == 2 else cores


def usual_jobs() -> int:
    """How many tests or notebooks to run at once: one for each core, if the memory allows."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    memory = min([memory, *_limits("memory.max"), *_limits("memory/memory.limit_in_bytes")])
    return max(1, min(cpu_count(), memory // MEMORY_FOR_A_JOB, MOST_JOBS))


def _limits(name: str) -> list[int]:
    """The numbers in a cgroup's file. Where there is no limit, it has "max" or -1."""
    words = (CGROUP / name).read_text().split() if (CGROUP / name).exists() else []
    return [int(word) for word in words if word.isdigit()]


def tpu() -> Device | None:
    chips = [
        TPU_CHIPS[chip]
        for vendor in PCI.glob("*/vendor")
        if vendor.read_text().strip() == GOOGLE
        and (chip := vendor.with_name("device").read_text().strip()) in TPU_CHIPS
    ]
    # The variable outlives the hardware in an image, so it only names chips that are there.
    named = re.fullmatch(r"(v2)-\d+", os.environ.get("TPU_ACCELERATOR_TYPE", ""))
    if not chips:
        return None
    cores = sum(cores for _, cores in chips)
    return Device("tpu", f"TPU {named[1] if named else chips[0][0]}-{cores}", cores)


def cuda() -> Device | None:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    try:
        names = subprocess.check_output(query, text=True, timeout=20).splitlines()
    except subprocess.SubprocessError:  # The tool is installed, and no driver answers it.
        return None
    return Device("cuda", names[0].strip(), len(names)) if names else None


def accelerators(requested: str) -> list[Device]:
    """The accelerators here that `requested` allows, best first."""
    if requested not in DEVICES:
        raise BugbookError(f"unknown device {requested!r}; choose from {', '.join(DEVICES)}")
    finders = {"tpu": tpu, "cuda": cuda}
    found = [d for kind, find in finders.items() if requested in ("auto", kind) and (d := find())]
    if requested in finders and not found:
        raise BugbookError(f"device {requested!r} is not on this machine; choose auto or cpu")
    return found
