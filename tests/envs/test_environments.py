"""Locks, and environments that are built in spite of everything."""

import json
import os
import shlex
import shutil
import ssl
import subprocess
from pathlib import Path

import pytest
import trustme
from support import (
    BUGBOOK,
    BUGGY,
    PYTHON,
    answer,
    bugbook,
    leftovers,
    refusal,
    start,
    until,
    write_case,
)

from bugbook.cases.catalog import Case
from bugbook.envs import pythons
from bugbook.envs.environments import Environment, disk_usage
from bugbook.envs.pins import declare
from bugbook.envs.plans import Plan
from bugbook.system import cache, hardware
from bugbook.system.errors import BugbookError, Unsupported

FETCH = ("envs", "--fetch", "a.ipynb")


@pytest.fixture
def plan(index):
    """A locked case whose wheel is not in the cache yet."""
    index.files["toy"].clear()
    index.add("toy", "1.0", BUGGY, files={f"toy/m{n}.py": "#" * 3000 for n in range(800)})
    assert bugbook("lock", write_case("a.ipynb")).returncode == 0
    shutil.rmtree(cache.root() / "wheels")
    return Plan(Case(Path("a.ipynb")).broken)


def works(plan):
    environment = plan.build()
    code = subprocess.call([environment.python, "-c", "import toy.m0, toy.m799"])
    environment.close()
    return code == 0


def test_a_lock_line_without_sizes_is_installed(plan):
    (lock,) = Path("locks").iterdir()
    for comment in ("", "# via my-project"):
        lock.write_text(lock.read_text().splitlines()[-1].partition("#")[0] + comment)
        assert [wheel.pin for wheel in Plan(plan.pins).wheels] == ["toy==1.0"]


def test_a_lock_has_hashes_and_no_address(plan):
    (lock,) = Path("locks").iterdir()
    assert "toy==1.0 --hash=sha256:" in lock.read_text() and "://" not in lock.read_text()
    lock.write_bytes(b"\xef\xbb\xbf" + lock.read_bytes().replace(b"\n", b"\r\n"))
    assert Plan(plan.pins).wheels == plan.wheels


@pytest.mark.parametrize("moment", ["pyvenv.cfg", "requirements.txt", "lib/*/*/toy/m*.py"])
def test_a_build_that_is_killed_midway_is_never_used(plan, moment):
    folder = cache.root() / "envs" / plan.name
    for _ in range(5):  # The build can outrun the kill on a busy machine.
        shutil.rmtree(cache.root())
        build = start(*FETCH)
        while not any(folder.glob(moment)):
            assert build.poll() is None
        build.kill()
        build.communicate()
        until(lambda: not leftovers(), seconds=5)
        if not plan.was_built():
            break
    assert folder.exists() and not plan.was_built()
    assert works(plan)


def test_fetches_that_need_one_environment_build_it_once(plan):
    runs = [start(*FETCH) for _ in range(3)]
    said = "".join(run.communicate()[1] for run in runs)
    assert [run.returncode for run in runs] == [0, 0, 0] and said.count("Building") == 1
    assert works(plan)


def test_a_full_disk_is_named_and_the_next_run_works(plan, tmp_path):
    if subprocess.call(["unshare", "-rm", "true"]):
        pytest.skip("mounting a small disk needs user namespaces")
    fetch = shlex.join([*BUGBOOK, *FETCH])
    script = f"""mkdir small && mount -t tmpfs -o size=1m none small && export BUGBOOK_HOME=small
        {fetch}; echo "first $?"; mount -o remount,size=100m small; {fetch}; echo "second $?" """
    done = subprocess.run(["unshare", "-rm", "sh", "-c", script], capture_output=True, text=True)
    assert "first 2" in done.stdout and "second 0" in done.stdout
    assert "the disk is full" in done.stderr


@pytest.mark.parametrize("victim", ["**/toy/m799.py", "bin/python", "pyvenv.cfg"])
def test_a_half_deleted_environment_is_rebuilt_without_the_index(plan, index, victim):
    next(plan.build().path.glob(victim)).unlink()
    index.fault = "failing"
    assert not Environment(plan.name).is_whole() and works(plan)


def test_an_environment_whose_interpreter_has_gone_is_rebuilt(plan, tmp_path, monkeypatch):
    copy = tmp_path / f"pyenv/versions/{PYTHON}.99"
    real = pythons.find(PYTHON)
    (copy / "bin").mkdir(parents=True)
    shutil.copy(real, copy / f"bin/python{PYTHON}")
    (copy / "lib").symlink_to(real.parents[1] / "lib")
    monkeypatch.setenv("PYENV_ROOT", str(tmp_path / "pyenv"))
    assert plan.build().python.resolve().is_relative_to(copy)
    shutil.rmtree(copy)
    assert not Environment(plan.name).is_whole() and works(plan)


def test_a_python_that_cannot_be_had_is_named():
    with pytest.raises(BugbookError, match="Python 3.99 is not installed"):
        pythons.find("3.99")


def test_prune_spares_what_is_in_use_and_all_that_is_not_ours(plan, tmp_path):
    theirs = tmp_path / ".home/envs/mine/notes.txt"
    theirs.parent.mkdir(parents=True)
    theirs.write_text("keep")
    wait = "%%on broken\nimport os, time\nopen('running', 'w').close()\n"
    wait += "while os.path.exists('running'): time.sleep(0.01)\nimport toy.m5"
    run = start("run", write_case("b.ipynb", wait))
    until(Path("running").exists)
    assert [found["name"] for found in answer("envs", "--prune")] == [plan.name]
    Path("running").unlink()
    assert run.communicate() and run.returncode == 0
    assert answer("envs", "--prune") == [] and theirs.read_text() == "keep"
    assert not list(cache.root().rglob("m5.py"))


def test_a_file_that_environments_share_is_counted_once():
    for name in "ab":
        Path(name, "deep").mkdir(parents=True)
    Path("a/deep/wheel").write_bytes(os.urandom(2**20))
    os.link("a/deep/wheel", "b/wheel")
    assert disk_usage(Path("a"), Path("b"), Path("gone")) == ([2**20, 2**20, 0], 2**20)


@pytest.mark.parametrize("fault", ["down", "slow", "failing"])
def test_a_bad_index_is_named_and_the_next_run_works(plan, index, monkeypatch, fault):
    with monkeypatch.context() as patch:
        patch.setenv("UV_HTTP_TIMEOUT", "1")
        patch.setattr(index, "fault", fault)
        if fault == "down":
            patch.setenv("UV_DEFAULT_INDEX", "http://127.0.0.1:1/simple")
        assert "index is unreachable, slow or failing" in refusal(*FETCH)
    assert works(plan)


def test_a_wheel_that_differs_from_its_lock_is_refused(plan, index):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(index, "files", {})
        patch.setattr(index, "wheels", {})
        index.add("toy", "1.0", "tampered = True")
        assert "does not have the hash in the lock" in refusal(*FETCH)
    assert not Environment(plan.name).is_whole() and works(plan)


def test_with_everything_cached_a_run_asks_the_index_nothing(plan, index):
    bugbook(*FETCH)
    index.requests.clear()
    assert bugbook("run", "a.ipynb").returncode == 0 and not index.requests


def test_pips_index_and_its_password_are_used_and_never_shown(plan, index, monkeypatch):
    index.login = "me:opensesame"
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    monkeypatch.setenv("PIP_INDEX_URL", index.url.replace("//", "//me:wrongword@"))
    assert "wrongword" not in (said := refusal(*FETCH)) and "refused access" in said
    monkeypatch.setenv("PIP_INDEX_URL", index.url.replace("//", "//me:opensesame@"))
    assert works(plan)


def test_a_system_without_wheels_is_skipped_with_the_reason(index, monkeypatch):
    index.files["toy"].clear()
    other = "macosx_11_0_arm64" if hardware.system() != "macos-arm64" else "linux_x86_64"
    index.add("toy", "1.0", BUGGY, tag=f"py3-none-{other}")
    (case,) = answer("run", write_case("a.ipynb"))["cases"]
    assert case["status"] == "skipped" and f"no {hardware.system()} wheel of toy" in case["reason"]
    monkeypatch.setattr(hardware, "system", lambda: "windows-amd64")
    with pytest.raises(Unsupported, match="WSL"):
        Plan(Case(Path("a.ipynb")).broken)


def test_cuda_only_packages_are_left_out_elsewhere(index):
    index.add("extra", "1.0")
    pins = declare("toy==1.0", "extra", python=PYTHON, as_of="2025-01-01", cuda_only=["extra"])
    assert [len(Plan(pins, device).wheels) for device in ("cpu", "cuda")] == [1, 2]


def test_the_cpu_torch_backend_is_fetched_through_the_users_proxy(index, monkeypatch):
    index.add("nvidia_cublas", "1.0")
    index.add("torch", "2.4.0", "build = 'cuda'", requires=["nvidia-cublas"])
    pins = declare("torch==2.4.0", "toy==1.0", python=PYTHON, as_of="2025-01-01")
    assert len(Plan(pins).wheels) == 3
    index.add("torch", "2.4.0+cpu", "build = 'cpu'")
    authority = trustme.CA()

    def tls(host):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(host).configure_cert(context)
        return context

    index.tls = tls
    authority.cert_pem.write_to_path("ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", os.path.abspath("ca.pem"))
    monkeypatch.setenv("HTTPS_PROXY", index.url.removesuffix("/simple"))
    monkeypatch.setenv("UV_TORCH_BACKEND", "cpu")
    environment = Plan(pins).build()
    assert (
        subprocess.check_output([environment.python, "-c", "from torch import *; print(build)"])
        == b"cpu\n"
    )
    assert "/whl/cpu/torch/" in index.requests and not list(environment.path.rglob("nvidia*"))


def test_bytecode_is_shared_and_a_damaged_entry_is_compiled_again(index):
    index.add("toy", "3.0", BUGGY + "where = half.__code__.co_filename")
    index.add("toy", "4.0", BUGGY + "where = half.__code__.co_filename")
    counts = []
    for version in ("3.0", "4.0", "3.0"):
        environment = Plan(declare(f"toy=={version}", python=PYTHON, as_of="2025-01-01")).build()
        show = "import toy; print(repr(toy.where == toy.__file__).lower())"
        assert json.loads(subprocess.check_output([environment.python, "-c", show]))
        entries = list(cache.root().glob("bytecode/*/*"))
        counts.append(len(entries))
        for entry in entries * (version == "4.0"):
            entry.write_bytes(entry.read_bytes()[:20])
    assert counts[0] == counts[1] == counts[2] > 0
