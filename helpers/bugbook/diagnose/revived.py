"""`blame --out`: the proven requirements, and the notebook as it ran with them."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from bugbook.cases import ipynb
from bugbook.kernel.client import BINARY
from bugbook.system.outputs import OutputFolder
from bugbook.system.secrets import MASK, forms_in, redact
from bugbook.trials.outcomes import Outcome
from bugbook.trials.recipes import Recipe
from bugbook.trials.reproducers import Reproducer

REQUIREMENTS, PYTHON = "requirements.txt", ".python-version"


class Revived:
    """Refuses at once, and not after the search, if anything of the user's is in the way."""

    def __init__(self, out: Path, test: Reproducer) -> None:
        self._folder, self.requirements = OutputFolder(out, "blame"), out / REQUIREMENTS
        self._file = test.file if test.kind == "notebook" else None
        settings = [file for folder in {Path.cwd(), test.start} for file in folder.glob(".env*")]
        texts = (file.read_text("utf-8-sig", "replace") for file in settings if file.is_file())
        self._secrets = forms_in("\n".join(texts))  # A cell may print these.
        self._folder.check(REQUIREMENTS, PYTHON, *([self._file.name] if self._file else []))
        self._notebook = (
            ipynb.publishable(ipynb.load(self._file), test.name) if self._file else None
        )

    def command(self, test: Reproducer) -> list[str]:
        """The test's own, on the notebook that is written here."""
        copy = str(self._folder.path / self._file.name) if self._file else test.name
        return [copy if word == test.name else word for word in test.command]

    def write(self, recipe: Recipe, cells: Mapping[str, Outcome]) -> None:
        """A cell that was left out is tagged, so that papermill goes on after it."""
        header = f"# Proven by bugbook blame, for --python-version {recipe.minor}"
        indexes = [
            option.replace("--index=", "--extra-index-url=").replace(
                "--default-index=", "--index-url="
            )
            for option in recipe.index_options
        ]
        lines = [header, *indexes, *recipe.pins]
        self._folder.write(REQUIREMENTS, redact("\n".join(lines)) + "\n")
        self._folder.write(PYTHON, recipe.minor + "\n")
        if self._file and self._notebook:
            notebook, count = ipynb.without_outputs(self._notebook), 0
            for number, cell in enumerate(notebook["cells"], 1):
                if ran := cells.get(f"cell {number}"):
                    count += 1
                    cell.update(outputs=self._masked(ran.shown), execution_count=count)
                is_skipped = "outputs" in cell and not ran
                if is_skipped or (ran and ran.failure):
                    tags = ipynb.tags(cell) | {
                        "skip-execution" if is_skipped else "raises-exception"
                    }
                    cell["metadata"] = cell["metadata"] | {"tags": sorted(tags)}
            text = ipynb.dumps(ipynb.publishable(notebook, self._file.name))
            self._folder.write(self._file.name, text + "\n")

    def _masked(self, outputs: Sequence[ipynb.Json]) -> list[ipynb.Json]:
        def mask(entries: ipynb.Json) -> ipynb.Json:
            for key in entries.keys() - {"output_type", "name", *BINARY}:
                for secret in self._secrets:
                    if isinstance(value := entries[key], str):
                        entries[key] = value.replace(secret, MASK)
                    elif key == "traceback":
                        entries[key] = [line.replace(secret, MASK) for line in value]
            return entries

        return list(json.loads(json.dumps(outputs), object_hook=mask))
