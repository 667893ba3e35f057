"""The packages that a date takes from a test's imports."""

import sys
from pathlib import Path

import nbformat
import pytest
from histories import write
from support import BUGGY, SOUND, answer, bugbook, refusal

from bugbook.envs import modules
from bugbook.trials import reproducers
from bugbook.trials.imports import Imports
from bugbook.trials.inputs import Inputs


def notebook(path, *cells):
    cells = list(map(nbformat.v4.new_code_cell, cells))
    write({path: nbformat.writes(nbformat.v4.new_notebook(cells=cells))})
    return path


def tops(target, *arguments, projects=()):
    found = Imports(reproducers.read(target, None, arguments), projects)
    return [" ".join(sorted({m.split(".")[0] for m in x})) for x in (found.needed, found.optional)]


def prepared(code, *companions, sides=("2024-03-01", "today")):
    write({"t.py": code})
    inputs = Inputs(reproducers.read("t.py"), companions, None, False, sides)
    inputs.prepare(None)
    return inputs.requirements, " ".join(inputs.notes)


@pytest.fixture
def host(monkeypatch):
    """Makes a folder the user's whole environment."""

    def use(files):
        write({f"site/{name}": text for name, text in files.items()})
        modules.mapping()
        from importlib import metadata

        found = list(metadata.distributions(path=["site"]))
        monkeypatch.setattr(metadata, "distributions", lambda: found)
        modules._installed.cache_clear()

    yield use
    modules._installed.cache_clear()


def test_the_mapping_knows_usual_names_and_no_local_ones(host):
    host({})
    same = "numpy pandas seaborn xgboost statsmodels plotly networkx nltk jaxlib six xlrd datasets"
    expected = {name: name for name in same.split()} | {
        "sklearn.svm": "scikit-learn",
        "cv2": "opencv-contrib-python-headless",
        "PIL.Image": "pillow",
        "yaml": "pyyaml",
        "skimage": "scikit-image",
        "bs4": "beautifulsoup4",
        "mpl_toolkits.mplot3d": "matplotlib",
        "pkg_resources": "setuptools",
        "umap": "umap-learn",
        "airflow": "apache-airflow",
        "google.cloud.storage": "google-cloud-storage",
    }
    unknown = "utils config helper toy dataset tests tools lib src base google google.colab"
    expected |= dict.fromkeys(unknown.split(), "")
    assert {module: modules.package_of(module) for module in expected} == expected


def test_the_users_environment_counts_except_for_local_installs_and_stray_modules(host):
    def installed(name, *paths):
        return {
            f"{name}-1.dist-info/METADATA": f"Name: {name}",
            f"{name}-1.dist-info/RECORD": "".join(f"{path},,\n" for path in paths),
        }

    host(
        installed("Acme_Kit", "acmek/__init__.py", "utils/__init__.py", "google/acme/__init__.py")
        | installed("mine", "mine_own.py")
        | {"mine-1.dist-info/direct_url.json": "{}"}
    )
    asked = ["acmek.x", "google.acme.x", "google.colab", "utils", "mine_own"]
    assert list(map(modules.package_of, asked)) == ["acme-kit", "acme-kit", "", "", ""]


def test_a_script_is_read_with_its_local_modules():
    script = """
import os, distutils, tomllib, IPython.display, importlib, sys, a
from pathlib import Path
ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "far"))
import away, near.inner, figures
importlib.import_module("b")
if TYPE_CHECKING:
    import o1
try:
    import o2
except ImportError:
    import c
try:
    import d
except ImportError:
    raise SystemExit("install it")
"""
    write(
        {
            "s/t.py": script,
            "s/figures/a.png": "",
            "s/near/__init__.py": "from . import other",
            "s/near/inner.py": "def f():\n    import e\nif __name__ == '__main__':\n    import o3",
            "s/near/other.py": "import f, near",
            "s/near/unused.py": "import no",
            "far/away.py": "import g\nprint 'old'",
        }
    )
    assert tops("s/t.py") == ["a b c d e f figures g", "o1 o2 o3"]


def test_a_notebook_is_read_through_its_magics():
    write({"up.py": "import a", "n/ran.py": "import b", "n/cli.py": "import c"})
    notebook("n/other.ipynb", "import d")
    cells = [
        "%matplotlib inline\n%load_ext autoreload\n%load_ext e\nx = !ls\nx?",
        "import sys\nsys.path.append('..')\nimport up",
        "%run -i ran\n%run other.ipynb\n!python cli.py --fast",
        "%%time\nimport f",
        "%%bash\nimport no",
        "%%writefile made.py\nimport g",
        "import made",
        "from h import (x,\n y)\nimport i as j\nthis does not parse",
    ]
    assert tops(notebook("n/a.ipynb", *cells)) == ["a b c d e f g h i matplotlib", ""]


def test_pytest_files_are_read_with_their_conftests_and_project():
    write(
        {
            "pytest.ini": "[pytest]\npythonpath = extra\n",
            "extra/more.py": "import a",
            "conftest.py": "import b\npytest_plugins = ['c.plugin']",
            "src/mine/__init__.py": "import d\ndef f():\n    import o1",
            "tests/test_one.py": "import beside, mine, more\ndef test(): pytest.importorskip('o2')",
            "tests/beside.py": "import e",
            "tests/deep/two_test.py": "import f",
            "tests/slow/test_three.py": "import no",
            "tests/.venv/test_four.py": "import no",
        }
    )
    here = [Path.cwd()]
    assert tops("tests", "--ignore=tests/slow", projects=here) == ["a b c d e f", "o1 o2"]
    assert tops("tests/test_one.py::test") == ["a b c e mine", "o2"]


def test_blame_needs_only_the_imports_and_installs_no_guess(index):
    index.add("scikit_learn", "1.0", files={"sklearn.py": SOUND})
    index.add("scikit_learn", "2.0", files={"sklearn.py": BUGGY}, day="2024-06-01")
    index.add("utils", "1.0")
    code = "import sklearn\ndef unused():\n    import utils, toy\nassert sklearn.half(4) == 2"
    write({"mine.py": code})
    found = answer("blame", "2024-03-01", "today", notebook("a.ipynb", "import mine"))
    assert found["constraints"] == ["scikit-learn<2.0"]
    assert "Inferred from the imports: `sklearn` as scikit-learn." in found["notes"]
    assert "not installed: `toy`, `utils` (no local file" in " ".join(found["notes"])


def test_no_module_gets_a_second_provider(index):
    for name in ("numpy", "six", "opencv_python", "opencv_python_headless", "acme_numpy"):
        index.add(name, "1.0")
    index.add("opencv_contrib_python_headless", "1.0")
    index.add("albumentations", "1.0", requires=["opencv-python-headless", "six"])
    assert prepared("import cv2, numpy", "opencv-python")[0] == ["opencv-python", "numpy"]
    assert prepared("import cv2, six", "albumentations") == (["albumentations"], "")
    assert prepared("import cv2, albumentations")[0] == ["albumentations", "opencv-python-headless"]
    assert prepared("import numpy", "acme-numpy")[0] == ["acme-numpy"]
    write({"old.txt": "opencv-python==1.0\ntoy==1.0"})
    assert prepared("import cv2, toy", sides=["old.txt", "today"])[0] == ["opencv-python", "toy"]


def test_a_pytest_file_gets_its_imports_but_not_its_own_project_from_the_index(index):
    index.add("numpy", "1.0")
    index.add("seaborn", "1.0")
    write({"src/seaborn/__init__.py": ""})
    requirements, notes = prepared("import pytest, numpy, seaborn\ndef test(): pass")
    assert requirements == ["pytest", "numpy"] and "`seaborn` (your project" in notes


def test_the_mapping_is_not_loaded_without_need(monkeypatch):
    monkeypatch.setattr(modules, "mapping", None)
    assert prepared("import toy, os", "toy") == (["toy"], "")
    write({"old.txt": "toy==1.0"})
    assert prepared("import numpy", sides=["old.txt", "old.txt"]) == ([], "")


def test_a_package_that_cannot_be_had_on_the_old_date_is_explained(index):
    index.add("polars", "1.0", day="2024-06-01")
    write({"t.py": "import polars, numpy"})
    said = refusal("blame", "2024-03-01", "today", "t.py")
    assert "`polars` (polars had no release until 2024-06-01)" in said
    assert "`numpy` (the package index has no numpy)" in said


def test_an_index_without_the_mapping_still_allows_the_users_own_packages(index, monkeypatch):
    index.add("requests", "1.0")
    monkeypatch.setattr(sys, "meta_path", [sys.meta_path[-1], *sys.meta_path])
    monkeypatch.delitem(sys.modules, "pyimport2pkg", raising=False)
    monkeypatch.setattr(modules, "_mapping", modules._mapping.__wrapped__)
    requirements, notes = prepared("import requests, xgboost")
    assert requirements == ["requests"] and "`xgboost` (the mapping of modules could not" in notes


def test_dates_are_accepted_for_the_standard_library_but_not_for_a_bare_command():
    write({"t.py": "import json"})
    done = bugbook("blame", "2024-03-01", "today", "t.py")
    assert "nothing says" not in done.stderr and "pass" in done.stdout + done.stderr, done
    assert "imports of a command" in refusal("blame", "2024-03-01", "today", "--run", "true")
