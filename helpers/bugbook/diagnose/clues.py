"""What a failing trial suggests: which packages to try first, and which warning foretold it."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from itertools import dropwhile
from pathlib import Path

from bugbook.envs.pins import name_of
from bugbook.kernel.failures import Failure
from bugbook.trials import places
from bugbook.trials.evidence import Evidence
from bugbook.trials.outcomes import Outcome, Warned
from bugbook.trials.recipes import Recipe

# How much likelier a package is to be the culprit than one that the test never imported.
NAMED_IN_THE_ERROR, IN_THE_TRACEBACK, USED_THERE = 3000, 2000, 1500
IMPORTED_THERE, IMPORTED = 1000, 100
IMPORT = re.compile(r"(?m)^\s*(?:from|import) (\w+)(.*)")
DEPRECATION = re.compile("[Dd]eprecat|Future|Remov")
# What an error says is wrong, as opposed to the module or the class that it was looked for in.
NAME = re.compile(r"""(?<!module )(?<!from )['"`](?:\w+\.)*([A-Za-z_]\w*)['"`](?! object)""")


async def odds(evidence: Evidence, good: Recipe, bad: Recipe) -> Mapping[str, float]:
    engine, outcome = evidence.engine, await evidence.outcome(bad)
    found = await engine.read_installed(bad, partial(_odds, outcome, engine.test.text))
    # If a module has gone, suspect the packages that used to bring it.
    before, words = await engine.packages(good), _words(outcome.failure)
    gone = {name for name in before.keys() - bad.lines.keys() if before[name].modules & words}
    owners = (name for name in before if gone.intersection(map(name_of, before[name].needs)))
    return {**found, **dict.fromkeys(owners, NAMED_IN_THE_ERROR)}


def libraries_in(failure: Failure | None) -> list[str]:
    """The top-level modules in its traceback, without a runner such as pytest before the test."""
    frames = dropwhile(lambda frame: not frame.own, failure.frames if failure else ())
    return [frame.path.partition("/")[0].removesuffix(".py") for frame in frames if not frame.own]


def warning_for(
    failure: Failure, warnings: Sequence[Warned], modules: Collection[str]
) -> str | None:
    """The deprecation that names what the error names, or else a warning given at the same line.

    An import can load a great deal, so there the warning must also come from a file in the
    traceback, or from one of the culprit's `modules`.
    """
    frame, files = places.own_frame(failure), set(map(places.file_of, failure.frames))
    line = (places.file_of(frame), frame.number) if frame else None
    is_import = bool(frame and IMPORT.match(frame.line))
    names = set(NAME.findall(failure.gist.partition("\n")[0])).difference(modules)

    def fit(warned: Warned) -> tuple[bool, bool, bool]:
        is_deprecation = bool(DEPRECATION.search(f"{warned.category} {warned.message}"))
        module = warned.source.rpartition("site-packages/")[2].partition("/")[0]
        is_related = warned.source in files or (
            is_deprecation and (module in modules or not is_import)
        )
        is_there = is_related and (warned.file, warned.number) == line
        is_named = is_deprecation and not names.isdisjoint(re.findall(r"\w+", warned.message))
        return is_named, is_there and is_deprecation, is_there

    best = max(warnings, key=fit, default=None)
    return f"{best.category}: {best.message.strip()}" if best and any(fit(best)) else None


def _words(failure: Failure | None) -> set[str]:
    return set(re.findall(r"\w+", failure.gist[:200])) if failure else set()


def _odds(outcome: Outcome, test: str, site_packages: Path) -> Mapping[str, float]:
    failure = outcome.failure or Failure("")
    libraries = libraries_in(failure)
    files = [site_packages / frame.path for frame in failure.frames if not frame.own]
    last = next((file for file in files[::-1] if libraries and file.is_file()), None)
    source = last.read_text("utf-8", "replace") if last else test
    odds = dict.fromkeys(outcome.imported, IMPORTED)
    odds |= {module: IMPORTED_THERE for module, _ in IMPORT.findall(source) if module != "pytest"}
    words = _words(failure)
    on_the_line = {*words, *re.findall(r"\w+", failure.own_line[1])} - {"as", "import"}
    for module, names in IMPORT.findall(test):
        if not on_the_line.isdisjoint([module, *re.findall(r"\w+", names)]):
            odds[module] = USED_THERE
    odds |= {module: IN_THE_TRACEBACK + depth for depth, module in enumerate(libraries)}
    odds |= dict.fromkeys(words.intersection(outcome.imported), NAMED_IN_THE_ERROR)
    return {
        name: max((odds.get(module, 1) for module in package.modules), default=1)
        for name, package in outcome.packages.items()
    }
