"""The environment variables that child processes get.

Pinned code gets the user's variables, as it would under plain Python, except those that would
bring in the host's packages.
"""

import os
import re
from pathlib import Path

from bugbook.system import cache, native, vault
from bugbook.system.hardware import UNCHOSEN, Device

HOST_ONLY = re.compile(
    # Where the host's Python, packages and libtpu are.
    r"PYTHON(PATH|HOME|USERBASE|PLATLIBDIR|EXECUTABLE)|VIRTUAL_ENV|CONDA_.*"
    r"|(PTXLA_)?TPU_LIBRARY_PATH|PJRT_.*LIBRARY_PATHS?"
    # What the host's installers install, and where. REACHES_PACKAGES has the exceptions.
    r"|(UV|PIP)_.*"
    # What ipykernel and bugbook set for themselves.
    r"|(JPY_|BUGBOOK_|CLICOLOR).*|MPLBACKEND|FORCE_COLOR"
)
REACHES_PACKAGES = re.compile(
    r"(UV|PIP)_(.*INDEX.*|FIND_LINKS|.*TLS|.*CERTS?|.*_HOST|HTTP_.*|PROXY|OFFLINE|KEYRING_PROVIDER"
    r"|CACHE_DIR|CONFIG_FILE|NO_CONFIG|CONCURRENT_.*|PYTHON_(DOWNLOADS|INSTALL_MIRROR))"
)
# The idle threads of OpenMP and OpenBLAS spin unless they are told to sleep.
QUIET_THREADS = {"OMP_WAIT_POLICY": "passive", "OPENBLAS_THREAD_TIMEOUT": "4"}


def clean() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if REACHES_PACKAGES.fullmatch(name) or not HOST_ONLY.fullmatch(name)
    }


def for_pinned(environment: Path) -> dict[str, str]:
    """For code that runs in `environment`. Call this once its packages are installed."""
    if any(environment.glob("lib/*/site-packages/huggingface_hub")):
        vault.unlock("HF_TOKEN")
    variables = clean() | {
        "PATH": os.pathsep.join([str(environment / "bin"), *os.get_exec_path()]),
        "VIRTUAL_ENV": str(environment),
    }
    variables.setdefault("MPLCONFIGDIR", str(cache.folder("matplotlib")))
    return variables | native.settings(environment)


def on_device(variables: dict[str, str], device: Device) -> dict[str, str]:
    if device.kind == "tpu":
        # Kaggle sets these two for a single process; they stop one process per core from starting.
        single = ("TPU_PROCESS_ADDRESSES", "CLOUD_TPU_TASK_ID")
        return {k: v for k, v in variables.items() if k not in single} | {"PJRT_DEVICE": "TPU"}
    if device == UNCHOSEN:
        return {"PJRT_DEVICE": "CPU"} | variables
    variables = variables | {"PJRT_DEVICE": "CPU"}
    if device.kind == "cpu":
        variables |= {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}
        variables["CPU_NUM_DEVICES"] = str(device.cores)
    return variables
