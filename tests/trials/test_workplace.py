"""A trial works in a private copy: it harms nothing, and leaves nothing for the next."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest
from histories import RIGHT, edges, write
from support import BUGBOOK, PROBE, answer, refusal, write_case

from bugbook.system import snapshots
from bugbook.trials import inventory
from bugbook.trials.inventory import Inventory

SPOIL = """import lib, os, pathlib, shutil, sys
here, home = pathlib.Path(__file__).parent, pathlib.Path.home()
for path in ['big.ckpt', '.history', '../data/n', 'linked/kept', sys.argv[1]]:
    assert open(path).read().startswith('real'), path
    open(path, 'w').write('spoiled')
shutil.rmtree('.work')
for folder in [here, home / '.cache', os.environ['NUMBA_CACHE_DIR'], lib.__path__[0]]:
    os.makedirs(f'{folder}/left')
lib.half(4)
open(lib.__file__, 'a').write('\\nraise OSError')
"""


def test_the_users_files_are_untouched_and_each_trial_starts_clean(history, tmp_path, monkeypatch):
    history("gbg")
    names = ["code/.history", "data/n", "data/m", "code/.work/x"]
    write({f"p/{name}": "real" for name in names} | {"elsewhere/kept": "real", "p/.git/HEAD": ""})
    write({"p/code/repro.py": SPOIL, "p/code/big.ckpt": "real" * 7_000_000})
    os.symlink(tmp_path / "elsewhere", "p/code/linked")
    os.symlink("..", "p/code/loop")
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "elsewhere/numba"))
    before = [snapshots.take(Path(name)) for name in ("p", "elsewhere")]
    assert edges("repro.py", "lib==2.0", "-j1", "--", tmp_path / "p/data/m", cwd="p/code") == RIGHT
    assert [snapshots.take(Path(name)) for name in ("p", "elsewhere")] == before


def test_what_is_left_out_is_named_when_needed_and_can_be_shared(history):
    history("gbg")
    with open("huge.bin", "wb") as file:
        file.truncate(20 * 10**9)
    write({"repro.py": "import lib\nopen('huge.bin').close()\nlib.half(4)"})
    assert "--share huge.bin lets" in refusal("bisect", "repro.py", "lib==2.0")
    assert edges("repro.py", "lib==2.0", "--share", "huge.bin") == RIGHT


def test_a_data_set_is_left_out_and_the_code_beside_it_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr(inventory, "MOST_FILES", 10)
    write({f"p/{n}.jpg": "" for n in range(11)} | {"p/a.py": "", "p/a.csv": "", "p/s/b.py": ""})
    write({"p/env/pyvenv.cfg": "", "p/env/c.py": "", "p/.git/HEAD": ""})
    found = Inventory([tmp_path / "p"])
    assert sorted(map(os.path.relpath, found.files)) == ["p/a.csv", "p/a.py", "p/s/b.py"]
    assert found.too_large == ["11 .jpg files in p"]


def test_a_mounted_drive_is_left_out(tmp_path, monkeypatch):
    write({"p/drive/a.py": "", "p/b.py": ""})
    monkeypatch.setattr(os.path, "ismount", lambda path: path.endswith("drive"))
    found = Inventory([tmp_path / "p"])
    assert (len(found.files), found.too_large) == (1, ["p/drive (another disk)"])


def test_a_full_disk_stops_the_search(history):
    if subprocess.call(["unshare", "-rm", "true"]):
        pytest.skip("mounting a small disk needs user namespaces")
    history(["g", "b", "import tempfile\ntempfile.TemporaryFile().write(bytes(10**7))"])
    search = shlex.join([*BUGBOOK, "bisect", "repro.py", "lib==2.0"])
    script = f"mkdir small && mount -t tmpfs -o size=3m none small && TMPDIR=$PWD/small {search}"
    done = subprocess.run(["unshare", "-rm", "sh", "-c", script], capture_output=True, text=True)
    assert done.returncode == 2 and "the disk is full" in done.stderr


def test_a_cases_probe_finds_its_data_and_its_modules():
    write({"nb/n.txt": "3", "nb/near.py": ""})
    write_case("nb/a.ipynb", probe=PROBE.replace("(3)", "(int(open('n.txt').read()))\nimport near"))
    assert answer("bisect", "nb/a.ipynb")["first_fixed"] == "2.0"
