"""Finding and choosing devices, on layouts that stand in for the hardware."""

import os
from pathlib import Path

import pytest
from support import PYTHON, venv, write_case

import bugbook
from bugbook.system import hardware
from bugbook.system.errors import BugbookError, CellFailed, Unsupported

KAGGLE = {
    "KAGGLE_KERNEL_RUN_TYPE": "Interactive",
    "COLAB_RELEASE_TAG": "release",
    "ISTPUVM": "1",
    "TPU_PROCESS_ADDRESSES": "local",
    "CLOUD_TPU_TASK_ID": "0",
    "TPU_WORKER_ID": "0",
}
COLAB = {"COLAB_RELEASE_TAG": "release"}
# Enough of torch and torch_xla for the trial. A file lock plays the chip that one process holds.
TORCH = """
class Tensor:
    __matmul__ = lambda self, other: self
    sum = lambda self: self
    item = lambda self: self.total
def ones(*shape, device):
    if device == 'cuda' and {old}: raise RuntimeError('no kernel image is available')
    tensor = Tensor(); tensor.total = 8 if device == 'cuda' else 2
    return tensor
"""
XLA = """
import fcntl, libtpu, os
chip = open(os.environ['CHIP'], 'w')
fcntl.flock(chip, fcntl.LOCK_EX | fcntl.LOCK_NB)
xla_device = lambda: 'xla'
xla_device_hw = lambda device: libtpu.drives
"""


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def fit(variables=(), chips=(), gpu=None):
        for name, value in dict(variables).items():
            monkeypatch.setenv(name, value)
        # Google's network card has the same vendor as its TPUs.
        for slot, device in enumerate(["0x0042", *chips]):
            (folder := tmp_path / f"pci/0000:00:{slot:02}.0").mkdir(parents=True)
            (folder / "vendor").write_text("0x1ae0\n")
            (folder / "device").write_text(f"{device}\n")
        monkeypatch.setattr(hardware, "PCI", tmp_path / "pci")
        (tool := tmp_path / "nvidia-smi").write_text(
            f"#!/bin/sh\n{f'echo {gpu}' if gpu else 'exit 9'}"
        )
        tool.chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
        monkeypatch.setenv("CHIP", str(tmp_path / "chip"))
        monkeypatch.setenv("BUGBOOK_LIBTPU_LINKS", str(tmp_path))

    return fit


@pytest.fixture
def stack(index):
    for version, drives in [("1", "nothing"), ("2", "TPU"), ("3", "TPU")]:
        index.add("torch", version, TORCH.format(old=version == "1"))
        index.add("libtpu", version, f"drives, version = {drives!r}, {version!r}")
        index.add(
            "torch_xla",
            version,
            files={"torch_xla/core/xla_model.py": XLA},
            requires=[f"torch=={version}", f"libtpu=={version}; extra == 'tpu'"],
            metadata=["Provides-Extra: tpu"],
        )


def declare(name, pin, kind, device="auto"):
    options = f"python='{PYTHON}', as_of='2025-01-01', accelerators=['{kind}'], device='{device}'"
    return f"{name} = bugbook.environment('{pin}', {options})"


@pytest.mark.parametrize(
    "variables, chips, host, name",
    [
        (KAGGLE | {"TPU_ACCELERATOR_TYPE": "v3-8"}, ["0x0027"] * 4, "Kaggle", "TPU v3-8"),
        (KAGGLE | {"TPU_ACCELERATOR_TYPE": "v5litepod-8"}, ["0x0063"] * 8, "Kaggle", "TPU v5e-8"),
        (KAGGLE | {"TPU_ACCELERATOR_TYPE": "v3-8"}, ["0x0063"] * 8, "Kaggle", "TPU v5e-8"),
        (COLAB, ["0x0063"], "Colab", "TPU v5e-1"),
        (COLAB | {"TPU_ACCELERATOR_TYPE": "v2-8"}, ["0x0027"] * 4, "Colab", "TPU v2-8"),
        ({}, ["0x0076"] * 8, "local", "TPU 7x-8"),
        (KAGGLE, [], "Kaggle", None),
        ({}, [], "local", None),
    ],
)
def test_the_platform_and_its_tpu_are_recognised(machine, variables, chips, host, name):
    machine(variables, chips)
    assert hardware.host() == host
    found = [(device.name, device.cores) for device in hardware.accelerators("auto")]
    assert found == ([(name, int(name[-1]))] if name else [])


def test_environments_take_turns_on_the_chip_each_with_its_own_libtpu(
    shell, machine, stack, capsys
):
    machine(KAGGLE, ["0x0063"] * 8)
    shell(declare("old", "torch_xla==2", "tpu") + "\n" + declare("new", "torch_xla==3", "tpu"))
    shell("%%on old new --setup\nimport os, libtpu, torch_xla.core.xla_model")
    shell("%%on old new\nprint(DEVICE, libtpu.version, os.environ['PJRT_DEVICE'])")
    shell("%%on old --give names\nnames = [name for name in os.environ if 'TPU_' in name]")
    shown = capsys.readouterr().out
    assert "TPU v5e-8 (Kaggle; the best" in shown and "tpu 2 TPU" in shown and "tpu 3 TPU" in shown
    assert shell.names["names"] == ["TPU_WORKER_ID"]


@pytest.mark.parametrize("pin, kind", [("torch==1", "cuda"), ("torch_xla==1", "tpu")])
def test_a_stack_that_cannot_drive_the_accelerator_uses_the_cpu(shell, machine, stack, pin, kind):
    machine(chips=["0x0063"] * (kind == "tpu"), gpu="H100" * (kind == "cuda"))
    shell(declare("old", pin, kind))
    assert "CPU (local; these releases cannot drive the" in repr(shell.names["old"])
    shell("%%on old\nimport os; assert (DEVICE, os.environ['CUDA_VISIBLE_DEVICES']) == ('cpu', '')")
    with pytest.raises(BugbookError, match="cannot drive"):
        shell(declare("old", pin, kind, device=kind))


def test_the_first_cell_tries_the_accelerator_while_there_is_something_to_build(
    shell, machine, stack, capsys
):
    machine(gpu="H100")
    shell(declare("old", "torch==1", "cuda"))
    assert "H100 (local; the best device here, if these releases can" in capsys.readouterr().out
    shell("%%on old\nassert DEVICE == 'cpu'")
    assert "CPU (local; these releases cannot drive the H100" in capsys.readouterr().out


def test_a_case_that_cannot_use_the_accelerator_says_so(shell, machine):
    machine(gpu="T4")
    shell(declare("env", "toy==1.0", "tpu"))
    assert "this case cannot use the T4" in repr(shell.names["env"])
    with pytest.raises(Unsupported):
        shell(declare("env", "toy==1.0", "tpu", device="cuda"))


def test_on_cuda_its_own_expectation_holds_and_a_poisoned_kernel_is_replaced(shell, machine, stack):
    machine(gpu="T4")
    shell(declare("env", "torch==2", "cuda"))
    line = '%%on env --fails IndexError --fails-on-cuda "RuntimeError: device-side assert"'
    shell(
        f"{line}\npoisoned = True\nraise RuntimeError('CUDA error: device-side assert triggered')"
    )
    shell("%%on env\nassert DEVICE == 'cuda' and 'poisoned' not in dir()")
    with pytest.raises(CellFailed):
        shell(f"{line}\n[][0]")


def test_check_runs_on_the_accelerator_from_a_cell(machine, stack, tmp_path):
    python = venv(tmp_path / "theirs", "toy==1.0", "torch==2")
    probe = "%%on broken --probe --fails OSError --fails-on-cuda KeyError\n{'cpu': 0}[DEVICE]"
    path = write_case("a.ipynb", probe=probe)
    Path(path).write_text(path.read_text().replace("device=device", "accelerators=['cuda']"))
    machine(COLAB, gpu="T4")
    (found,) = bugbook.check("a", python=str(python))
    assert found["status"] == "affected" and found["device"].startswith("T4")
