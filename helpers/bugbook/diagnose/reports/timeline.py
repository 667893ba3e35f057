"""What a search found, as data, as text and as Markdown."""

import re
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import Any

from bugbook.diagnose import walk
from bugbook.diagnose.reports.render import INTERRUPTED, Block, Code, Report, Table
from bugbook.system.text import code_span, escaped, fenced, one_line, printable
from bugbook.system.wording import option
from bugbook.trials.verdicts import BAD, GOOD, SKIP

MARKS = {GOOD: "✓", BAD: "✗", SKIP: "?"}
UNTESTED = "The releases in between could not be tested"
NO_FAILURE = (
    "So there is no failure to search for. If it fails for you, pin your other packages with "
    f"{option('--with')} and your Python with {option('--python')}. If the bug is a warning or "
    f"a wrong output, give {option('--match')} or {option('--good')}."
)
UNSURE = (
    "No release passed, so this may be the test's set-up and not a bug: check the files and "
    f"arguments that it needs, and any limit of the range. If it is the bug, "
    f"say so with {option('--match')}."
)


@dataclass(repr=False)
class Timeline(Report):
    package: str
    named: str
    status: str  # "found", "passes" (on the named release), "flaky", "unsure" or "interrupted".
    releases: list[str]
    probes: list[dict[str, Any]]
    notes: list[str] = field(default_factory=list)
    command: str = ""
    broken_by: str | None = None
    fixed_by: str | None = None
    other_branches: list[str] = field(default_factory=list)  # Bad, higher and older than the fix.
    sampled: bool = False  # Whether `releases` are only some of those in the range.
    traceback: str = ""
    python: str = ""  # This and the next two are of the named release's trial.
    resolved: list[str] = field(default_factory=list)
    reproduce: str = ""  # A command that needs only uv.
    script: str = ""

    @property
    def outcomes(self) -> dict[str, str]:
        return {probe["version"]: probe["outcome"] for probe in self.probes}

    def edge(self, step: int) -> tuple[str | None, str | None, list[str]]:
        """Going back (-1) or forward (1): the last bad, the first good, and what lies between."""
        if self.status != "found":
            return None, None, []
        side, outcomes = self.releases[self.releases.index(self.named) :: step], self.outcomes
        bad, good = walk.boundary({n: outcomes[v] for n, v in enumerate(side) if v in outcomes})
        return side[bad], side[good] if good else None, side[bad + 1 : good][::step]

    def boundary(self) -> list[str]:
        """The releases on each side of the fix or, if there is none yet, of the break."""
        pairs = [self.edge(step)[:2] for step in (1, -1)]
        return [f"{self.package}=={version}" for version in next(filter(all, pairs), ())]

    def as_json(self) -> dict[str, Any]:
        (first_bad, last_good, before), (last_bad, first_fixed, after) = map(self.edge, (-1, 1))
        return {
            "last_good": last_good,
            "first_bad": first_bad,
            "last_bad": last_bad,
            "first_fixed": first_fixed,
            "undecided_before": before,
            "undecided_after": after,
            "constraint": self.constraint,
            **{name: value for name, value in vars(self).items() if name != "script"},
        }

    @property
    def constraint(self) -> str | None:
        """A requirement that leaves out every release not known to be clear of the bug."""
        others = {self.broken_by, self.fixed_by} - {None, self.package}
        if self.status != "found" or GOOD not in self.outcomes.values() or others or self.sampled:
            return None
        stretches = self._unclear()
        parts = []
        if stretches[0][0] == self.releases[0]:
            parts.append(f">={self.releases[len(stretches.pop(0))]}")
        if stretches and stretches[-1][-1] == self.releases[-1]:
            parts.append(f"<{stretches.pop()[0]}")
        unclear = {version for stretch in stretches for version in stretch}
        for series, group in groupby(self.releases, lambda v: ".".join(v.split(".")[:2])):
            versions = list(group)
            whole = len(versions) > 1 and unclear.issuperset(versions)
            parts += [f"!={series}.*"] if whole else [f"!={v}" for v in versions if v in unclear]
        return self.package + ",".join(parts)

    def conclusion(self) -> list[str]:
        if self.status == "passes":
            return [*self.notes, NO_FAILURE]
        if self.status == "interrupted":
            return [INTERRUPTED, *self.notes]
        if self.status == "flaky":
            return ["The test is too flaky to give a boundary.", *self.notes]
        if self.status == "unsure":
            return [UNSURE, *self.notes]
        lines = [] if GOOD in self.outcomes.values() else ["No release passed."]
        lines += [self._began(), self._ended(), *self.notes]
        if unprobed := len(self.releases) - len(self.probes):
            lines.append(
                f"{unprobed} of {len(self.releases)} releases were not run, so their results "
                f"are inferred. {option('--all')} tests every release."
            )
        return lines

    def spells(self) -> list[tuple[str, list[str], str]]:
        """Outcome, releases and detail, for each run of neighbours that behaved alike."""
        probes = {probe["version"]: probe for probe in self.probes}

        def behaviour(version: str) -> tuple[str, str]:
            probe = probes.get(version, {"outcome": "", "detail": ""})
            return probe["outcome"], re.sub(r"\d[\w.]*", "", probe["detail"])

        rows = []
        for (outcome, _), group in groupby(self.releases, behaviour):
            versions = list(group)
            detail = probes[versions[0]]["detail"] if outcome in (BAD, SKIP) else ""
            rows.append((outcome, versions, detail))
        return rows

    def parts(self) -> list[Block]:
        rows = [
            ("", _label(o), span(group), one_line(text, 90)) for o, group, text in self.spells()
        ]
        return [
            self.conclusion(),
            Table(self.package, rows),
            Code(f"The failure on {self.named}:", self.traceback),
            [f"To avoid it: {self.constraint}"] if self.constraint else [],
        ]

    def markdown(self) -> str:
        rows = [
            f"| {span(versions)} | {_label(outcome)} | "
            + (code_span(detail).replace("|", "\\|") if detail else "")
            + " |"
            for outcome, versions, detail in self.spells()
        ]
        constraint = self.constraint
        parts = [
            f"### Which releases of {self.package} are affected",
            "\n".join(f"- {escaped(line)}" for line in self.conclusion()),
            constraint and f"To avoid it: {code_span(constraint)}",
            "\n".join(["| Releases | Outcome | Detail |", "|---|---|---|", *rows]),
            self.traceback and f"On {self.named}:\n\n{fenced(self.traceback)}",
            f"To reproduce, on Python {self.python}:",
            fenced(self.reproduce, "sh"),
            self.script and fenced(self.script, "python"),
            "That installs:",
            fenced("\n".join(self.resolved)),
            f"Found with {code_span(self.command)}",
        ]
        return "\n\n".join(filter(None, parts))

    def show(self) -> None:
        """The figure, then in words what it cannot hold."""
        from bugbook.diagnose.reports import figure  # Only a notebook has what it imports.

        outcomes = self.outcomes
        figure.show(self.package, {version: outcomes.get(version, "") for version in self.releases})
        lines = self.conclusion()
        lines += [
            f"Cannot tell on {span(versions)}: {detail}"
            for outcome, versions, detail in self.spells()
            if outcome == SKIP
        ]
        print(*(one_line(line, 2000) for line in lines), sep="\n")
        if self.traceback:
            print(f"\nThe failure on {self.named}:\n{printable(self.traceback)}")
            if self.constraint:
                print(f"\nTo avoid it: {self.constraint}")

    def _unclear(self) -> list[list[str]]:
        """Each stretch of releases that holds a bad one and lies between good ones."""
        outcomes = self.outcomes
        stretches = [list(g) for _, g in groupby(self.releases, lambda v: outcomes.get(v) == GOOD)]
        found = []
        for stretch in stretches:
            bad = [n for n, version in enumerate(stretch) if outcomes.get(version) == BAD]
            if bad and stretch[bad[0]] in self.other_branches and stretch[0] not in outcomes:
                # On a later branch. What leads up to it from the good release was inferred good.
                stretch = stretch[bad[0] :]
            found += [stretch] if bad else []
        return found

    def _began(self) -> str:
        bad, good, hidden = self.edge(-1)
        if good and hidden:
            return f"Began between {good} and {bad}. {UNTESTED}: {span(hidden)}."
        if good:
            return f"Began in {bad}; {good} is good."
        if hidden:
            return f"Already present in {bad}. Older releases could not be tested: {span(hidden)}."
        return f"Already present in {bad}, the oldest release in this search."

    def _ended(self) -> str:
        bad, good, hidden = self.edge(1)
        if not good:
            return f"No fix found: {bad} still fails" + (
                f". Newer releases could not be tested: {span(hidden)}."
                if hidden
                else ", and it is the newest release in this search."
            )
        later = self.releases[self.releases.index(good) :]
        lines = [
            f"Fixed between {bad} and {good}. {UNTESTED}: {span(hidden)}."
            if hidden
            else f"Fixed in {good}; {bad} is the last bad release."
        ]
        spells = [stretch for stretch in self._unclear() if stretch[0] in later]
        if relapses := [s for s in spells if not set(s) & set(self.other_branches)]:
            lines = [f"Gone in {good}, after {bad}, but back in {self._until_fixed(relapses)}."]
        if branches := [spell for spell in spells if spell not in relapses]:
            lines[0] = lines[0].replace("last bad release", "last bad release on its branch")
            lines.append(f"Later branches are still bad: {self._until_fixed(branches)}.")
        return " ".join(lines)

    def _until_fixed(self, spells: list[list[str]]) -> str:
        following, outcomes, words = dict(pairwise(self.releases)), self.outcomes, []
        for spell in spells:
            run = [version for version in spell if version in outcomes]
            good = f" (good from {following[spell[-1]]})" if spell[-1] in following else ""
            words.append(" to ".join(dict.fromkeys([run[0], run[-1]])) + good)
        return "; ".join(words)


def span(versions: list[str]) -> str:
    if len(versions) <= 2:
        return ", ".join(versions)
    return f"{versions[0]} to {versions[-1]}, {len(versions)} releases"


def _label(outcome: str) -> str:
    return f"{MARKS[outcome]} {outcome}" if outcome else "· not run"
