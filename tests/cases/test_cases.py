"""Every case follows the common arc, and its stored outputs are fit to publish."""

import ast
import json
import re
import subprocess
import sys

import nbformat
import pytest
from support import NOTEBOOKS, ROOT

from bugbook.cases import catalog, exercises, ipynb
from bugbook.envs.plans import Plan, download
from bugbook.notebook import cells
from bugbook.publish import scaffold
from bugbook.system import hardware

COLLECTION = catalog.select([])
TEMPLATE = catalog.Case(scaffold.TEMPLATE)
FACTS = ["Cause", "Workaround", "Releases", "Report", "Symptom", "Teaches", "Assumes", "Takes"]
SYMPTOMS = "exception, wrong value, NaN, hang, crash, leak, slowdown, race, broken upgrade"
ARC = [
    "Set-up",
    "The failure",
    "Shrink it",
    "Find the cause",
    "Work around it",
    "Releases",
    "The lesson",
    "Exercises",
]
each_case = pytest.mark.parametrize("case", COLLECTION, ids=lambda case: case.id)
and_template = pytest.mark.parametrize("case", [*COLLECTION, TEMPLATE], ids=lambda case: case.id)


def ruff_check(*arguments, code=None):
    command = [sys.executable, "-m", "ruff", "check", "--config", ROOT / "pyproject.toml"]
    done = subprocess.run([*command, *arguments], input=code, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@and_template
def test_the_arc(case):
    nbformat.validate(nbformat.read(case.path, 4))
    prose = "\n".join(ipynb.sources(case.notebook, "markdown"))
    assert list(case.facts) == FACTS and re.findall(r"(?m)^## (.+)", prose) == ARC
    assert case.facts["Symptom"] in SYMPTOMS.split(", ")
    assert "### Hypothesis 1" in prose
    assert case.code[0] == TEMPLATE.code[0]
    assert case.parameters["device"] == "auto" and case.parameters_cell["metadata"]["tags"] == [
        "parameters"
    ]
    assert case.trigger.fails and case.sweeps
    if re.search(r"\b[Ff]ixed in \d", case.facts["Releases"]):
        assert len(case.environments) >= 2, "a case runs the release that fixes it"
    assert any(len(cell.alt) > 80 for cell in case.cells)
    assert sum(bool(cell.exercise) for cell in case.cells) in (2, 3)
    assert len(exercises.with_answers(case.notebook)["cells"]) >= len(case.notebook["cells"]) + 4


@and_template
def test_magic_cells_pass_ruff(case, tmp_path):
    """ruff passes over them, so each kernel's cells are given to it as a notebook of their own."""
    for name in case.environments:
        own = [cell for cell in case.cells if name in cell.names]
        given = ["DEVICE", "display", *(taken for cell in own for taken in cell.take)]
        sources = [" = ".join([*dict.fromkeys(given), "None"]), *(cell.code for cell in own)]
        code = list(map(nbformat.v4.new_code_cell, sources))
        nbformat.write(nbformat.v4.new_notebook(cells=code), tmp_path / f"{name}.ipynb")
    # A cell that several kernels share may import what only one of them uses, and the workaround
    # repeats its imports.
    target = "py" + case.broken.python.replace(".", "")
    ruff_check("--ignore=F401,F811", "--target-version", target, tmp_path)


@and_template
def test_options_fit_on_the_screen(case):
    lines = [line for source in case.code for line in source.splitlines()]
    assert not [line for line in lines if line.startswith(("%%on", "#|")) and len(line) > 100]


@and_template
def test_the_workaround_stands_alone_and_is_tested(case):
    (at,) = [number for number, cell in enumerate(case.cells) if cell.workaround]
    assert not case.cells[at].take
    ruff_check("--select=F821", "--stdin-filename=pasted.py", code=case.workaround)
    defined = [
        node
        for node in ast.parse(case.workaround).body
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
    ]
    documented = [node.name for node in defined if ast.get_docstring(node)]
    assert documented, "the workaround is a function with a docstring"
    later = "\n".join(cell.body for cell in case.cells[at + 1 :] if not cell.exercise)
    assert any(re.search(rf"\b{name}\(|@{name}\b", later) for name in documented)


@and_template
def test_the_opening_block_links_to_the_workaround(case):
    (name, *_) = re.findall(r"`(\w+)`\]\(#Work-around-it\)", case.facts["Workaround"])
    assert re.search(rf"(?m)^(def|class) {name}\b", case.workaround)
    prose = "\n".join(ipynb.sources(case.notebook, "markdown"))
    assert "**Where it stops working.**" in prose.partition("## Work around it")[2]


@and_template
def test_the_title_is_not_a_message_of_our_own(case):
    message = case.error.partition(": ")[2] or case.error
    assert not case.error.startswith("Hang") and not any(
        message in cell.body for cell in case.cells if "assert" in cell.body
    )


@and_template
def test_a_wrong_answer_is_labelled(case):
    for fold in filter(None, map(exercises.solution, case.notebook["cells"])):
        right, *wrong = fold.split("\n\n---\n\n**A common wrong answer**\n\n")
        assert len(exercises.CODE.findall(right)) == 1 and wrong
        for part in wrong:
            (code,) = exercises.CODE.findall(part)
            assert code.startswith("# Wrong: ")


@each_case
def test_stored_outputs_are_complete_and_clean(case):
    code = [cell for cell in case.notebook["cells"] if "outputs" in cell]
    # nbval compares nothing in a cell that has no count, or that is tagged.
    assert [cell["execution_count"] for cell in code] == list(range(1, len(code) + 1))
    tagged = [
        c for c in code if any("nbval" in t or "raises" in t for t in c["metadata"].get("tags", []))
    ]
    assert "bugbook.environment" in tagged[0]["source"]
    for cell in tagged[1:]:  # Its output varies, so it must check its own claim.
        assert cell["metadata"]["tags"] == ["nbval-ignore-output"] and "assert" in cell["source"]
    outputs = [output for cell in code for output in cell["outputs"]]
    text = "".join("".join(output.get("text", "")) for output in outputs)
    assert not re.search(r"/(home|root|tmp|work|usr|Users)/|Building|No sweep|no lock", text)
    for warning in re.findall(r"[A-Z]\w*Warning", text):  # Only those that the case is about.
        assert warning in "".join(cell["source"] for cell in case.notebook["cells"])
    assert all(output.get("name") != "stderr" and "ename" not in output for output in outputs)
    assert sum(any("image/" in form for form in output.get("data", {})) for output in outputs) >= 2
    for cell in code:
        if (magic := cells.read(cell["source"])) and magic.fails:
            assert "as expected" in json.dumps(cell["outputs"])


@each_case
def test_the_stated_download_is_that_of_the_locks(case, monkeypatch):
    monkeypatch.setattr(hardware, "system", lambda: "linux-x86_64")
    plans = [Plan(pins) for pins in case.environments.values()]
    stated = float(re.search(r"([\d.]+) GB", case.facts["Takes"])[1])
    assert all(plan.committed for plan in plans)
    assert stated - 0.1 < download(plans) / 1e9 <= stated


def test_no_lock_or_sweep_is_an_orphan_or_holds_an_address():
    kept = {path for folder in ("locks", "sweeps") for path in (NOTEBOOKS / folder).iterdir()}
    assert kept == {path for case in COLLECTION for path in case.files()}
    assert not any("://" in path.read_text() for path in kept)
