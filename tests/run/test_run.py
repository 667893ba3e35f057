"""`bugbook list`, `run` and `new`, and plain papermill and nbval."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import nbformat
import pytest
from support import NOTEBOOKS, PROBE, ROOT, SOUND, answer, bugbook, printed, refusal, write_case

OUT = Path("bugbook-results")


def statuses(*arguments):
    return {case["id"]: case["status"] for case in answer("run", *arguments)["cases"]}


def tool(*arguments):
    return subprocess.run([sys.executable, "-m", *map(str, arguments)], capture_output=True)


def test_list_gives_each_case_an_id_a_title_and_an_error():
    listed = answer("list")
    assert [case["id"] for case in listed] == sorted(p.stem for p in NOTEBOOKS.glob("*.ipynb"))
    assert all(case["title"] and case["error"] for case in listed)


def test_each_case_gets_its_own_verdict_and_keeps_its_notebook():
    write_case("all/good.ipynb")
    write_case("all/passes.ipynb", "%%on broken --fails KeyError\npass", "print('unreached')")
    write_case("all/unfixed.ipynb", "%%on broken\nassert 0, '<b>\\x00\\x1b[31m&'")
    write_case("all/exits.ipynb", "import sys; sys.exit(0)")
    write_case("all/vanishes.ipynb", "import os; os._exit(0)")
    before = Path("all/good.ipynb").read_bytes()
    assert bugbook("run", "all").returncode == 1
    cases = json.loads((OUT / "results.json").read_text())["cases"]
    assert {case["id"]: case["status"] for case in cases} == {
        "good": "reproduced",
        "passes": "not-reproduced",
        "unfixed": "error",
        "exits": "error",
        "vanishes": "error",
    }
    for case in cases:
        nbformat.validate(nbformat.read(OUT / case["notebook"], 4))
        assert "cannot halve 3" in printed(OUT / case["notebook"])
    assert "unreached" not in printed(OUT / "passes.ipynb")
    suite = ElementTree.parse(OUT / "junit.xml").find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["5", "1", "3"]
    assert "<b>\\x00&" in suite.find("testcase[@name='unfixed']/error").text
    assert Path("all/good.ipynb").read_bytes() == before


def test_with_tries_another_release_or_a_checkout(index):
    assert statuses(write_case("a.ipynb"), "--with", "toy==2.0") == {"a": "not-reproduced"}
    Path("my toy").mkdir()
    Path("my toy/pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    )
    shutil.copy(ROOT / "tests/toy_index.py", "my toy")
    Path("my toy/backend.py").write_text(
        "import pathlib, toy_index\ndef build_wheel(to, *_, **__):\n"
        "    data = toy_index.wheel('toy', '9', {'toy.py': open('toy.py').read()})\n"
        "    pathlib.Path(to, name := 'toy-9-py3-none-any.whl').write_bytes(data)\n"
        "    pathlib.Path('build').mkdir(exist_ok=True)\n"
        "    return name"
    )
    for code, status in [
        (SOUND, "not-reproduced"),
        ("raise ValueError('cannot halve')", "reproduced"),
    ]:
        Path("my toy/toy.py").write_text(code)
        assert statuses("a.ipynb", "--with", "./my toy") == {"a": status}
    assert not list(Path(".home").glob("*/envs/scratch-*"))
    assert not Path("my toy/build").exists()


def test_parameters_keep_the_type_of_their_defaults():
    write_case("sub/a.ipynb", "print([version, flag, count, open(file).read()])")
    Path("data.txt").write_text("mine")
    given = {"version": "4.40", "flag": "false", "count": "3", "file": "data.txt"}
    statuses("sub/a.ipynb", *(word for item in given.items() for word in ("-p", *item)))
    assert "['4.40', False, 3, 'mine']" in printed(OUT / "a.ipynb")


@pytest.mark.parametrize(
    "arguments, words",
    [
        (["nope"], "gemma_embeds, gevent_subnormals"),
        (["a.ipynb", "-p", "nope", "1"], "choose from count, device, file, flag, version"),
        (["a.ipynb", "-p", "flag", "maybe"], "true or false"),
        (["a.ipynb", "--device", "gpu"], "choose from auto, cpu, cuda, tpu"),
        (["a.ipynb", "--device", "tpu"], "not on this machine"),
        (["a.ipynb", "--with=--index-url=x"], "is not a requirement"),
        (["a.ipynb", "--with", "toy\n-e ."], "is not a requirement"),
        (["a.ipynb", "--out", "."], "choose another --out"),
        (["a.ipynb", "-j", "0"], "invalid count"),
        (["cut.ipynb"], "cut.ipynb is a damaged notebook"),
        (["plain.ipynb"], "is not a case"),
    ],
)
def test_bad_input_is_refused_before_any_download(index, arguments, words):
    Path("cut.ipynb").write_bytes(write_case("a.ipynb").read_bytes()[:200])
    write_case("plain.ipynb", probe=None)
    assert words in refusal("run", *arguments)
    assert not index.requests and not OUT.exists()


def test_a_notebook_as_people_save_it_behaves_like_a_clean_one(tmp_path, monkeypatch):
    monkeypatch.setenv("BUGBOOK_HOME", str(tmp_path.joinpath(*["très long {name} " * 6] * 4)))
    path = write_case("mes cas {x}/é 1.ipynb", "%%on broken\nimport near; print(open('d').read())")
    path.with_name("near.py").write_text("")
    path.with_name("d").write_text("sibling data")
    notebook = json.loads(path.read_text()) | {"nbformat_minor": 0, "metadata": {"colab": {}}}
    for cell in notebook["cells"]:
        cell["metadata"] = {"id": cell.pop("id")}
        cell["source"] = "".join(cell["source"]).replace("\n", "\r\n")
    path.write_text(json.dumps(notebook, indent=1), encoding="utf-8-sig", newline="\r\n")
    assert statuses(path, "--device", "cpu") == {"é 1": "reproduced"}
    assert "sibling data" in printed(OUT / path.name) and "as asked" in printed(OUT / path.name)


def test_a_token_reaches_no_file_and_no_output(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "opensesame")
    token = "import os; t = os.environ['HF_TOKEN']; print(t, len(t))"
    write_case("a.ipynb", token, f"%%on broken\n{token}; display(t); raise OSError(t)")
    done = bugbook("run", "a.ipynb", "-p", "version", "https://me:hunter22@example.org")
    written = "".join(path.read_text() for path in OUT.rglob("*") if path.is_file())
    assert printed(OUT / "a.ipynb").count("*** 10") == 2
    assert not re.search("opensesame|hunter22", written + done.stdout + done.stderr)


def test_solutions_fail_the_run_if_a_checker_accepts_a_wrong_answer():
    answers = "```python\nx = 2\n```\n```python\nx = 3\n```"
    solution = f"<details>\n<summary>Solution</summary>\n\n{answers}\n</details>"
    for name, check in [("strict", "x == 2"), ("lax", "x > 1")]:
        path = write_case(f"{name}.ipynb", f'%%on broken --exercise "assert {check}"\nx = 0')
        notebook = nbformat.read(path, 4)
        notebook.cells.append(nbformat.v4.new_markdown_cell(solution))
        nbformat.write(notebook, path)
    found = statuses("strict.ipynb", "lax.ipynb", "--solutions")
    assert found == {"strict": "reproduced", "lax": "not-reproduced"}


def test_plain_papermill_fails_when_the_bug_is_absent():
    assert tool("papermill", write_case("a.ipynb"), "out.ipynb").returncode == 0
    passing = write_case("b.ipynb", probe=PROBE.replace("toy.half(3)", ""))
    assert b"NotReproduced" in (done := tool("papermill", passing, "out.ipynb")).stderr
    assert done.returncode


@pytest.mark.real
def test_nbval_fails_when_a_stored_output_is_altered():
    stored = (NOTEBOOKS / "safetensors_transposed.ipynb").read_text()
    Path("a.ipynb").write_text(stored.replace("99.99% of", "12.34% of"))
    done = tool("pytest", "--nbval", "a.ipynb")
    assert done.returncode == 1 and b"1 failed" in done.stdout and b"12.34%" in done.stdout


def test_new_refuses_to_overwrite():
    assert bugbook("new", "mine").returncode == 0
    assert "already exists" in refusal("new", "mine")
    assert "is not an id" in refusal("new", "../mine")
    assert "already has a case" in refusal("new", "numpy_zipf")
