"""`bugbook bisect` on public bugs whose boundaries are known."""

import csv
import json
import shlex
import shutil
from pathlib import Path

import pytest
from support import answer, bugbook

FOLDER = Path(__file__).parents[1] / "public_bugs"
QUICK = {"numpy_searchsorted_records.py", "safetensors_transposed_roundtrip.py"}
pytestmark = pytest.mark.real


def table(name):
    lines = (FOLDER / name).read_text().splitlines()
    return list(csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE))


@pytest.mark.parametrize(
    "row",
    [
        pytest.param(r, id=r["script"], marks=[] if r["script"] in QUICK else pytest.mark.slow)
        for r in table("truth.tsv")
    ],
)
def test_the_known_boundaries_are_found(row):
    companions = [f"--with={item}" for item in row["other_requirements"].split() if item != "-"]
    # Bugs that were unfixed when the table was made may be fixed by now.
    limit = [f"--to={row['last_bad']}"] if row["first_fixed"] == "-" else []
    pin = f"{row['package']}=={row['last_bad']}"
    found = answer("bisect", FOLDER / row["script"], pin, *companions, *limit)
    assert found["last_good"] == (row["last_good_before"].strip("-") or None)
    assert found["last_bad"] == row["last_bad"]
    assert found["first_fixed"] == (row["first_fixed"].strip("-") or None)
    if row["first_bad"] != "-":  # One bad release fails in another way, and is a skip.
        assert row["first_bad"] in [found["first_bad"], *found["undecided_before"][-1:]]


@pytest.mark.slow
def test_a_cases_probe_finds_its_fix_and_skips_the_release_that_masks_it():
    found = answer("bisect", "gemma_embeds")
    assert found["first_fixed"] == "4.45.0"
    assert {probe["version"]: probe["outcome"] for probe in found["probes"]}["4.44.0"] == "skip"


@pytest.mark.slow
@pytest.mark.parametrize("row", table("reported.tsv"), ids=lambda row: row["arguments"].split()[0])
def test_an_awkward_report_gets_the_right_answer(row):
    """`right` is an expression over the JSON, all that was `said`, and any `refusal`."""
    folder = shutil.copytree(FOLDER, "bugs")  # Where pytest does not find our own conftest.py.
    done = bugbook("bisect", "--json", *shlex.split(row["arguments"]), cwd=folder)
    printed = {"said": done.stdout + done.stderr, "refusal": done.stderr * (done.returncode == 2)}
    found = {"first_fixed": None} | json.loads(done.stdout or "{}") | printed
    assert eval(row["right"], {}, found), printed["said"]


@pytest.mark.slow
def test_one_of_32_real_upgrades_is_blamed():
    found = answer("blame", "old.txt", "new.txt", "repro.py", cwd=FOLDER / "upgrade")
    assert [(c["package"], c["last_good"]) for c in found["culprits"]] == [("fsspec", "2023.9.2")]
    assert found["constraints"] == ["fsspec<2023.10.0"]
