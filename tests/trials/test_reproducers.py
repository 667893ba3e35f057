"""A test is taken as it is: a script, a notebook, a pytest file, a command or a project."""

import json
import shutil
from pathlib import Path

import nbformat
import pytest
from histories import RIGHT, SCRIPT, edges, write
from support import PYTHON, ROOT, answer, bugbook, refusal

from bugbook.envs import requirements
from bugbook.trials import reproducers

# An editable install, by a backend that needs nothing and litters as setuptools does.
BACKEND = """import os, pathlib, toy_index
def build_editable(to, *_, **__):
    os.makedirs('build', exist_ok=True)
    files = {'mine.pth': os.path.abspath('src')}
    data = toy_index.wheel('mine', '1', files, ['Requires-Dist: toy'])
    pathlib.Path(to, name := 'mine-1-py3-none-any.whl').write_bytes(data)
    return name
build_wheel = build_editable"""


@pytest.mark.parametrize("encoding, first", [("utf-8-sig", ""), ("latin-1", "# coding: latin-1")])
def test_a_script_as_people_save_it_starts_where_they_stand(history, encoding, first):
    history("gbg")
    write({"mes données/near.py": "", "data/n": "4"})
    code = f"{first}\n# /// script\n# dependencies = ['toy']\n# ///\nimport lib, near, toy, sys\n"
    code += "assert 'é' == '\\xe9' and __name__ == '__main__' and sys.argv[1:] == ['-j', 'a b']\n"
    code += "lib.half(int(open('data/n').read()))\nsys.exit(0)"
    Path("mes données/é.py").write_text(code, encoding=encoding, newline="\r\n")
    assert edges("mes données/é.py", "lib==2.0", "--", "-j", "a b") == RIGHT


def test_a_command_and_a_shell_script_are_known_by_what_they_print(history):
    history("gsbg")
    Path("test.sh").write_text('#!/bin/sh\nset -e\npython "$1"\necho done\n', newline="\r\n")
    expected = ["1.0", "3.0", "3.0", "4.0"]
    assert edges("test.sh", "lib==3.0", "--", "repro.py") == expected
    assert edges("--run", "python repro.py && true", "lib==3.0") == expected


def test_a_notebook_runs_as_in_jupyter_and_its_installs_are_its_requirements(history):
    history("gbg")
    pool = "from concurrent.futures import ProcessPoolExecutor as P\nimport multiprocessing as mp\n"
    sources = [
        "!pip install -q lib==1.0 'toy<2' > /dev/null\nimport lib, toy, near",
        "1 / 0",
        pool + "with P(1, mp.get_context('spawn')) as p: p.submit(lib.half, 4).result()",
    ]
    cells = list(map(nbformat.v4.new_code_cell, sources))
    cells[1].metadata.tags = ["raises-exception"]
    write({"sub/near.py": ""})
    nbformat.write(nbformat.v4.new_notebook(cells=cells), "sub/repro.ipynb")
    assert edges("sub/repro.ipynb", "lib==2.0") == RIGHT


@pytest.mark.parametrize(
    "source, kind",
    [
        ("from app import main\ndef test_it(): main()", "pytest"),
        ("class Checks(unittest.TestCase): ...", "pytest"),
        ("class Checks(unittest.TestCase): ...\nunittest.main()", "script"),
        ("def test_it(): ...\ntest_it()", "script"),
    ],
)
def test_a_file_whose_tests_nothing_calls_is_for_pytest(source, kind):
    write({"a.py": source})
    assert reproducers.read("a.py").kind == kind


@pytest.mark.real
def test_magics_and_pytest_work_on_real_releases():
    bug = "from humanize import naturalsize\nassert naturalsize(999_999) == '1.0 MB'"
    span = ["humanize==4.15.0", "--from", "4.15.0", "--to", "4.16.0"]
    cells = [
        "said = !echo hi\nassert said == ['hi']\n%env A=1\n%store said\n%autosave 60",
        f"%%time\n{bug}",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbformat.write(notebook, "a.ipynb")
    tests = "def test_fine(): pass\ndef test_bug():\n    " + bug.replace("\n", "\n    ")
    write({"repro.py": tests, "empty/test_none.py": ""})
    for target in ("a.ipynb", "repro.py", "repro.py::test_bug"):
        found = answer("bisect", target, *span)
        assert found["first_fixed"] == "4.16.0" and "999_999" in found["traceback"]
    assert "pytest found no test" in refusal("bisect", "empty", *span)


@pytest.mark.parametrize(
    "declared",
    [
        "",
        *(
            f'[project]\nname="mine"\n{version}\ndependencies=["toy"]'
            for version in ('version="1"', 'dynamic=["version"]')
        ),
    ],
)
def test_a_local_project_is_installed_from_the_copy(history, declared):
    history("gbg")
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    mine = "import toy, pathlib\nn = int((pathlib.Path(__file__).parents[1] / 'n').read_text())"
    write(
        {"pyproject.toml": system + declared, "backend.py": BACKEND, "src/mine.py": mine, "n": "4"}
    )
    write({"repro.py": "import lib, mine\nlib.half(mine.n)"})
    shutil.copy(ROOT / "tests/toy_index.py", ".")
    assert edges("repro.py", "lib==2.0", "--with", ".") == RIGHT
    assert not Path("build").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_requirements_file_is_read_as_pip_reads_it(encoding):
    text = "--index-url x\n# note\na==1 \\\n  --hash=sha256:0 # via b\n-r more/b.txt\n-e .\n"
    Path("r.txt").write_text(text, encoding=encoding, newline="\r\n")
    write({"more/b.txt": "b>=2; os_name == 'posix'", "setup.py": ""})
    wanted = requirements.Wanted().read(["-r r.txt"])
    assert wanted.requirements == ["a==1", "b>=2; os_name == 'posix'"]
    assert wanted.projects == [(Path.cwd(), ())] and wanted.hashes == {"a==1": "--hash=sha256:0"}
    assert wanted.indexes.default == Path("x").absolute().as_uri()


@pytest.mark.parametrize(
    "files, words",
    [
        ({"repro.py": "import helper", "helper.py": "import absent"}, "imports absent; add"),
        (
            {
                "repro.py": "import argparse\np = argparse.ArgumentParser()\n"
                "p.add_argument('n')\np.parse_args()"
            },
            "after --",
        ),
        ({"other/__init__.py": ""}, "other would be imported in place of every release"),
        (
            {"repro.py": f"# /// script\n# requires-python = '=={PYTHON}.39'\n# ///"},
            f"{PYTHON}.39",
        ),
    ],
)
def test_a_broken_set_up_is_refused(index, files, words):
    index.add("lib", "1.0", files={"other/__init__.py": ""})
    write({"repro.py": SCRIPT} | files)
    assert words in refusal("bisect", "repro.py", "lib==1.0")


def test_a_missing_file_is_not_reported_as_a_bug_in_every_release(history):
    history("gbg")
    write({"repro.py": "import lib\nopen('absent.csv')"})
    done = bugbook("bisect", "repro.py", "lib==2.0")
    assert done.returncode == 1 and done.stdout.startswith("No release passed")
    assert "open('absent.csv')" in done.stdout
    found = json.loads(bugbook("bisect", "repro.py", "lib==2.0", "--json").stdout)
    assert (found["status"], found["first_bad"]) == ("unsure", None)
