"""A case's timelines: searches over a whole range, recorded so that a notebook can draw them."""

import json
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from bugbook.diagnose.reports.timeline import Timeline
from bugbook.envs import lockfile
from bugbook.system import cache

# What only a maintainer's report needs. The notebook has shown the failure already.
UNRECORDED = ("traceback", "python", "resolved", "reproduce")


def timeline(
    name: str,
    *,
    since: str | None = None,
    until: str | None = None,
    only: Sequence[str] = (),
    companions: Sequence[str] = (),
    symptom: str = "",
) -> Timeline | None:
    """The recorded sweep of this name, as a figure. It runs nothing.

    The other arguments tell `bugbook sweep` what to run when it refreshes the record. With
    `symptom`, the cell that has those words takes the place of the probe's last.
    """
    if not (report := recorded(name)):
        print(f"No sweep is recorded yet. `bugbook sweep {name}` records one.")
    return report


def recorded(name: str, *folders: Path) -> Timeline | None:
    if not (path := lockfile.locate(f"sweeps/{Path(name).name}.json", *folders)):
        return None
    record = json.loads(path.read_bytes())
    report = Timeline(**{f.name: record[f.name] for f in fields(Timeline) if f.name in record})
    if record.get("explained", {}).get("status") == "proven":
        report.notes.append(record["explained"]["summary"])
    return report


def save(notebook: Path, name: str, report: Timeline, explanation: dict[str, Any]) -> None:
    report.command = f"bugbook sweep {notebook.stem}"
    record = {key: value for key, value in report.as_json().items() if key not in UNRECORDED}
    text = json.dumps(record | {"explained": explanation}, indent=1, ensure_ascii=False)
    cache.write(notebook.parent / "sweeps" / f"{Path(name).name}.json", text + "\n")
