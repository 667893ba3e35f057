"""An edit to an installed file stays where it was made, and bugbook's hook alters nothing."""

import shutil
import subprocess

import pytest
from support import BUGGY, PYTHON, venv

from bugbook.envs import sharing
from bugbook.envs.pins import declare
from bugbook.envs.plans import Plan
from bugbook.system import cache

FILES = {"big/__init__.py": BUGGY, "big/native.so": "x" * 2_000_000}


def plan(*requirements):
    return Plan(declare(*requirements, python=PYTHON, as_of="2025-01-01"))


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("own_cache", [False, True])
def test_an_edit_never_passes_for_the_release(index, tmp_path, monkeypatch, name, own_cache):
    index.add("big", "1.0", files=FILES)
    if own_cache:
        monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "their cache"))
        theirs = venv(tmp_path / "theirs", "big").parents[1]
    edited = plan("big==1.0").build()
    (edited.packages / name).write_text("edited")
    for other in (plan("big==1.0", "toy"), plan("big==1.0")):
        assert (other.build().packages / name).read_text() == FILES[name]
    if own_cache:
        assert next(theirs.rglob(name)).read_text() == FILES[name]
    assert (edited.packages / name).read_text() == "edited"
    edited.close()
    said = []
    again = plan("big==1.0").build(said.append)
    assert again.path == edited.path and (again.packages / name).read_text() == FILES[name]
    assert "was edited" in said[0]
    assert next((cache.root() / "edits").rglob(name)).read_text() == "edited"


def test_an_edit_is_noticed_in_each_package_that_has_the_same_library(index):
    for version in ("1.0", "2.0"):
        index.add("big", version, files=FILES)
    plan("big==2.0").build()
    edited = plan("big==1.0").build()
    assert sharing.written_to(edited.installed()) == []
    (edited.packages / "big/native.so").write_text("y" * 2_000_000)
    assert sharing.written_to(edited.installed()) == ["big"]
    for version in ("1.0", "2.0"):
        library = plan(f"big=={version}", "toy").build().packages / "big/native.so"
        assert set(library.read_text()) == {"x"}


@pytest.mark.parametrize("own_cache", [False, True])
def test_large_native_libraries_are_shared(index, tmp_path, monkeypatch, own_cache):
    index.add("big", "1.0", files=FILES)
    if own_cache:
        monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "their cache"))
    one, other = (plan("big==1.0", *more).build().packages for more in ([], ["toy"]))
    assert (one / "big/native.so").samefile(other / "big/native.so")


@pytest.mark.parametrize("own_cache", [False, True])
def test_a_restored_cache_gives_each_package_its_own_library(
    index, tmp_path, monkeypatch, own_cache
):
    if own_cache:
        monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "their cache"))
    for name in "ab":
        index.add(name, "1.0", files={f"{name}/native.so": name * 2_000_000})
    first = plan("a==1.0", "b").build().packages / "a/native.so"
    # 0.2.0 named each stored library by an inode number. A restored archive has other numbers.
    for wheel in tmp_path.glob("**/archive-v*/*/b/native.so"):
        status = wheel.stat()
        name = cache.digest(status.st_ino, not own_cache or status.st_mtime_ns)
        shutil.copy2(first, cache.folder("libraries") / name)
    assert len(list(cache.folder("libraries").iterdir())) == 3
    assert set((plan("b==1.0").build().packages / "b/native.so").read_text()) == {"b"}


@pytest.mark.parametrize(
    "source",
    [
        'PATTERN = "\\d"',
        "x = 1 is 1",
        "import warnings; warnings.warn('old', stacklevel=2)",
        "(",
        "",
    ],
)
@pytest.mark.parametrize("action", ["error", "default"])
def test_an_import_warns_and_fails_as_under_plain_python(index, tmp_path, source, action):
    index.add("lib", "1.0", source)
    ours, theirs = plan("lib==1.0").build().python, venv(tmp_path / "theirs", "lib")

    def said(python):
        command = [python, "-B", f"-W{action}", "-c", "import lib"]
        done = subprocess.run(command, capture_output=True, text=True)
        return done.returncode, done.stderr.replace(str(python.parents[1]), "").splitlines()[-2:]

    assert said(ours) == said(ours) == said(theirs)
