"""Hold each case's workaround to its property tests, in the pinned environments.

`tests/workarounds/CASE.py` imports the notebook's workaround cell as the module `workaround`, just
as a reader would paste it. Its `test_` functions run in order, in one process for each entry of its
`RELEASES`. An entry is the name of one of the notebook's environments, or else a dict of what
differs from the broken one: `requirements`, `as_of` and perhaps `python`. With `"slow": True` it
runs only under `-m slow`, which is for releases that download gigabytes more.
"""

import ast
import shutil
from pathlib import Path

import pytest
from support import ROOT, pinned_kernel

from bugbook.cases import catalog
from bugbook.envs.pins import declare
from bugbook.kernel.client import Request

pytestmark = pytest.mark.real
FOLDER = ROOT / "tests/workarounds"


def statements(script):
    return ast.parse(script.read_text(encoding="utf-8")).body


def releases():
    for script in sorted(FOLDER.glob("*.py")):
        case = catalog.find(script.stem)
        (entries,) = [
            ast.literal_eval(node.value)
            for node in statements(script)
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "RELEASES"
        ]
        for entry in entries:
            if isinstance(entry, str):
                yield pytest.param(case, case.environments[entry], id=f"{case.id}-{entry}")
                continue
            marks = [pytest.mark.slow] if entry.pop("slow", False) else []
            requirements = entry.pop("requirements")
            pins = declare(*requirements, like=case.broken, **entry)
            yield pytest.param(case, pins, id=f"{case.id}-{requirements[0]}", marks=marks)


def test_every_case_has_property_tests():
    assert {path.stem for path in FOLDER.glob("*.py")} == {case.id for case in catalog.select([])}


@pytest.mark.parametrize(("case", "pins"), list(releases()))
def test_the_workaround_is_right_or_refuses(case, pins):
    script = Path(shutil.copy(FOLDER / f"{case.id}.py", "properties.py"))
    Path("workaround.py").write_text(case.workaround + "\n", encoding="utf-8")
    functions = [node.name for node in statements(script) if isinstance(node, ast.FunctionDef)]
    tests = [name for name in functions if name.startswith("test_")]
    assert tests
    with pinned_kernel(pins) as kernel:
        for name in tests:
            failure = kernel.run(Request(f"import properties\nproperties.{name}()"), 300).failure
            assert not failure, f"{name}:\n{failure.report()}\n{failure.stderr}"
