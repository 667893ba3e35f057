"""The command that runs a test on some packages with uv alone."""

import shlex
from collections.abc import Sequence

from bugbook.trials.engine import Engine
from bugbook.trials.judge import shown_text
from bugbook.trials.recipes import Recipe


def with_uv(
    engine: Engine, recipe: Recipe, packages: Sequence[str], command: Sequence[str] = ()
) -> str:
    """`packages` are uv's options that name them. `command` is the test's own, if not given."""
    test = engine.test
    words = ["uv", "run", "--isolated", "--no-project", "--python", recipe.minor]
    words += [*recipe.index_options, *packages]
    words += ["--with", "papermill", "--with", "ipykernel"] * (test.kind == "notebook")
    words += [word for p in engine.inputs.projects for word in ("--with-editable", f"{p.folder}/.")]
    return shown_text(shlex.join([*words, *(command or test.command)]))
