"""The folded solutions that follow exercises: leave them out, or put them to the test."""

import re
import shlex

from bugbook.cases import ipynb
from bugbook.cases.ipynb import ANSWER_TAG, Json
from bugbook.notebook import cells
from bugbook.system.errors import BugbookError

SOLUTION = re.compile(r"\s*<details>\s*<summary>Solution</summary>(.*)</details>\s*", re.S)
CODE = re.compile(r"(?ms)^```python\n(.*?)^```$")


def solution(cell: Json) -> str:
    """The Markdown inside a solution cell; empty for any other cell."""
    found = SOLUTION.fullmatch(cell["source"]) if cell["cell_type"] == "markdown" else None
    return found[1].strip() if found else ""


def without_solutions(notebook: Json) -> Json:
    kept = [c for c in notebook["cells"] if not solution(c) and ANSWER_TAG not in ipynb.tags(c)]
    return notebook | {"cells": kept}


def with_answers(notebook: Json) -> Json:
    """Follow each exercise with cells that pass only if its checker tells right from wrong."""
    result = []
    for cell, following in zip(notebook["cells"], [*notebook["cells"][1:], None], strict=True):
        result.append(cell)
        exercise = cells.read(cell["source"])
        if exercise and exercise.exercise:
            blocks = CODE.findall(solution(following)) if following else []
            if len(blocks) < 2:
                raise BugbookError(
                    f"the exercise checked by `{exercise.exercise}` must be followed by a "
                    "solution that shows a right answer and then a wrong one"
                )
            on = f"{cells.MAGIC} {shlex.join(exercise.names)} --timeout {exercise.timeout:g}"
            for number, code in enumerate(blocks):
                line = f"{on} --fails AssertionError" if number else on
                source = f"{line}\n{code}\n{exercise.exercise}"
                answer = ipynb.new_cell("code", source, f"{cell['id']}-answer-{number}")
                result.append(answer | {"metadata": {"tags": [ANSWER_TAG]}})
    return notebook | {"cells": result}
