"""Read and write notebook files. Reading needs no nbformat, which takes long to import."""

import json
from pathlib import Path
from typing import Any

from bugbook.system import cache, secrets
from bugbook.system.errors import BugbookError
from bugbook.system.text import one_line

Json = dict[str, Any]
PARAMETERS_TAG = "injected-parameters"  # papermill's, on the cell that sets what `-p` gave.
ANSWER_TAG = "injected-answer"  # On the cells with which `--solutions` tries a checker.


def load(path: Path) -> Json:
    """The notebook in one form, whether Jupyter, Colab or Kaggle saved it."""
    try:
        notebook: Json = json.loads(path.read_bytes())
        if notebook["nbformat"] != 4:
            raise ValueError("only format 4 is read")
        notebook["cells"] = [_uniform(cell, n) for n, cell in enumerate(notebook["cells"])]
        return notebook | {"nbformat_minor": 5, "metadata": dict(notebook.get("metadata", {}))}
    except KeyError as missing:
        raise BugbookError(f"{path} is a damaged notebook: {missing} is missing") from None
    except (ValueError, TypeError, AttributeError) as error:
        raise BugbookError(f"{path} is a damaged notebook: {error}") from None


def new_cell(kind: str, source: str, name: str) -> Json:
    return _uniform({"cell_type": kind, "source": source, "id": name}, 0)


def tags(cell: Json) -> set[str]:
    return set(cell["metadata"].get("tags", []))


def is_injected(cell: Json) -> bool:
    """Whether a run added this cell."""
    return bool(tags(cell) & {PARAMETERS_TAG, ANSWER_TAG})


def sources(notebook: Json, kind: str) -> list[str]:
    return [cell["source"] for cell in notebook["cells"] if cell["cell_type"] == kind]


def dumps(notebook: Json) -> str:
    """The text that Jupyter would save."""
    import nbformat

    return str(nbformat.v4.writes(nbformat.from_dict(notebook)))


def save(notebook: Json, path: Path) -> None:
    cache.write(path, dumps(notebook) + "\n")


def without_outputs(notebook: Json) -> Json:
    blank: Json = {"outputs": [], "execution_count": None}
    cells = [cell | blank if "outputs" in cell else cell for cell in notebook["cells"]]
    return notebook | {"cells": cells}


def publishable(notebook: Json, name: str) -> Json:
    """The notebook as others may see it: secrets in its outputs masked, its source untouched.

    Editing source would change what it does, so a secret there is refused. `name` is for that.
    """
    cells = []
    for number, cell in enumerate(notebook["cells"], 1):
        if PARAMETERS_TAG in tags(cell):  # A record of a command line.
            cell = cell | {"source": secrets.redact(cell["source"])}
        elif secret := secrets.found_in(cell["source"]):
            start = one_line(secrets.redact(cell["source"]).partition("\n")[0], 30)
            raise BugbookError(
                f"cell {number} of {name} ({start}) holds {secret}. "
                "Take it out, and have the code read it from an environment variable"
            )
        if "outputs" in cell:
            cell = cell | {"outputs": list(map(_masked_output, cell["outputs"]))}
        cells.append(cell)
    # Where papermill and widgets keep values. The rest says how to run the notebook.
    metadata = {
        key: _masked(value) if key in ("papermill", "widgets") else value
        for key, value in notebook["metadata"].items()
    }
    return notebook | {"cells": cells, "metadata": metadata}


def _masked_output(output: Json) -> Json:
    masked = dict(output)
    for key, value in output.items():
        if key == "data":
            masked[key] = {mime: _masked_data(mime, data) for mime, data in value.items()}
        elif key == "text":
            masked[key] = secrets.redact("".join(value))
        elif key in ("evalue", "traceback", "metadata"):
            masked[key] = _masked(value)
    return masked


def _masked_data(mime: str, data: Any) -> Any:
    if mime.endswith("json"):
        return _masked(data)
    is_text = mime.startswith("text/") or mime.endswith(("xml", "javascript"))
    return secrets.redact("".join(data)) if is_text else data


def _masked(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _masked(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_masked, value))
    return secrets.redact(value) if isinstance(value, str) else value


def _uniform(cell: Json, number: int) -> Json:
    cell = {"id": f"cell-{number}", **cell, "metadata": dict(cell.get("metadata", {}))}
    cell["source"] = "".join(cell["source"]).replace("\r\n", "\n")
    return {"outputs": [], "execution_count": None, **cell} if cell["cell_type"] == "code" else cell
