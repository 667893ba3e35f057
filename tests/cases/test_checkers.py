"""Each checker accepts right answers that are not the solution's, and rejects cheats.

`tests/answers/CASE.md` holds the answers. Each is a Python block under a heading such as
`## 2 wrong: returns a constant`, where 2 is the number of the exercise. Only the notebook's
`--setup` cells run first. Checkers draw new inputs on each call: to see that their verdicts are
steady, set ROUNDS to repeat every answer, those of the notebook's solutions included.
"""

import os
import re

import pytest
from support import ROOT, pinned_kernel

from bugbook.cases import catalog, exercises
from bugbook.kernel.client import Request

pytestmark = pytest.mark.real
ANSWER = re.compile(r"(?ms)^## (\d) (right|wrong): (.+?)\n+```python\n(.*?)^```$")
ROUNDS = int(os.environ.get("ROUNDS", 1))


def answers(case):
    text = (ROOT / f"tests/answers/{case.id}.md").read_text(encoding="utf-8")
    found = ANSWER.findall(text)
    assert len(found) == text.count("```python")
    folds = list(filter(None, map(exercises.solution, case.notebook["cells"])))
    for number, fold in enumerate(folds, 1):
        assert (str(number), "wrong") in [each[:2] for each in found], "each needs a cheat"
        if ROUNDS > 1:  # `bugbook run --solutions` tries these once.
            for at, code in enumerate(exercises.CODE.findall(fold)):
                found.append((str(number), "wrong" if at else "right", "the notebook's", code))
    return found


@pytest.mark.parametrize("case", catalog.select([]), ids=lambda case: case.id)
def test_checkers_tell_right_from_wrong(case):
    tasks, tried = [cell for cell in case.cells if cell.exercise], answers(case)
    for name in dict.fromkeys(task.names[0] for task in tasks):
        with pinned_kernel(case.environments[name]) as kernel:
            for cell in case.cells:
                if cell.setup and name in cell.names:
                    take = {key: case.parameters[key] for key in cell.take}
                    failure = kernel.run(Request(cell.body, take=take), 300).failure
                    assert not failure, failure.report()
            for number, verdict, title, code in tried * ROUNDS:
                task = tasks[int(number) - 1]
                if task.names[0] == name:
                    failure = kernel.run(Request(code, check=task.exercise), 300).failure
                    expected = "AssertionError" if verdict == "wrong" else None
                    shown = failure.report() if failure else "It was accepted."
                    assert (failure and failure.name) == expected, f"{number}, {title}:\n{shown}"
