"""Collect what a trial prints and shows."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from bugbook.kernel.client import Audience
from bugbook.kernel.failures import Failure
from bugbook.trials.outcomes import Outcome

KEPT = 400_000  # Characters of each stream.


class Transcript(Audience):
    """`progress` is a file that grows with each test. With `rich`, all outputs are kept."""

    def __init__(self, progress: Path, rich: bool) -> None:
        self.stdout = self.stderr = self._in_cell = ""
        self._progress, self._size, self._rich = progress, 0, rich
        self._shown: list[dict[str, Any]] = []

    def out(self, text: str) -> None:
        self._add_text(text)
        self._keep("stream", name="stdout", text=text)

    def err(self, text: str) -> None:
        self.stderr = (self.stderr + text)[-KEPT:]
        self._keep("stream", name="stderr", text=text)

    def display(self, data: dict[str, str], **options: Any) -> None:
        self._add_text(data.get("text/plain", "") + "\n")
        forms = {mime: json.loads(x) if mime.endswith("json") else x for mime, x in data.items()}
        self._keep("display_data", data=forms, metadata=options.get("metadata") or {})

    def has_moved_on(self) -> bool:
        before = self._size
        with suppress(OSError):
            self._size = self._progress.stat().st_size
        return self._size != before

    def end_cell(self, failure: Failure | None) -> Outcome:
        """What has been printed and shown since the last call."""
        if failure:
            said = {"ename": failure.name, "evalue": failure.gist, "traceback": [failure.report()]}
            self._keep("error", **said)
        cell = Outcome(out=self._in_cell, shown=self._shown)
        self._in_cell, self._shown = "", []
        return cell

    def _add_text(self, text: str) -> None:
        self.stdout, self._in_cell = (self.stdout + text)[-KEPT:], (self._in_cell + text)[-KEPT:]

    def _keep(self, kind: str, **output: Any) -> None:
        if not self._rich or output.get("text") == "":
            return
        if kind == "stream" and self._shown and self._shown[-1].get("name") == output["name"]:
            self._shown[-1]["text"] += output["text"]
        else:
            self._shown.append({"output_type": kind, **output})
