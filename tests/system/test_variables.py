"""Which of the user's variables and settings reach pinned code and uv."""

import os
import sys
import threading
import types
from pathlib import Path

import pytest
from support import PYTHON, venv
from toy_index import ToyIndex

from bugbook.envs import installer, settings
from bugbook.system import variables, vault
from bugbook.system.errors import BugbookError

TOKEN = "an-unusual-token"


def declare(*requirements):
    return f"env = bugbook.environment(*{requirements}, python='{PYTHON}', as_of='2025-01-01')"


def test_the_users_variables_reach_pinned_code_and_the_hosts_packages_do_not(shell, monkeypatch):
    Path("host").mkdir()
    Path("host/toy.py").write_text("raise ImportError('leaked from the host')")
    meant = {"PYTHONHASHSEED": "0", "PYTHONWARNINGS": "error::UserWarning", "XLA_FLAGS": "--flag"}
    meant |= {"XLA_USE_BF16": "1", "PJRT_GPU_ALLOCATOR_FRACTION": "0.5", "PIP_PROXY": "proxy"}
    hosts = {"PYTHONPATH": os.path.abspath("host"), "UV_SYSTEM_PYTHON": "1"}
    hosts |= {"TPU_LIBRARY_PATH": "libtpu.so", "PTXLA_TPU_LIBRARY_PATH": "libtpu.so"}
    for name, value in (meant | hosts).items():
        monkeypatch.setenv(name, value)
    shell(declare("toy==2.0"))
    shell("%%on env --give seen\nimport os, sys, toy\nseen = dict(os.environ)")
    assert meant.items() <= shell.names["seen"].items()
    assert not hosts.keys() & shell.names["seen"].keys()
    shell("%%on env\nassert not sys.flags.hash_randomization")
    shell("%%on env --fails UserWarning\nimport warnings; warnings.warn('now an error')")
    assert "PYTHONWARNINGS" not in settings.for_uv()


@pytest.mark.parametrize("pips", ["PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_CONFIG_FILE"])
@pytest.mark.parametrize(
    "file, text",
    [
        ("uv.toml", 'index-url = "URL"'),
        ("uv.toml", '[pip]\nindex-url = "URL"'),
        ("config/uv/uv.toml", '[[index]]\nurl = "URL"\ndefault = true'),
        ("pyproject.toml", '[tool.uv]\n[[tool.uv.index]]\nurl = "URL"\ndefault = true'),
    ],
)
def test_pips_index_never_overrides_uvs_own(index, monkeypatch, pips, file, text):
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    Path(file).write_text(text.replace("URL", index.url))
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    monkeypatch.setenv("XDG_CONFIG_HOME", os.path.abspath("config"))
    with ToyIndex() as other:
        other.add("toy", "9.0")
        Path("pip.conf").write_text(f"[global]\nindex-url = {other.url}")
        monkeypatch.setenv(pips, "pip.conf" if pips == "PIP_CONFIG_FILE" else other.url)
        resolved = installer.resolve(["toy"], "--python", sys.executable)
        other.shutdown()
    assert resolved.split() == ["toy==2.0"] and not other.requests


def test_pips_index_serves_where_uvs_files_name_no_default(monkeypatch):
    Path("pyproject.toml").write_text(
        '[tool.uv]\n# index-url = "a"\nextra-index-url = ["b"]\n[tool.other]\ndefault = true'
    )
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    monkeypatch.setenv("PIP_INDEX_URL", "pips")
    assert settings.Settings().order == [Path(name).absolute().as_uri() for name in ("b", "pips")]


@pytest.mark.parametrize(
    "setting",
    [
        'required-version = "<0.1"',
        'constraint-dependencies = ["toy<2"]',
        'override-dependencies = ["toy==1.0"]',
        'exclude-newer = "2024-02-01"',
        'resolution = "lowest"',
        "pip.generate-hashes = true",
        'pip.target = "elsewhere"',
        'index = [{ url = "URL", exclude-newer = "2024-02-01" }]',
    ],
)
def test_uvs_settings_choose_nothing_but_indexes(index, monkeypatch, tmp_path, setting):
    Path("pyproject.toml").write_text(f"[tool.uv]\n{setting.replace('URL', index.url)}")
    monkeypatch.setenv("UV_RESOLUTION", "lowest")
    monkeypatch.setenv("UV_PYTHON", "3.99")
    assert installer.resolve(["toy"], "--python", sys.executable).split() == ["toy==2.0"]
    venv(tmp_path / "env")
    installer.install(tmp_path / "env", "toy==2.0")
    assert any(tmp_path.glob("env/lib/*/site-packages/toy"))


@pytest.mark.parametrize("text", ["index-url = ", "index = 1", "[[index]]\nname = 'a'"])
def test_a_typo_in_uvs_settings_is_refused(text):
    Path("uv.toml").write_text(text)
    with pytest.raises(BugbookError, match="cannot be read|not valid"):
        settings.for_uv()


@pytest.fixture(params=["Kaggle", "Colab"])
def store(request, index, monkeypatch):
    """Gives the platform a store of secrets whose answers come from a function."""
    index.add("huggingface_hub", "1.0")
    monkeypatch.setenv("HF_TOKEN", "")
    monkeypatch.setenv("COLAB_RELEASE_TAG", "release")
    vault._ask_once.cache_clear()

    def stock(get):
        if request.param == "Kaggle":
            monkeypatch.setenv("KAGGLE_KERNEL_RUN_TYPE", "Interactive")
            client = types.SimpleNamespace(get_secret=get)
            name, module = "kaggle_secrets", types.SimpleNamespace(UserSecretsClient=lambda: client)
        else:
            name, module = "google.colab.userdata", types.SimpleNamespace(get=get)
        monkeypatch.setitem(sys.modules, name, module)

    return stock


def test_the_stored_token_goes_only_to_environments_that_use_it_and_is_masked(shell, store, capsys):
    asked = []
    store(lambda name: asked.append(name) or f"{TOKEN}\n")
    shell(declare("toy==2.0"))
    assert not asked
    shell(declare("huggingface-hub==1.0"))
    shell(f"%%on env\nimport os; print('got', t := os.environ['HF_TOKEN']); assert t == {TOKEN!r}")
    assert asked == ["HF_TOKEN"] and "got ***" in capsys.readouterr().out


def test_a_store_that_refuses_or_never_answers_is_asked_once(store, monkeypatch, tmp_path):
    (tmp_path / "env/lib/python3/site-packages/huggingface_hub").mkdir(parents=True)
    monkeypatch.setattr(vault, "PATIENCE", 0.2)
    over, asked = threading.Event(), []

    def refuse(name):
        asked.append(name)
        raise LookupError(name)

    for get in (refuse, lambda name: asked.append(name) or over.wait() and ""):
        vault._ask_once.cache_clear()
        store(get)
        assert [variables.for_pinned(tmp_path / "env")["HF_TOKEN"] for _ in "ab"] == ["", ""]
    over.set()
    assert len(asked) == 2
