"""A parser of options that raises our own error, where argparse would exit."""

import argparse
from typing import NoReturn

from bugbook.system.errors import BugbookError


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if self.add_help:
            raise BugbookError(f"{message} (see `{self.prog} --help`)")
        raise BugbookError(f"{self.prog}: {message}")
