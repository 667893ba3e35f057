"""All that the test and the options ask a search to install."""

from collections.abc import Sequence

from bugbook.envs import requirements
from bugbook.envs.pins import merged, name_of
from bugbook.trials import projects, stacks
from bugbook.trials.reproducers import Reproducer
from bugbook.trials.resolver import USUAL_PYTHON, Resolver
from bugbook.trials.workplace import Workplace


class Inputs:
    """`sides` are the OLD and NEW of `blame`, as the user wrote them."""

    def __init__(
        self,
        test: Reproducer,
        companions: Sequence[str],
        python: str | None,
        source: bool,
        sides: Sequence[str] = (),
    ) -> None:
        self._test, self._python, self._source = test, python, source
        self.sides = [stacks.read(side) for side in sides]
        # A case's own pins are what a date is applied to.
        pins = test.pins.expanded if test.pins and sides else []
        companions = [*pins, *(p for side in self.sides for p in side.projects), *companions]
        own, given = requirements.read(test.requirements), requirements.read(companions)
        self.projects = list(dict.fromkeys([*own.projects, *given.projects]))
        self._wanted = merged(own.requirements, given.requirements)

    def prepare(self, workplace: Workplace) -> None:
        """Sets `requirements`, `local_names` and `resolver`. A project may have to be built."""
        needs: list[str] = []
        pythons = [self._test.requires_python]
        self.local_names = set()
        for project in self.projects:
            name, more, python = projects.requirements(project, workplace)
            self.local_names.add(name)
            needs += more
            pythons.append(python)
        given = set(map(name_of, self._wanted))
        every = [*(item for item in needs if name_of(item) not in given), *self._wanted]
        self.requirements = [item for item in every if name_of(item) not in self.local_names]
        if self._python:
            pythons = [f"=={self._python}.*"]
        preferred = self._test.pins.python if self._test.pins else USUAL_PYTHON
        self.resolver = Resolver(preferred, ",".join(filter(None, pythons)), self._source)
