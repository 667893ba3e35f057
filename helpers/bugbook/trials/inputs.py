"""All that the test and the options ask a search to install."""

import re
from collections.abc import Sequence

from bugbook.envs import pythons
from bugbook.envs.index import allows
from bugbook.envs.pins import name_of
from bugbook.envs.requirements import Project, Wanted, replaced
from bugbook.system.errors import BugbookError
from bugbook.system.wording import option
from bugbook.trials import projects, reproducers
from bugbook.trials import sides as old_and_new
from bugbook.trials.inferred import infer
from bugbook.trials.recipes import full_version
from bugbook.trials.reproducers import Reproducer
from bugbook.trials.resolver import OWN_PYTHON, USUAL_PYTHON, Resolver
from bugbook.trials.workplace import Workplace


class Inputs:
    """`sides` are the OLD and NEW of `blame`, as the user wrote them.

    `notes` says which parts of the inputs are not used as written. It grows during the search.
    """

    def __init__(
        self,
        test: Reproducer,
        companions: Sequence[str],
        python: str | None,
        source: bool,
        sides: Sequence[str] = (),
    ) -> None:
        self._test, self._source = test, source
        self.sides = [old_and_new.read(side) for side in sides]
        if not any(side.names_an_index for side in self.sides):
            for side in self.sides:
                side.origins.clear()
        self._wanted = reproducers.wanted(test)
        # A case's own pins are what a date is applied to.
        self._wanted.update(Wanted().read(test.pins.expanded if test.pins and sides else []))
        self._wanted.update(Wanted().read(companions))
        everything = [*self.sides, self._wanted]
        self.projects = projects.with_theirs([p for part in everything for p in part.projects])
        self.notes = [f"In {side.name}: {note}" for side in self.sides for note in side.notes]
        self._python, self._interpreter = "", None
        if python and (version := re.fullmatch(r"(?:c?python@?)?(3\.\d+(\.\d+)?)", python)):
            self._python = f"=={version[1]}.*"
            if not any(allows(self._python, minor) for minor in pythons.MINORS):
                raise BugbookError(
                    f"{option('--python', python)}: use {pythons.MINORS[0]} or later"
                )
        elif python:
            self._interpreter = pythons.base(pythons.at(python, ", or a version such as 3.11"))
            self._python = f"=={full_version(self._interpreter)}"
        for side in self.sides if python else ():
            side.python = ""
            if side.interpreter:
                self.notes.append(
                    f"{option('--python')} does not apply to {side.name}, which has its own."
                )

    def prepare(self, workplace: Workplace) -> None:
        """Sets `requirements`, `local_names` and `resolver`. A project may have to be built.

        `unknown_needs` says why the test may need more than `requirements`, if it may.
        """
        wanted = Wanted()
        named: dict[str, Project] = {}
        needs: list[str] = []
        ranges = [self._wanted.python]
        for project in self.projects:
            its = projects.wanted(project, workplace)
            if unknown := {p.folder for p in its.projects} - {p.folder for p in self.projects}:
                raise BugbookError(
                    f"{its.name} needs another project. Add {option('--with', str(min(unknown)))}"
                )
            if named.get(its.name, project).folder != project.folder:
                self.notes.append(f"{its.name} is installed from {project.folder} in every trial.")
            named[its.name] = project
            needs += its.requirements
            ranges.append(its.python)
            wanted.update(its)
        self.projects[:] = named.values()
        self.local_names = set(named)
        wanted.update(self._wanted)
        every = replaced(needs, self._wanted.requirements)
        self.notes += dict.fromkeys(wanted.notes)
        wanted.notes, wanted.interpreter = self.notes, self._interpreter
        wanted.absent += self.local_names
        usual = OWN_PYTHON if any(side.day for side in self.sides) else USUAL_PYTHON
        preferred = self._test.pins.python if self._test.pins else usual
        python = self._python or ",".join(filter(None, ranges))
        self.resolver = Resolver(preferred, python, self._source, wanted)
        self.requirements = self.resolver.available(
            [item for item in every if name_of(item) not in self.local_names]
        )
        self.unknown_needs = ""
        if self._test.kind == "command":
            self.unknown_needs = "The imports of a command cannot be read"
        elif self._test.kind != "case" and any(side.day for side in self.sides):
            found = infer(self._test, self.requirements, named, self.sides, self.resolver)
            self.requirements += sorted({*found.packages.values()})
            self.notes += found.notes
            if found.left_out:
                self.unknown_needs = f"The test imports {found.reasons}"
