"""Read what `inside/pytest_plugin.py` has noted of each test."""

import json
from contextlib import suppress

from bugbook.kernel.failures import Failure
from bugbook.trials import printed
from bugbook.trials.outcomes import WHOLE, Outcome

SKIPPED = Outcome(obstacle="the test was skipped")


def parts(notes: str, ending: Failure | None) -> dict[str, Outcome]:
    """Each test, and each file that could not be collected. `ending` is how the process failed."""
    found: dict[str, Outcome] = {}
    raised = set()
    for line in notes.splitlines():
        with suppress(ValueError):  # A crash can cut the last line short.
            name, event, failure = json.loads(line)
            if name in raised:  # The first error counts, and not one in a fixture's teardown.
                continue
            if failure:
                frames = tuple(printed.frame(*each) for each in failure[2])
                found[name] = Outcome(Failure(failure[0], failure[1], frames))
                raised |= {name} if event == "raised" else set()
            elif event == "started":  # If nothing follows, the process ended in this test.
                found[name] = Outcome(ending) if ending else SKIPPED
            else:
                found[name] = Outcome() if event == "passed" else SKIPPED
    is_explained = any(part.failure for part in found.values())
    return found if is_explained else found | {WHOLE: Outcome(ending)}
