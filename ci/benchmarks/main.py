"""Time bugbook beside the same work done by hand, and print the ratios.

Usage: main.py [PART...], where a part is one of the names in PARTS. Except in `first`, wheels are
downloaded before anything is timed. Nothing else should run on the machine.
"""

import os
import sys
import tempfile
from pathlib import Path

from first_failure import first
from notebooks import cell, commands, disk, notebooks, start
from searches import blame, explain, folders, heavy, light, revive, rounds
from twins import twins

PARTS = {
    part.__name__: part
    for part in (
        start,
        cell,
        light,
        heavy,
        blame,
        revive,
        explain,
        rounds,
        twins,
        folders,
        notebooks,
        disk,
        commands,
        first,
    )
}

if __name__ == "__main__":
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    for part in sys.argv[1:] or PARTS:
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[part](Path(scratch))
