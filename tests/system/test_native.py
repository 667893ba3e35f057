"""Native code on machines unlike its authors': a new glibc, a CUDA toolkit, a space in a path."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import NOTEBOOKS, PYTHON, ROOT, venv

from bugbook.cases.catalog import Case
from bugbook.envs import installer
from bugbook.envs.plans import Plan
from bugbook.system import hardware, native, variables

pytestmark = pytest.mark.skipif(hardware.system() != "linux-x86_64", reason="builds ELF files")


def library(path, source, *flags):
    path.parent.mkdir(parents=True, exist_ok=True)
    command = ["gcc", "-shared", "-fPIC", "-o", path, "-xc", "-", *flags]
    subprocess.run(command, input=source, text=True, check=True)


def run(env, *command):
    return subprocess.run(command, env=env, capture_output=True, text=True)


def built(case, version):
    declared = Case(NOTEBOOKS / f"{case}.ipynb").environments.values()
    return Plan(next(pins for pins in declared if pins.version == version)).build()


@pytest.fixture
def packages(tmp_path):
    venv(tmp_path / "env")
    return tmp_path / f"env/lib/python{PYTHON}/site-packages"


def test_locked_cuda_libraries_outrank_a_toolkit_and_nothing_else_moves(
    packages, tmp_path, monkeypatch
):
    locked = packages / "nvidia/nvjitlink/lib"
    library(locked / "libjit.so", "int newer() { return 7; }")
    library(tmp_path / "toolkit/libjit.so", "int older() { return 0; }")
    links = (f"-L{locked}", "-ljit", f"-Wl,--enable-new-dtags,-rpath,{locked}")
    library(packages / "torch.so", "int newer(); int f() { return newer(); }", *links)
    load = (tmp_path / "env/bin/python", "-c", f"import ctypes; ctypes.CDLL('{packages}/torch.so')")
    assert "nvidia" not in variables.for_pinned(tmp_path / "env")["LD_LIBRARY_PATH"]
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}/toolkit:/host/dist-packages/torch/lib")
    assert "undefined symbol" in run(os.environ, *load).stderr
    env = variables.for_pinned(tmp_path / "env")
    assert run(env, *load).returncode == 0
    assert "/toolkit" in env["LD_LIBRARY_PATH"] and "/host/" not in env["LD_LIBRARY_PATH"]


@pytest.mark.parametrize("glibc", [(2, 40), (2, 41)])
@pytest.mark.parametrize("stack", ["execstack", "noexecstack"])
def test_a_stack_is_made_executable_only_where_it_must_be(packages, monkeypatch, glibc, stack):
    library(packages / "old/libold.so.1", "int f() { return 0; }", f"-Wl,-z,{stack}")
    (packages / "old-1.dist-info").mkdir()
    (packages / "script.so").write_text("INPUT(a linker script)")
    (packages / "old-1.dist-info/RECORD").write_text("gone.so,,\nscript.so,,\nold/libold.so.1,,\n")
    monkeypatch.setattr(native, "_glibc", lambda: glibc)
    monkeypatch.setenv("GLIBC_TUNABLES", "mine=1")
    cure = "glibc.rtld.execstack=2:" if (glibc, stack) == ((2, 41), "execstack") else ""
    assert variables.for_pinned(packages.parents[2])["GLIBC_TUNABLES"] == f"{cure}mine=1"


@pytest.fixture
def debian_13(tmp_path):
    """The start of a command that runs a program under Debian 13's glibc, 2.41."""
    keys = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
    if not shutil.which("apt-get") or not keys.exists():
        pytest.skip("fetching Debian's libc6 needs apt and Debian's keys")
    Path("lists/partial").mkdir(parents=True)
    Path("sources").write_text(f"deb [signed-by={keys}] http://deb.debian.org/debian trixie main")
    places = {"Etc::sourcelist": "sources", "Etc::sourceparts": "none", "State::lists": "lists"}
    places |= {"State::status": os.devnull, "Cache": "."}
    apt = ["apt-get", "-qq", *(f"-oDir::{key}={tmp_path / path}" for key, path in places.items())]
    subprocess.check_call([*apt, "update"])
    subprocess.check_call([*apt, "download", "libc6"])
    subprocess.check_call(["dpkg-deb", "-x", *Path().glob("libc6*.deb"), "libc"])
    lib = tmp_path / "libc/usr/lib/x86_64-linux-gnu"
    return lib / "ld-linux-x86-64.so.2", "--library-path", lib


@pytest.mark.real
@pytest.mark.slow
@pytest.mark.parametrize("version", ["1.10.2", "1.11.0"])
def test_old_torch_imports_under_glibc_2_41(debian_13, version):
    environment = built("torch2trt_getitem", version)
    ask = "import json, pathlib; from bugbook.system.variables import for_pinned\n"
    ask += f"print(json.dumps(for_pinned(pathlib.Path('{environment.path}'))))"
    host = os.environ | {"PYTHONPATH": str(ROOT / "helpers")}
    env = json.loads(run(host, *debian_13, sys.executable, "-c", ask).stdout)
    load = (*debian_13, environment.python, "-c", "import torch")
    assert "cannot enable executable stack" in run(os.environ, *load).stderr
    assert run(env, *load).returncode == 0
    environment.close()


@pytest.mark.real
@pytest.mark.slow
def test_torch_2_5_imports_beside_cuda_12_1(tmp_path, monkeypatch):
    environment = built("tpu_eager_expand", "2.5.0")
    toolkit = ("--target", "toolkit", "nvidia-nvjitlink-cu12==12.1.105")
    installer.uv("pip", "install", "--python", environment.python, *toolkit)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "toolkit/nvidia/nvjitlink/lib"))
    load = (environment.python, "-c", "import torch")
    assert "undefined symbol" in run(os.environ, *load).stderr
    assert run(variables.for_pinned(environment.path), *load).returncode == 0
    environment.close()


@pytest.mark.real
def test_iree_links_from_a_path_that_a_shell_would_split(tmp_path):
    python = venv(tmp_path / "Zoë's cache (old)", "iree-base-compiler==3.1.0")
    Path("a.mlir").write_text(
        "func.func @f(%a: tensor<4xf32>) -> tensor<4xf32> {\n"
        "%0 = arith.addf %a, %a : tensor<4xf32>\nreturn %0 : tensor<4xf32> }"
    )
    code = "import iree.compiler as c; c.compile_file('a.mlir', target_backends=['llvm-cpu'])"
    assert "Linking failed" in run(os.environ, python, "-c", code).stderr
    done = run(variables.for_pinned(python.parents[1]), python, "-c", code)
    assert done.returncode == 0, done.stderr
    shutil.rmtree(python.parents[1])
