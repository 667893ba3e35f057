"""Advice names the command line's options. In a notebook, name the function's arguments."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from bugbook.system.errors import BugbookError
from bugbook.trials.options import FLAGS

ARGUMENTS = {flag: f"{name}=" for name, flag in FLAGS.items()} | {
    "--all": "every=True",
    "--allow-source": "source=True",
    "--from": "since=",
    "--good": "good=",
    "--run": "run=",
    "--to": "until=",
}


def for_python(advice: str) -> str:
    advice = advice.replace("last, after --", "in arguments=[...]")
    advice = re.sub(r"--share (.+?) lets", r"share=[\"\1\"] lets", advice).replace('\\"', '"')
    return re.sub(r"(?<![\w-])--[a-z-]+", lambda flag: ARGUMENTS.get(flag[0], flag[0]), advice)


@contextmanager
def errors_for_python() -> Iterator[None]:
    try:
        yield
    except BugbookError as error:
        raise type(error)(for_python(str(error))) from None
