"""What an export carries: the helpers that cells can use, and the files that its cells name."""

import ast
import base64
import io
import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support import answer, bugbook, printed, refusal, venv, write_case

from bugbook.envs import missing
from bugbook.publish import attachments, carrier
from bugbook.system import cache

FILES = ["data/a.csv", "data/b é.csv", "helper.py", "deep.txt", "pkg/__init__.py", "pkg/t.bin"]
FILES += ["part-1.npy", "mine.json", ".env", "data/.key", "locks/x.txt", "pkg/__pycache__/a.pyc"]
READS = "%%on broken\nimport helper\nprint('read', helper.VALUE, open('data/a.csv').read())"


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def helpers():
    cell = carrier.source("a.ipynb", {}, [])
    return zipfile.ZipFile(io.BytesIO(base64.b64decode(re.search('carried = "(.*)"', cell)[1])))


def test_every_import_of_the_carried_helpers_can_be_met():
    archive = helpers()
    names = archive.namelist()
    imported = set()
    # inside/ runs in pinned environments, and not on the host.
    for name in (name for name in names if name.endswith(".py") and "/inside/" not in name):
        for node in ast.walk(ast.parse(archive.read(name))):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported |= {f"{node.module}.{alias.name}" for alias in node.names}
    outside = {name.split(".")[0] for name in imported} - sys.stdlib_module_names
    assert outside - {"bugbook", "IPython"} == set(missing.REQUIREMENTS)
    ours = {name.split(".")[1] for name in imported if name.startswith("bugbook.")}
    assert not ours & set(carrier.LEFT_OUT)
    assert "bugbook/py.typed" in names and "bugbook/cli/run.py" not in names
    assert len(carrier.source("a.ipynb", {}, [])) < 400_000


def test_a_missing_package_is_fetched_once_for_the_helpers_alone(index, tmp_path):
    index.add("tomli", "2.0", "import toy, beside", requires=["toy==2.0", "beside"])
    index.add("beside", "1.0")
    python = venv(tmp_path / "host", "toy==1.0")
    before = sorted(Path("host").rglob("*.py"))
    helpers().extractall("unpacked")
    write("unpacked/bugbook/needy.py", "import tomli")
    env = os.environ | {"PYTHONPATH": "unpacked"}
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"  # Where uv is.

    def run(code):
        return subprocess.run([python, "-c", code], env=env, capture_output=True, text=True)

    assert "No module named 'tomli'" in run("import bugbook, tomli").stderr
    needy = "from bugbook.needy import tomli; print(tomli.__file__, tomli.toy.__file__)"
    index.fault = "failing"
    assert "index is unreachable" in run(needy).stderr
    index.fault = None
    fetched, kept = run(needy).stdout.split()
    index.fault = "failing"
    assert run(needy).returncode == 0
    assert fetched.startswith(str(cache.root())) and kept.startswith(str(tmp_path / "host"))
    assert sorted(Path("host").rglob("*.py")) == before


@pytest.mark.parametrize(
    "source, expected",
    [
        ("open('data/a.csv')", ["data/a.csv"]),
        ('print("it\'s", load("./data/b é.csv"))', ["data/b é.csv"]),
        ("Path('data') / name", ["data/a.csv", "data/b é.csv"]),
        ("glob('data/*.csv')", ["data/a.csv", "data/b é.csv"]),
        ("load(f'part-{n}.npy')", ["part-1.npy"]),
        ("!wc -l data/a.csv", ["data/a.csv"]),
        ("%%on broken\nimport os, helper as h", ["deep.txt", "helper.py"]),
        ("def f():\n    from pkg.sub import x", ["pkg/__init__.py", "pkg/t.bin"]),
        ("# open('mine.json')\nf('.', '..', '*', '', '/etc/hosts', f'{x}.json', 'locks')", []),
        ("where = 'data'\nos.listdir(where)", ["data/a.csv", "data/b é.csv"]),
        ("ImageFolder(root='data')", ["data/a.csv", "data/b é.csv"]),
        ("%%on broken\n%%time\nopen('mine.json')", ["mine.json"]),
        ("%timeit -n1 open('mine.json')\nsaid = !cat deep.txt", ["deep.txt", "mine.json"]),
        ("%%bash\ncat 'mine.json'", ["mine.json"]),
        ("run([python, '-c', 'import helper'])", ["deep.txt", "helper.py"]),
        ("row = {'data': 1}; row['pkg']; frame.groupby('data'); kind == 'mine.json'", []),
        ("print('mine.json')  # open('deep.txt')\nread_csv(f, index_col='data')", []),
        ("load_dotenv('.env'); open('data/.key'); bugbook.check('a.ipynb')", []),
    ],
)
def test_the_files_that_a_cell_names(tmp_path, source, expected):
    for name in [*FILES, "a.ipynb"]:
        write(name, "import helper; open('deep.txt')")
    write("pkg/__init__.py", "")
    assert list(attachments.find(tmp_path / "a.ipynb", [source])) == expected


@pytest.mark.parametrize(
    "source, name",
    [
        ("train('data')", "data"),
        ("train('data'); open('data/a.csv')", "data"),
        ("Path('data')", "data/.key"),
        ("open(f'{here}/mine.json')", "mine.json"),
        ("sys.path.append('..')", ".."),
        ("open('.env')", ".env"),
        ("glob('*.json')", "*.json"),
        ("run('cat mine.json', shell=True)", "mine.json"),
        ("open('mine.json'", "mine.json"),
        pytest.param(f"open({__file__!r})", __file__, id="absolute"),
    ],
)
def test_what_stays_behind_is_named(tmp_path, capsys, source, name):
    for file in FILES:
        write(file, "")
    assert name not in attachments.find(tmp_path / "a.ipynb", [source])
    assert f"Left out of a: {name}. " in capsys.readouterr().err


@pytest.mark.parametrize(
    "link, target, source, words",
    [
        ("data", "../private", "Path('data')", "outside its folder"),
        ("data", "../private", "glob('data/*.py')", "outside its folder"),
        ("pkg/more", "../../private", "import pkg", "outside its folder"),
        ("helper.py", "../private/pay.py", "import helper", "outside its folder"),
        ("sweeps/a.json", "../../private/pay.py", "bugbook.timeline('a')", "outside its folder"),
        ("settings.ini", ".env", "open('settings.ini')", "hidden"),
        ("pkg/settings.ini", "../.env", "import pkg", "hidden"),
        ("pkg/up", "..", "import pkg", "a folder that contains it"),
    ],
)
def test_a_link_never_hands_out_a_private_file(link, target, source, words):
    for name in ("private/pay.py", "case/.env", "case/pkg/__init__.py", "case/sweeps/b.json"):
        write(name, "")
    Path("case", link).symlink_to(target)
    assert words in refusal("export", write_case("case/a.ipynb", source))


def test_a_link_within_the_folder_is_carried_as_a_file(tmp_path):
    write("data/a.csv", "1")
    Path("latest.csv").symlink_to("data/a.csv")
    assert attachments.find(tmp_path / "a.ipynb", ["open('latest.csv')"]) == {"latest.csv": b"1"}


@pytest.mark.parametrize("theirs", [None, "data/a.csv", "helper.py", "data"])
def test_an_export_finds_its_own_files_and_replaces_none_of_the_readers(theirs):
    write("case/data/a.csv", "ours")
    write("case/helper.py", "VALUE = 7")
    done = bugbook("export", write_case("case/a.ipynb", READS), "--out", "first")
    assert "a carries data/a.csv, helper.py" in done.stderr
    assert bugbook("export", "first/a.ipynb", "--out", "reader").returncode == 0
    if theirs:
        write(f"reader/{theirs}", "VALUE = 'theirs'")
    (case,) = answer("run", "reader/a.ipynb")["cases"]
    shown = printed("bugbook-results/a.ipynb")
    assert case["status"] == "reproduced" and "read 7 ours" in shown
    assert ("temporary folder" in shown) == bool(theirs)
    assert not theirs or Path("reader", theirs).read_text() == "VALUE = 'theirs'"


@pytest.mark.parametrize(
    "name, content, platform, words",
    [
        ("big.bin", lambda: bytes(attachments.LIMIT + 1), "colab", "big.bin takes the files"),
        ("big.bin", lambda: os.urandom(900_000), "kaggle", "carries is big.bin, of 900,000"),
        ("../up.csv", lambda: "1", "colab", "outside its folder"),
        ("keys.json", lambda: json.dumps("hf_" + "x1" * 17), "colab", "holds a Hugging Face"),
    ],
)
def test_a_file_that_cannot_be_carried_is_refused_by_name(name, content, platform, words):
    case = write_case("case/a.ipynb", f"open({name!r})")
    write(f"case/{name}", content())
    assert words in refusal("export", case, "--for", platform, "--kaggle-user", "me")
    assert not Path("bugbook-export").exists()
