"""An exit status does not say which failure it is. What was printed before it may."""

import re
from dataclasses import replace

from bugbook.kernel.failures import EXIT, Failure, Frame, death

STATUS_ONLY = (EXIT, "SystemExit", "CalledProcessError")
TRACEBACK = "Traceback (most recent call last):\n"
FRAME = re.compile(r'(?m)^  File "(.+)", line (\d+), in (.+)\n(?:    (.*))?')
RAISED = re.compile(r"(?m)^(?:[\w<>]+\.)*([A-Za-z_]\w*)(?:: (.*)|$)")
NAMED_ERROR = re.compile(r"(?m)^(?:E +)?(?:\w+\.)*(\w*(?:Error|Exception))(?:: (.*)|$)")
IN_THE_BACKGROUND = re.compile(r"(?m)^(Exception in thread|Process) .*:\n(?=Traceback)")
COMPLAINT = re.compile(r"(?im)^.*\b(?:error|fatal|failed|not found)\b.*")
FROM_A_SHELL = {f"the process exited with status {128 + n}": -n for n in (4, 6, 7, 8, 9, 11)}


def explained(failure: Failure, out: str, err: str) -> Failure:
    if failure.name not in STATUS_ONLY:
        return failure
    if failure.message in FROM_A_SHELL:  # Which is how it reports a command's signal.
        return death(FROM_A_SHELL[failure.message], err)
    if found := traceback(err) or traceback(out):
        return replace(found, frames=failure.frames + found.frames)
    # Rich draws a box round the frames, and wraps the message under it.
    under_the_box = " ".join(err.rpartition("╯")[2].split()) if "╯" in err else ""
    if named := NAMED_ERROR.findall(f"{out}\n{err}\n{under_the_box}"):
        return replace(failure, name=named[-1][0], message=named[-1][1], bases=())
    if complaints := COMPLAINT.findall(err):
        return replace(failure, name=EXIT, message=f"{failure.message}, after: {complaints[-1]}")
    return failure


def uncaught(err: str) -> Failure | None:
    """The last error that ended a thread or a child process, which leaves the status at 0."""
    starts = [found.start() for found in IN_THE_BACKGROUND.finditer(err)]
    return traceback(err[starts[-1] :]) if starts else None


def traceback(text: str) -> Failure | None:
    """The last that `text` holds."""
    _, found, last = text.rpartition(TRACEBACK)
    if not found or not (raised := RAISED.search(last)):
        return None
    frames = tuple(frame(*each) for each in FRAME.findall(last[: raised.start()]))
    return Failure(raised[1], raised[2] or "", frames)


def frame(file: str, number: int | str | None, function: str, line: str | None) -> Frame:
    """As another process has reported it."""
    short = file.rpartition("site-packages/")[2]
    return Frame(short, int(number or 0), function, line or "", False, file)
