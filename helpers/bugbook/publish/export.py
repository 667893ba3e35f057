"""`bugbook export`: one notebook that carries the helpers and every file that its case reads."""

import json
import re
import sys
from pathlib import Path
from urllib.parse import quote

from bugbook.cases import exercises, ipynb
from bugbook.cases.catalog import Case
from bugbook.cases.ipynb import Json
from bugbook.envs import lockfile
from bugbook.envs.plans import Plan
from bugbook.publish import attachments, carrier, kaggle
from bugbook.system.errors import BugbookError
from bugbook.system.outputs import OutputFolder
from bugbook.system.secrets import redact
from bugbook.system.text import one_line

KAGGLE_LIMIT = 1_000_000
KAGGLE_EDITOR = {"cpu": "none", "cuda": "nvidiaTeslaT4", "tpu": "tpuV5e8"}
COLAB_RUNTIMES = {"cuda": ("GPU", "T4"), "tpu": ("TPU", "V5E1")}
# How Colab and Kaggle fold a cell. Neither reads Jupyter's key.
FOLDED = {"cellView": "form", "_kg_hide-input": True}
# A cell with no other job than to bring in the helpers.
FINDS_HELPERS = re.compile(r"# (Find|@title Unpack) the bugbook helpers")
LINKS_ID = "links"


def export(
    case: Case,
    platform: str,
    out: Path,
    *,
    folder: str = "",
    student: bool = False,
    device: str | None = None,
    repository: str | None = None,
    kaggle_user: str = kaggle.NO_USER,
) -> list[Path]:
    """Write the files for `platform` into `folder` under `out`, and return their paths."""
    usable = [*case.broken.accelerators, "cpu"]
    device = device or usable[0]
    if device not in usable:
        raise BugbookError(f"{case.id} cannot use {device!r}; choose from {', '.join(usable)}")
    name = f"{case.id}.ipynb"
    if (out / folder / name).resolve() == case.path:
        raise BugbookError(f"{case.path} is the notebook being exported; choose another --out")
    notebook = standalone(case, student)
    if repository:
        cells = [cell for cell in notebook["cells"] if cell["id"] != LINKS_ID]
        opening = ipynb.new_cell("markdown", links(repository, Path(folder, name)), LINKS_ID)
        notebook["cells"] = [*cells[:1], opening, *cells[1:]]
    notebook["metadata"] |= _platform_metadata(platform, device)
    texts = {name: ipynb.dumps(notebook)}
    if platform == "kaggle":
        settings = kaggle.settings(name, device, kaggle_user)
        texts = {name: _for_kaggle(notebook, case), kaggle.SETTINGS: json.dumps(settings, indent=1)}
    written = OutputFolder(out / folder, "export")
    written.check(*texts)
    return [written.write(file, text + "\n") for file, text in texts.items()]


def published(case: Case, student: bool) -> Json:
    """The notebook as others may see it."""
    notebook = ipynb.publishable(case.notebook, case.path.name)
    return exercises.without_solutions(notebook) if student else notebook


def standalone(case: Case, student: bool = False) -> Json:
    """The case with a first code cell that carries all it needs. It may be an export itself."""
    notebook = published(case, student)
    cells = list(notebook["cells"])
    code = [n for n, cell in enumerate(cells) if "outputs" in cell]
    first = next((n for n in code if FINDS_HELPERS.match(cells[n]["source"])), None)
    unpack = ipynb.new_cell("code", "", "helpers")
    unpack["metadata"] = {"jupyter": {"source_hidden": True}}
    on_board: dict[str, bytes] = {}
    if first is not None:
        replaced = cells.pop(first)
        unpack["execution_count"] = replaced["execution_count"]
        on_board = carrier.files_in(replaced["source"])
    cells.insert(code[0] if first is None else first, unpack)
    stale = ("papermill", "kaggle", "accelerator") if on_board else ("papermill",)
    metadata = {key: value for key, value in notebook["metadata"].items() if key not in stale}
    notebook = notebook | {"cells": cells, "metadata": metadata | {"bugbook_export": True}}
    unpack["source"] = _unpacking(case, notebook, on_board)
    return notebook | {"cells": list(map(_folded_everywhere, cells))}


def links(repository: str, path: Path) -> str:
    """Links that open the export once it is committed at `path` under a GitHub address."""
    found = re.fullmatch(
        r"https://(?:[^/@]+@)?github\.com/([\w.-]+/[\w.-]+?)(?:\.git)?(?:/tree/(.+?))?/?",
        repository,
    )
    if not found:
        raise BugbookError(
            f"{redact(repository)!r} is not a GitHub address. Write https://github.com/OWNER/NAME, "
            "with /tree/BRANCH/FOLDER if the export will not be at the top of main"
        )
    where = quote(f"{found[1]}/blob/{found[2] or 'main'}/", safe="/%") + quote(path.as_posix())
    return (
        f"[Open in Colab](https://colab.research.google.com/github/{where}) · "
        f"[Open in Kaggle](https://www.kaggle.com/kernels/welcome?src=https://github.com/{where})"
    )


def _unpacking(case: Case, notebook: Json, on_board: dict[str, bytes]) -> str:
    """The first cell's code. What an earlier export had `on_board` is carried on unchanged."""
    records = {k: v for k, v in on_board.items() if k.startswith(("locks/", "sweeps/"))}
    attached = attachments.find(case.path, ipynb.sources(notebook, "code"))
    attached |= {k: v for k, v in on_board.items() if k not in records and not _is_bare(v)}
    if attached:  # The author should know what they are handing out.
        print(one_line(f"{case.id} carries {', '.join(attached)}", 1000), file=sys.stderr)
    for pins in case.environments.values():
        if f"locks/{pins.key}.txt" not in records and not lockfile.find(pins, case.path.parent):
            Plan(pins)  # Resolves a lock into the cache, as running the case would.
    nearby = {f"{path.parent.name}/{path.name}": path.read_bytes() for path in case.files()}
    for name in nearby:
        if (case.path.parent / name).exists():
            attachments.real_place(name, case.path)
    # With the case itself on board, `bugbook.check()` works in a cell.
    name, bare = f"{case.id}.ipynb", ipynb.dumps(ipynb.without_outputs(notebook))
    files = nearby | records | attached | {name: bare.encode(errors="replace")}
    return carrier.source(name, files, attached)


def _is_bare(file: bytes) -> bool:
    """Whether this is an export's copy of itself, which may have had another name."""
    return b'"bugbook_export": true' in file


def _folded_everywhere(cell: Json) -> Json:
    folded = cell["metadata"].get("jupyter", {}).get("source_hidden")
    return cell | {"metadata": cell["metadata"] | FOLDED} if folded else cell


def _platform_metadata(platform: str, device: str) -> Json:
    if platform == "kaggle":
        return {"kaggle": {"accelerator": KAGGLE_EDITOR[device], "isInternetEnabled": True}}
    if platform == "colab" and device in COLAB_RUNTIMES:
        accelerator, model = COLAB_RUNTIMES[device]
        return {"accelerator": accelerator, "colab": {"gpuType": model}}
    return {}


def _for_kaggle(notebook: Json, case: Case) -> str:
    """The notebook's text, without its outputs if they would take it past Kaggle's limit."""
    for text in map(ipynb.dumps, (notebook, ipynb.without_outputs(notebook))):
        length = len(text.encode("ascii", "backslashreplace")) + 1  # As Kaggle counts.
        if length < KAGGLE_LIMIT:
            return text
    files = carrier.files_in("\n".join(ipynb.sources(notebook, "code")))
    largest = max(files, key=lambda name: len(files[name]))
    raise BugbookError(
        f"{case.id} takes {length:,} bytes even without its outputs, and Kaggle's limit is 1 MB. "
        f"The largest file that it carries is {largest}, of {len(files[largest]):,} bytes"
    )
