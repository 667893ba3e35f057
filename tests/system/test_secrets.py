"""Secrets are masked in what is shown or stored, and never in source or before a verdict."""

import json
import os
from pathlib import Path
from unittest import mock

import nbformat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import answer, bugbook, printed, refusal, write_case

from bugbook.cases import ipynb
from bugbook.kernel.streams import Stream
from bugbook.system import secrets

VALUE = "sk-Zq9xZq9xZq9x"
TOKEN = "hf_" + "x" * 34
KEY = "-----BEGIN FAKE KEY-----\nAAAAfakefake1\nBBBBfakefake2\n-----END FAKE KEY-----"
INNOCENT = [
    'repo = "git+ssh://git@example.org/org/repo.git"',
    'url = f"https://example.org/v1?key={key}&n=1"',
    'dsn = f"postgresql://{user}:{pw}@db/app"',
    'dsn = "postgresql://postgres:postgres@db/app"',
    'dsn = "postgresql://%s:%s@db/app"',
    'page = "https://example.org/list?sort_key=name"',
    'cfg = {"url":"https://example.org","mail":"a@b.c"}',
    'url = "https://example.org/?token="+token',
    "seed = 1234567",
]


def streamed(pieces):
    shown = []
    stream = Stream(shown.append, secrets.redact)
    for piece in pieces:
        stream.feed(piece)
    return stream, shown


@pytest.mark.parametrize(
    "name", ["HF_TOKEN", "API_KEY2", "API_KEYS", "SECRETKEY", "PASSWORD1", "apiToken", "DB_PASS"]
)
def test_a_variable_named_like_a_secret_is_masked(monkeypatch, name):
    monkeypatch.setenv(name, VALUE)
    assert secrets.redact(f"a {VALUE}.") == "a ***."


@pytest.mark.parametrize(
    "name, value",
    [
        ("TOKENIZERS_PARALLELISM", "unrelated"),
        ("MONKEY", "unrelated"),
        ("MAX_TOKENS", "100000"),
        ("HF_TOKEN_PATH", __file__),
        ("USE_TOKEN", "true"),
    ],
)
def test_other_variables_are_not(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert secrets.redact(value) == value


@pytest.mark.parametrize("show", [str, repr, json.dumps, str.split, lambda key: key.encode()])
def test_a_key_of_several_lines_is_masked_however_it_is_printed(monkeypatch, show):
    monkeypatch.setenv("DEPLOY_KEY", KEY)
    assert "fakefake" not in secrets.redact(str(show(KEY)))


def test_tokens_and_logins_are_known_by_their_shape(monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", "https://me:p%40ssword@example.org/simple")
    said = f"p@ssword https://a:b@example.org/?token=xyz&sort_key=name {TOKEN} ssh://git@host"
    masked = "*** https://***@example.org/?token=***&sort_key=name *** ssh://git@host"
    assert secrets.redact(said) == masked


WORDS = ["abcabc", "abc", "cabdef9", KEY, TOKEN, "https://me:pw1@x/y", "?token=t0", " ", "\n", "é"]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(WORDS), max_size=6), st.integers(1, 12))
def test_a_secret_is_masked_wherever_the_pipe_splits_it(words, step):
    data = " ".join(words).replace("abc cab", "abcab").encode()
    with mock.patch.dict(os.environ, A_KEY="abcabc", B_KEY="cabdef9", C_KEY=KEY):
        stream, shown = streamed(data[n : n + step] for n in range(0, len(data), step))
        stream.close()
        assert "".join(shown) == secrets.redact(data.decode())


@pytest.mark.parametrize("text", ["\r 30%|███   | 3/10 [00:01<00:02]", "...", "Name:", "\r3/10"])
def test_output_with_no_newline_is_passed_on_as_it_comes(monkeypatch, text):
    monkeypatch.setenv("API_KEY", VALUE)
    assert "".join(streamed([text.encode()])[1]) == text
    assert "".join(streamed([f"{text} {VALUE[:5]}".encode()])[1]) == f"{text} "


def test_source_is_published_as_it_was_written(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "123456")
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")
    assert bugbook("export", write_case("a.ipynb", *INNOCENT)).returncode == 0
    exported = ipynb.load(Path("bugbook-export/a.ipynb"))
    assert ipynb.sources(exported, "code")[-len(INNOCENT) :] == INNOCENT


@pytest.mark.parametrize(
    "source",
    [
        f"login('{TOKEN}')",
        f"key = '{VALUE}'",
        "url = 'https://me:hunter22@example.org'",
        "url = 'https://example.org/?api_key=0a1b2c3d4e5f6a7b8c'",
        "'''-----BEGIN PRIVATE KEY-----\n" + "Ab1" * 20 + "'''",
    ],
)
def test_a_secret_in_source_is_refused_by_its_cell(monkeypatch, source):
    monkeypatch.setenv("API_KEY", VALUE)
    with pytest.raises(Exception, match="cell 5 of a.ipynb") as refused:
        ipynb.publishable(ipynb.load(write_case("a.ipynb", source)), "a.ipynb")
    assert not any(word in str(refused.value) for word in (TOKEN, VALUE, "hunter22", "0a1b2c"))


@pytest.mark.parametrize("command", ["run", "export", "book"])
def test_no_command_publishes_a_token_that_was_typed_into_a_cell(command):
    said = refusal(command, write_case("a.ipynb", f"login('{TOKEN}')"))
    assert "cell 5 of a.ipynb" in said and TOKEN not in said
    assert not any(TOKEN in path.read_text() for path in Path().glob("bugbook-*/**/*.*"))


def test_stored_outputs_are_masked_and_figures_are_left_whole(monkeypatch):
    monkeypatch.setenv("DEPLOY_KEY", "two plain\nlines of text")
    monkeypatch.setenv("DB_PASSWORD", "stdout")
    notebook = ipynb.load(write_case("a.ipynb"))
    data = {"image/png": "AAstdoutAA", "application/json": ["stdout", 1], "text/html": ["stdout"]}
    notebook["cells"][-1]["outputs"] = [
        {"output_type": "stream", "name": "stdout", "text": ["two plain\n", "lines of text"]},
        {"output_type": "display_data", "data": data, "metadata": {}},
    ]
    text, rich = ipynb.publishable(notebook, "a")["cells"][-1]["outputs"]
    assert text == {"output_type": "stream", "name": "stdout", "text": "***"}
    assert list(rich["data"].values()) == ["AAstdoutAA", ["***", 1], "***"]


def test_a_password_that_is_an_ordinary_word_changes_no_verdict_and_no_source(monkeypatch):
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")
    cell = '%%on broken --fails "OSError: no postgres here"\nraise OSError("no postgres here")'
    path = write_case("a.ipynb", cell)
    assert answer("run", path, "--store")["cases"][0]["status"] == "reproduced"
    assert nbformat.read(path, 4).cells[-1].source == cell
    assert "postgres" not in printed(path)


def test_a_progress_bar_that_runs_for_hours_is_not_cut_and_its_lines_would_be():
    for ending, is_cut in [("\r", False), ("\n", True)]:
        shown = []
        stream = Stream(shown.append, str)
        for n in range(3000):
            stream.feed(f"{ending}{n:<100}".encode())
        stream.close()
        assert ("output cut" in "".join(shown)) == is_cut
