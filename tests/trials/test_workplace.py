"""A trial harms nothing, reads what plain Python would, and leaves nothing for the next."""

import json
import os
import re
import shlex
import shutil
import sqlite3
import subprocess
from pathlib import Path

import pytest
from histories import RIGHT, SCRIPT, edges, write
from support import BUGBOOK, PROBE, answer, bugbook, refusal, write_case

from bugbook.system import snapshots
from bugbook.trials import inventory
from bugbook.trials.inventory import Inventory

SPOIL = """import lib, os, pathlib, shutil, sys
here, home = pathlib.Path(__file__).parent, pathlib.Path.home()
for path in ['big.ckpt', '.history', '../data/n', 'linked/kept', sys.argv[1], home / '.tool/rc']:
    assert open(path).read().startswith('real'), path
    open(path, 'w').write('spoiled')
shutil.rmtree('.work')
for folder in [here, home / '.cache', os.environ['NUMBA_CACHE_DIR'], lib.__path__[0]]:
    os.makedirs(f'{folder}/left')
lib.half(4)
open(lib.__file__, 'a').write('\\nraise OSError')
"""
SEARCH = ("bisect", "repro.py", "lib==2.0")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("PYENV_ROOT", os.environ.get("PYENV_ROOT", os.path.expanduser("~/.pyenv")))
    monkeypatch.setenv("HOME", str(tmp_path / "me"))
    (tmp_path / "me").mkdir()
    return tmp_path / "me"


@pytest.fixture
def project(history, home, monkeypatch):
    (home / "project").mkdir()
    monkeypatch.chdir(home / "project")
    history("gbg")
    return home / "project"


def git(*words):
    who = ["-c", "user.name=A", "-c", "user.email=a@example.invalid"]
    return subprocess.check_output(["git", *who, *words], text=True)


def test_the_users_files_are_untouched_and_each_trial_starts_clean(
    landlock, history, tmp_path, monkeypatch
):
    history("gbg")
    names = ["p/code/.history", "p/data/n", "p/data/m", "p/code/.work/x", "me/.tool/rc"]
    write(dict.fromkeys([*names, "elsewhere/kept"], "real") | {"p/setup.py": ""})
    write({"p/code/repro.py": SPOIL, "p/code/big.ckpt": "real" * 7_000_000})
    os.symlink(tmp_path / "elsewhere", "p/code/linked")
    os.symlink("..", "p/code/loop")
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "elsewhere/numba"))
    before = [snapshots.take(Path(name)) for name in ("p", "elsewhere", "me")]
    assert edges(*SEARCH[1:], "-j1", "--", tmp_path / "p/data/m", cwd="p/code") == RIGHT
    assert [snapshots.take(Path(name)) for name in ("p", "elsewhere", "me")] == before
    assert not list(tmp_path.glob(".home/*/e*/*"))
    write({"p/code/repro.py": SCRIPT})  # The wheel cache has not been written to either.
    assert edges(*SEARCH[1:], cwd="p/code") == RIGHT


@pytest.mark.parametrize("place", ["project/out", "results"])
@pytest.mark.parametrize(
    "harm",
    [
        "open(path, 'w')",
        "os.remove(path)",
        "os.truncate(path, 0)",
        "os.chmod(path, 0)",
        "os.replace('config.json', path)",
        "shutil.rmtree(os.path.dirname(path))",
        "sqlite3.connect(path).execute('drop table t')",
    ],
)
def test_a_write_to_a_real_file_is_denied_and_named(landlock, project, home, place, harm):
    (real := home / place / "kept.db").parent.mkdir()
    sqlite3.connect(real).execute("create table t (n)").connection.close()
    code = f"import json, os, shutil, sqlite3\npath = json.load(open('config.json'))\n{harm}\n"
    write({"config.json": json.dumps(str(real)), "repro.py": code + SCRIPT})
    before = snapshots.take(home)
    assert re.search(rf"denied a write to \S*{real.parent.name}.*--share", refusal(*SEARCH))
    assert snapshots.take(home) == before


@pytest.mark.parametrize("place", ["project", "runs"])
def test_what_another_program_writes_is_denied_or_its_original_is_kept(landlock, project, place):
    real = project.with_name(place) / "model"
    harm = f"import subprocess\nsubprocess.run('echo junk > {real}', shell=True, check=True)"
    write({real: "precious", "repro.py": harm})
    said = refusal(*SEARCH)
    kept = real if landlock else re.search(r"original is kept as (\S+)\. ", said)[1]
    assert "model" in said and Path(kept).read_text() == "precious"


def test_a_denied_write_that_the_test_survives_is_reported(landlock, project, home):
    write({"repro.py": f"try: open('{home}/log', 'w')\nexcept OSError: pass\n"})
    assert "not allowed to write to ~/log" in bugbook(*SEARCH, "--to=2").stdout


def test_paths_in_variables_and_urls_lead_into_the_copy(landlock, project, home, monkeypatch):
    (home / "link").symlink_to(project)
    monkeypatch.setenv("PWD", str(home / "link"))
    monkeypatch.setenv("OUTPUT", f"{home}/link/a")
    code = "import os, sys\nopen(os.environ['OUTPUT'], 'w'), open(sys.argv[1][10:], 'w')\n"
    write({"a": "real", "b": "real", "repro.py": code + SCRIPT})
    assert edges(*SEARCH[1:], "--", f"sqlite:///{project}/b") == RIGHT
    assert [Path(name).read_text() for name in "ab"] == ["real", "real"]


def test_git_cannot_climb_out_of_the_copy(landlock, project, home, monkeypatch):
    monkeypatch.setenv("BUGBOOK_HOME", str(home / ".cache"))
    write({home / "thesis": "committed"})
    for words in (["init"], ["add", "thesis"], ["commit", "-m", "Begin"]):
        git("-C", home, *words)
    write(
        {home / "thesis": "more", "repro.py": "import os\nos.system('git reset --hard')\n" + SCRIPT}
    )
    bugbook(*SEARCH)
    assert (home / "thesis").read_text() == "more"


@pytest.mark.parametrize("linked", [False, True], ids=["clone", "worktree"])
def test_the_copy_has_a_repository_of_its_own(landlock, project, home, linked):
    steps = "git log --format=%s | grep -x Begin && grep more a && git checkout -b new"
    steps += " && git reset --hard && git -c user.name=A -c user.email=a commit --allow-empty -m B"
    write({"a": "committed", "repro.py": f"import os\nassert not os.system({steps!r})\n{SCRIPT}"})
    for words in (["init"], ["add", "a"], ["commit", "-m", "Begin"]):
        git(*words)
    if linked:
        git("worktree", "add", "../tree")
        os.chdir(Path(shutil.move("repro.py", "../tree")).parent)
    write({"a": "more"})

    def contents():
        return {path: path.read_bytes() for path in home.rglob("*") if path.is_file()}

    before = contents()
    assert edges(*SEARCH[1:], "-j1") == RIGHT
    assert contents() == before


def test_large_data_is_read_in_place_or_is_said_to_be_left_out(landlock, project):
    with open("huge.bin", "wb") as file:
        file.truncate(20 * 10**9)
    write({"repro.py": "open('huge.bin').close()\n" + SCRIPT})
    if not landlock:
        assert "--share huge.bin lets" in refusal(*SEARCH)
    assert edges(*SEARCH[1:], *([] if landlock else ["--share", "huge.bin"])) == RIGHT
    write({f"samples/{n}": "" for n in range(inventory.MOST_FILES + 1)})
    write({"repro.py": "import glob, lib\nfor _ in glob.glob('samples/*'): lib.half(4)"})
    write({"old.txt": "lib==1.0", "new.txt": "lib==2.0"})
    for words in (
        SEARCH,
        ("blame", "old.txt", "new.txt", "repro.py"),
        ("explain", *SEARCH[1:], "lib==3"),
    ):
        done = bugbook(*words, "--match=ValueError")
        said = "Left out of the test's private copy: huge.bin, samples" in done.stdout + done.stderr
        assert (done.returncode == 0, said) == (landlock, not landlock)


def test_a_file_outside_the_copy_joins_it_when_the_test_needs_that(landlock, project, home):
    write({home / ".tool/deep/state": "real", home / "data/n": "4"})
    code = """import os, lib
state = os.path.expanduser('~/.tool/deep/state')
assert open(state).read() == 'real' and not os.path.exists('../data/new')
open(state, 'w'), open('../data/new', 'w')
lib.half(int(open('../data/n').read()))"""
    write({"repro.py": code})
    before = snapshots.take(home)
    assert edges(*SEARCH[1:]) == RIGHT
    assert snapshots.take(home) == before


def test_a_large_file_is_copied_when_native_code_is_denied_and_names_no_path(sealed, project):
    with open("model.bin", "wb") as file:
        file.truncate(inventory.MOST_BYTES + 1)
    error = "OSError('Permission denied (os error 13)')"
    save = f"if os.system(': 2>/dev/null > model.bin'): raise {error}"
    write({"repro.py": f"import os\n{save}\n{SCRIPT}"})
    assert edges(*SEARCH[1:], "-j1") == RIGHT
    assert os.path.getsize("model.bin") > inventory.MOST_BYTES


def test_downloads_are_shared(landlock, project, home):
    code = "import os\nos.makedirs(hub := os.environ['HF_HUB_CACHE'], exist_ok=True)\n"
    write({"repro.py": code + "open(hub + '/model', 'a')\n" + SCRIPT})
    assert edges(*SEARCH[1:]) == RIGHT
    assert (home / ".cache/huggingface/hub/model").exists()


def test_a_data_set_is_not_copied_and_the_code_beside_it_is(tmp_path, monkeypatch):
    monkeypatch.setattr(inventory, "MOST_FILES", 10)
    monkeypatch.setattr(os.path, "ismount", lambda path: path.endswith("drive"))
    write({f"p/set/{n % 2}/{n}.jpg": "" for n in range(11)})
    write(dict.fromkeys(["p/a.py", "p/a.csv", "p/s/b.py", "p/drive/a.py", "p/env/pyvenv.cfg"], ""))
    write({"p/.pytest_cache/CACHEDIR.TAG": ""})
    found = Inventory([tmp_path / "p"], alone=True)
    assert sorted(map(os.path.relpath, found.files)) == ["p/a.csv", "p/a.py", "p/s/b.py"]
    assert list(map(os.path.relpath, found.linked + found.left_out)) == ["p/drive", "p/set"]


def test_a_full_disk_stops_the_search(history):
    if subprocess.call(["unshare", "-rm", "true"]):
        pytest.skip("mounting a small disk needs user namespaces")
    history(["g", "b", "import tempfile\ntempfile.TemporaryFile().write(bytes(10**7))"])
    search = shlex.join([*BUGBOOK, *SEARCH])
    script = f"mkdir small && mount -t tmpfs -o size=3m none small && TMPDIR=$PWD/small {search}"
    done = subprocess.run(["unshare", "-rm", "sh", "-c", script], capture_output=True, text=True)
    assert done.returncode == 2 and "the disk is full" in done.stderr


def test_a_cases_probe_finds_its_data_and_its_modules(landlock):
    write({"nb/n.txt": "3", "nb/near.py": ""})
    write_case("nb/a.ipynb", probe=PROBE.replace("(3)", "(int(open('n.txt').read()))\nimport near"))
    assert answer("bisect", "nb/a.ipynb")["first_fixed"] == "2.0"
