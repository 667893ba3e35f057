"""Exports, and notebooks that arrive alone on a host like Colab's."""

import base64
import io
import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import nbformat
import pytest
from support import NOTEBOOKS, ROOT, bugbook, printed, refusal, venv

from bugbook.cases import catalog
from bugbook.envs import installer
from bugbook.publish import export, kaggle

OUT = Path("bugbook-export")
LIGHT = "numpy_searchsorted"


def carried(path):
    """The copy of itself that an export has on board."""
    payload = base64.b64decode(re.search(r'carried = \\"([^\\]+)', path.read_text())[1])
    return zipfile.ZipFile(io.BytesIO(payload)).read(f"bugbook/notebooks/{path.name}")


def test_every_case_fits_kaggle_and_asks_for_its_accelerator(monkeypatch):
    monkeypatch.setenv("KAGGLE_USERNAME", "someone")
    monkeypatch.setenv("HOME", os.getcwd())  # Or a developer's own token would be used.
    monkeypatch.delenv("KAGGLE_API_TOKEN", raising=False)
    assert bugbook("export", "--for", "kaggle").returncode == 0
    shapes = {}
    for folder in OUT.iterdir():
        settings = json.loads((folder / "kernel-metadata.json").read_text())
        notebook = folder / settings["code_file"]
        nbformat.validate(nbformat.read(notebook, 4))
        assert notebook.stat().st_size < 1_000_000 and "as expected" in printed(notebook)
        assert settings["id"] == "someone/" + settings["title"].replace(" ", "-")
        assert settings["enable_internet"] and "docker_image" not in settings
        shapes[folder.name] = settings.get("machine_shape")
    assert shapes["tpu_eager_expand"] == "TpuV5E8" and shapes["iree_resize"] is None
    assert shapes["mllama_outlines"] == "NvidiaTeslaT4"


def test_colab_gets_its_runtime_and_links_without_the_password():
    repository = "https://me:hunter22@github.com/owner/name/tree/dev/out"
    bugbook("export", "tpu_eager_expand", "--for", "colab", "--repo", repository)
    notebook = nbformat.read(OUT / "tpu_eager_expand.ipynb", 4)
    assert notebook.metadata.accelerator == "TPU"
    assert notebook.cells[1].source.count("owner/name/blob/dev/out/tpu_eager_expand.ipynb") == 2
    assert "hunter22" not in str(notebook)
    assert "not a GitHub address" in refusal("export", LIGHT, "--repo", "https://example.org/x")


def test_a_students_copy_has_no_solution_even_in_what_it_carries():
    for flags, expected in [([], True), (["--student"], False)]:
        bugbook("export", LIGHT, *flags)
        text = (OUT / f"{LIGHT}.ipynb").read_text()
        inside = carried(OUT / f"{LIGHT}.ipynb")
        assert ("2**31" in text, b"2**31" in inside) == (expected, expected)
        assert "--exercise" in text


def test_an_export_never_replaces_a_source():
    shutil.copy(NOTEBOOKS / f"{LIGHT}.ipynb", ".")
    assert "was not written by" in refusal("export", LIGHT, "--out", ".")
    assert "being exported" in refusal("export", f"{LIGHT}.ipynb", "--out", ".")


@pytest.mark.parametrize("name", [f"{LIGHT}.ipynb", "kernel-metadata.json"])
def test_an_export_replaces_its_own_files_only_until_they_are_edited(name):
    again = ("export", LIGHT, "--for", "kaggle", "--kaggle-user", "me")
    assert bugbook(*again).returncode == bugbook(*again, "--student").returncode == 0
    (OUT / name).write_text((OUT / name).read_text().replace("{", '{"mine": 1,', 1))
    before = {path: path.read_bytes() for path in OUT.iterdir()}
    assert "has been edited" in refusal(*again)
    assert {path: path.read_bytes() for path in OUT.iterdir()} == before


@pytest.mark.parametrize("tail, folder", [("", "main"), ("/tree/dev/out/", "dev/out")])
def test_links_lead_to_each_cases_own_folder(tail, folder):
    options = ("--for", "kaggle", "--repo", f"https://github.com/o/n{tail}", "--kaggle-user", "me")
    bugbook("export", LIGHT, "numpy_zipf", *options)
    links = nbformat.read(OUT / f"{LIGHT}/{LIGHT}.ipynb", 4).cells[1].source
    assert links.count(f"o/n/blob/{folder}/{LIGHT}/{LIGHT}.ipynb)") == 2


def test_a_cell_folded_for_jupyter_is_folded_for_colab_and_kaggle():
    cells = export.standalone(catalog.find(LIGHT))["cells"]
    keys = ("jupyter", "cellView", "_kg_hide-input")
    folds = [tuple(bool(cell["metadata"].get(key)) for key in keys) for cell in cells]
    assert set(folds) == {(True,) * 3, (False,) * 3} and folds.count((True,) * 3) > 1


@pytest.mark.parametrize(
    "files, expected",
    [
        ([".config/kaggle/kaggle.json"], ".config"),
        ([".config/kaggle/kaggle.json", ".kaggle/kaggle.json"], ".kaggle"),
        ([".kaggle/credentials.json"], ".kaggle"),
        ([".kaggle/access_token", ".kaggle/kaggle.json"], "token-owner"),
        ([], kaggle.NO_USER),
    ],
)
def test_the_kaggle_account_is_found_where_the_tool_keeps_it(
    monkeypatch, tmp_path, files, expected
):
    for name in [name for name in os.environ if name.startswith(("KAGGLE_", "XDG_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "platform", "linux")
    Path("kaggle").write_text("#!/bin/sh\necho Configuration; echo '- username: token-owner'")
    Path("kaggle").chmod(0o755)
    for path in map(Path, files):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"username": path.parts[0]}))
    assert kaggle.account() == expected


@pytest.fixture
def colab(tmp_path):
    """Runs a notebook from an empty folder, with Colab's kernel and variables and no bugbook."""

    def host(python="3.11"):
        stack = ["ipython==7.34.0", "ipykernel==6.17.1", "papermill", "pip", "setuptools<80"]
        interpreter = venv(tmp_path / "host", *stack, python=python)
        (tmp_path / "env").mkdir()
        (tmp_path / "env/safetensors.py").write_text("raise ImportError('leaked from the host')")
        (tmp_path / "constraints.txt").write_text("numpy==1.0\nuv==0.0.1")
        variables = os.environ | {
            "PATH": f"{interpreter.parent}:{os.environ['PATH']}",
            "COLAB_RELEASE_TAG": "release",
            "PYTHONPATH": str(tmp_path / "env"),
            "UV_SYSTEM_PYTHON": "true",
            "UV_CONSTRAINT": str(tmp_path / "constraints.txt"),
        }
        installed = sorted(tmp_path.glob("host/lib/*/site-packages/*.dist-info"))

        def run(notebook, **extra):
            command = [interpreter, "-m", "papermill", notebook, "out.ipynb"]
            done = subprocess.run(command, env=variables | extra, capture_output=True, text=True)
            assert sorted(tmp_path.glob("host/lib/*/site-packages/*.dist-info")) == installed
            return done

        return run

    return host


@pytest.mark.real
@pytest.mark.parametrize("python", ["3.10", "3.13"])
def test_an_export_runs_alone_on_colabs_kernel(colab, python, tmp_path):
    bugbook("export", "safetensors_transposed", "--for", "colab", "--out", tmp_path / "download")
    notebook = nbformat.read(path := tmp_path / "download/safetensors_transposed.ipynb", 4)
    notebook.cells.append(nbformat.v4.new_code_cell("print(bugbook.check())"))
    # An edited pin needs a new lock, and a search needs the index: both import what Colab lacks.
    Path("repro.py").write_text("import six; six.ensure_str")
    edited = "bugbook.environment('six==1.16.0', as_of='2025-01-01')"
    search = "print(bugbook.bisect('repro.py', 'six==1.11.0', since='1.11.0', until='1.12.0'))"
    more = [edited, search, "for name in bugbook.__all__: getattr(bugbook, name)"]
    notebook.cells += map(nbformat.v4.new_code_cell, more)
    nbformat.write(notebook, path)
    wheels = installer.uv("cache", "dir").strip()
    done = colab(python)(path, BUGBOOK_HOME=str(tmp_path / "home"), UV_CACHE_DIR=wheels)
    assert done.returncode == 0, done.stderr
    shown = printed("out.ipynb")
    assert "round trip scrambled" in shown and "(Colab;" in shown and "from PYTHONPATH" in shown
    assert shown.count("has no lock") == 1 and "No sweep" not in shown and "1.12.0" in shown


@pytest.mark.real
def test_the_first_cell_finds_a_checkout_or_a_source_or_says_what_to_do(colab, tmp_path):
    notebook = nbformat.read(NOTEBOOKS / f"{LIGHT}.ipynb", 4)
    first = next(cell for cell in notebook.cells if cell.cell_type == "code")
    notebook.cells = [first, nbformat.v4.new_code_cell("print(bugbook.__file__)")]
    nbformat.write(notebook, "a.ipynb")
    Path("bugbook").mkdir()  # As a clone beside the notebook is; it must not pass for the package.
    run = colab()
    assert "Set `source` in this cell" in run("a.ipynb").stderr
    assert "pip could not install `source`" in run("a.ipynb", BUGBOOK_SOURCE="bugbook").stderr
    installer.uv("build", "--wheel", ROOT, "--out-dir", "dist")
    for source in (next(Path("dist").glob("*.whl")), ROOT.as_uri()):
        assert run("a.ipynb", BUGBOOK_SOURCE=str(source)).returncode == 0
        assert "/bugbook-" in printed("out.ipynb")
    Path("helpers").symlink_to(ROOT / "helpers")
    assert run("a.ipynb").returncode == 0 and f"{tmp_path}/helpers" in printed("out.ipynb")
