"""Which uv is used, what it can resolve, and what is said when it cannot download."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import tomli
from support import PYTHON, ROOT, venv

from bugbook.envs import installer, missing, pythons
from bugbook.envs.pins import declare
from bugbook.envs.plans import Plan
from bugbook.system.errors import BugbookError

WHICH = "from bugbook.envs import installer; print(installer.executable())"


def fake_uv(version):
    return f"#!/bin/sh\necho uv {version}\n"


def test_what_is_fetched_is_what_the_project_declares():
    declared = tomli.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert {installer.UV, *missing.REQUIREMENTS.values()} <= set(declared)


def test_a_uv_outside_the_range_is_neither_used_nor_fetched(index, tmp_path):
    for version in ("0.11.0", "0.12.5", "0.99.0"):
        index.add("uv", version, files={f"uv-{version}.data/scripts/uv": fake_uv(version)})
    # The host has pip and an old uv, both importable and on PATH.
    python = venv(tmp_path / "host")
    (python.parent / "uv").write_text(fake_uv("0.9.0"))
    (python.parent / "uv").chmod(0o755)
    Path("path").mkdir()
    Path("path/uv.py").write_text(f"find_uv_bin = lambda: '{python.parent}/uv'")
    Path("path/pip").symlink_to(Path(pytest.importorskip("pip").__file__).parent)
    env = os.environ | {"PATH": str(python.parent), "PIP_INDEX_URL": index.url}
    env |= {"PIP_CONFIG_FILE": os.devnull}
    (next(tmp_path.glob("host/lib/*/site-packages")) / "more.pth").write_text(
        f"{tmp_path}/path\n{ROOT}/helpers"
    )

    def chosen():
        return Path(subprocess.check_output([python, "-c", WHICH], env=env, text=True).strip())

    assert chosen().read_text() == fake_uv("0.12.5")
    (python.parent / "uv").write_text(fake_uv("0.14.1"))
    assert chosen() == python.parent / "uv"


@pytest.mark.parametrize("which", ["installed", pytest.param("oldest", marks=pytest.mark.slow)])
def test_libtpus_pre_release_resolves_beside_its_placeholder(index, monkeypatch, tmp_path, which):
    if which == "oldest":
        pin = "uv=={}.{}.0".format(*installer.UV_FROM)
        subprocess.check_call([sys.executable, "-m", "pip", "install", "-q", "-t", "old", pin])
        monkeypatch.setattr(installer, "executable", lambda: str(tmp_path / "old/bin/uv"))
    index.add("libtpu_nightly", "0.1.dev20240612", "real = True")
    name = "libtpu_nightly-0.1.dev20240612-py3-none-any.whl"
    Path(name).write_bytes(index.wheels[name])
    index.files["libtpu-nightly"].clear()
    index.add("libtpu_nightly", "0.0.1", "real = False")
    needs = ["libtpu-nightly==0.1.dev20240612; extra == 'tpu'"]
    index.add("torch_xla", "2.4.0", requires=needs, metadata=["Provides-Extra: tpu"])
    monkeypatch.setenv("BUGBOOK_LIBTPU_LINKS", str(tmp_path))
    environment = Plan(
        declare("torch_xla==2.4.0", python=PYTHON, as_of="2025-01-01"), "tpu"
    ).build()
    subprocess.check_call([environment.python, "-c", "from libtpu_nightly import *; assert real"])
    environment.close()


@pytest.mark.parametrize("kaggle", [True, False])
def test_without_a_network_kaggles_readers_are_sent_to_the_switch(index, monkeypatch, kaggle):
    if kaggle:
        monkeypatch.setenv("KAGGLE_KERNEL_RUN_TYPE", "Interactive")
    index.fault = "failing"
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "manual")
    monkeypatch.setenv("UV_PYTHON_INSTALL_MIRROR", index.url)
    monkeypatch.setattr(pythons, "installed", lambda version: None)
    with pytest.raises(BugbookError) as python:
        pythons.find("3.9")
    with pytest.raises(BugbookError) as package:
        installer.resolve(["toy"], "--python", sys.executable)
    assert any("cpython-3.9" in request for request in index.requests)
    assert [str(error.value).count("Internet") for error in (python, package)] == [kaggle, kaggle]
    assert ("pyenv" in str(python.value)) != kaggle
