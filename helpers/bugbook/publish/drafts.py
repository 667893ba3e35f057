"""Write the notebook of a new case from a test and what the searches found. It runs nothing."""

import ast
import json
import os
import re
import textwrap
from collections.abc import Sequence
from pathlib import Path

from bugbook.cases import catalog, ipynb
from bugbook.diagnose.reports.timeline import Timeline
from bugbook.envs.pins import Pins
from bugbook.kernel.failures import HANG, Failure
from bugbook.kernel.sameness import KNOWN_BY_NAME, normalised
from bugbook.system.errors import BugbookError
from bugbook.system.text import code_span
from bugbook.trials.reproducers import Reproducer

TEMPLATE = Path(__file__).with_name("template.ipynb")
TO_WRITE = "*To write:*"
SETTING = re.compile(r"(?m)^%(matplotlib|config|load_ext|autoreload)\b.*\n?")
UNITTEST_MAIN = re.compile(r"(?m)\bunittest\.main\([^()]*\)(?= *(#.*)?$)")
UNITTEST_RAISING = 'unittest.defaultTestLoader.loadTestsFromName("__main__").debug()'
EXITS = re.compile(r"\b(exit\(|SystemExit|click|typer)")
CAUGHT_EXIT = """\
except SystemExit as stop:
    if stop.code:
        raise stop.__context__ or stop from None"""
SECTIONS = {
    "Shrink it": "the least input that fails.",
    "Find the cause": "each hypothesis, with an experiment that could refute it.",
    "Work around it": "a `--workaround` cell, and a check of it against something independent.",
    "Releases": "",
    "The lesson": "what carries over to other bugs.",
    "Exercises": "one or two, each with a checker.",
}


def probe(test: Reproducer) -> tuple[str, str]:
    """The code of a cell that prepares, which may be empty, and of the cell that fails."""
    if test.kind not in ("script", "notebook", "pytest") or not test.file or test.file.is_dir():
        what = {"case": "a case already", "pytest": "a folder"}.get(test.kind, "a command")
        raise BugbookError(f"{test.name} is {what}. Give one script, notebook or pytest file")
    name, lead, code = repr(test.file.name), [], test.source
    if test.kind == "notebook":
        cells = [(SETTING.sub("", step.request.code), step.may_fail) for step in test.steps[1:]]
        code = "\n\n".join(
            f"try:\n{textwrap.indent(text, '    ')}\nexcept Exception:\n    pass"
            if may_fail
            else text
            for text, may_fail in cells
            if text.strip() not in ("", "pass")
        )
    elif test.kind == "pytest":
        runner = test.steps[0].request.code.partition("\n\nif __name__")[0]
        _, colons, item = test.name.partition("::")
        chosen = f"{name} + {colons + item!r}" if item else name
        words = [chosen, *map(repr, ["-qq", "--tb=no", *test.arguments])]
        fixtures = test.file.with_name("conftest.py").exists()
        lead = [
            runner,
            *['\nFIXTURES = "conftest.py"  # Named, so that an export carries it.'] * fixtures,
        ]
        code = f'sys.argv = ["pytest", {", ".join(words)}]\nmain()'
    elif test.arguments or "__file__" in code:
        lead = ["import sys\n", f"__file__ = {name}"]
        lead += [f"sys.argv = [{', '.join(['__file__', *map(repr, test.arguments)])}]"]
    try:
        ast.parse(code)
    except SyntaxError as error:
        line = (error.text or "").strip()
        raise BugbookError(f"a case's probe must be plain Python, and `{line}` is not") from None
    return "\n".join(lead), _without_exit(code.strip()) if test.kind == "script" else code.strip()


def _without_exit(script: str) -> str:
    """A script may end by exiting. In a cell that is a failure, and hides any other."""
    script = UNITTEST_MAIN.sub(UNITTEST_RAISING, script)
    statements = ast.parse(script).body
    if not statements or not EXITS.search(script) or statements[-1].col_offset:
        return script
    before = script.split("\n")[: statements[-1].lineno - 1]
    last = textwrap.indent(ast.unparse(statements[-1]), "    ")
    return "\n".join([*before, "try:", last, CAUGHT_EXIT])


def expectation(failures: Sequence[Failure]) -> str:
    """For `--fails`: the words that open every one of these messages, up to any path or address."""
    lines = [failure.gist.partition("\n")[0] for failure in failures]
    worded = [text.split() for line in lines for text in (line, normalised(line))]
    words = " ".join(os.path.commonprefix(worded))[:70].strip()
    name = failures[0].name
    return f"{name}: {words}" if words and name not in KNOWN_BY_NAME else name


def notebook(
    name: str,
    test: Reproducer,
    fails: str,
    environments: dict[str, Pins],
    report: Timeline,
    changed: str,
    timeout: float,
) -> ipynb.Json:
    template, (lead, code), everywhere = catalog.Case(TEMPLATE), probe(test), " ".join(environments)
    set_up = template.notebook["cells"][1:]
    set_up = set_up[: set_up.index(template.parameters_cell) + 1]
    options = f"#| fails: {fails}\n" + f"#| timeout: {timeout:g}\n" * (fails == HANG)
    cells = [
        ("code", "\n".join(_declaration(*item) for item in environments.items())),
        ("markdown", "## The failure"),
        *[("code", f"%%on {everywhere} --setup --probe\n{lead}")] * bool(lead),
        ("code", f"%%on broken --probe\n{options}{code}"),
    ]
    for heading, task in SECTIONS.items():
        cells.append(("markdown", f"## {heading}" + (task and f"\n\n{TO_WRITE} {task}")))
        if heading == "Releases":
            cells += [("code", f"%%on fixed\n{code}")] * ("fixed" in environments)
            span = f'since="{report.releases[0]}", until="{report.releases[-1]}"'
            cells.append(("code", f'bugbook.timeline("{name}", {span})'))
    opening = ipynb.new_cell("markdown", _opening(fails, report, changed), "opening")
    body = [ipynb.new_cell(kind, text, f"draft-{n}") for n, (kind, text) in enumerate(cells)]
    body[0]["metadata"]["tags"] = ["nbval-ignore-output"]
    return ipynb.without_outputs(template.notebook | {"cells": [opening, *set_up, *body]})


def _opening(fails: str, report: Timeline, changed: str) -> str:
    (first, _, _), (last, fixed, _) = report.edge(-1), report.edge(1)
    affected = " to ".join(map(str, dict.fromkeys([first, last])))
    ending = f"Fixed in {fixed}" if fixed else "No fix found"
    avoid = report.constraint
    facts = {
        "Cause": f"{TO_WRITE} why it happens." + (changed and f" Look at {code_span(changed)}."),
        "Workaround": f"Install {code_span(avoid)}." if avoid else f"{TO_WRITE} what to do.",
        "Releases": f"{report.package} {affected}. {ending}.",
        "Report": f"{TO_WRITE} a link to the upstream report.",
        "Symptom": catalog.kind_of(fails),
        "Teaches": f"{TO_WRITE} the method.",
        "Assumes": f"{TO_WRITE} what a reader must know.",
        "Takes": f"{TO_WRITE} the time, and the size of the downloads.",
    }
    listed = "\n".join(f"- **{fact}:** {text}" for fact, text in facts.items())
    heading = code_span(fails) if "`" in fails else f"`{fails}`"
    return f"# {heading}\n\n**A failure in {report.package} {report.named}.**\n\n{listed}"


def _declaration(name: str, pins: Pins) -> str:
    words = [
        *map(json.dumps, pins.requirements),
        f'python="{pins.python}"',
        f'as_of="{pins.as_of}"',
    ]
    return f"{name} = bugbook.environment(\n    {', '.join(words)}, device=device\n)"
