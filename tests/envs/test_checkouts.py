"""A checkout is built from a copy, which has what a build reads and keeps what it writes."""

from pathlib import Path

import pytest
from support import refusal, write_case

from bugbook.envs import checkouts


@pytest.mark.parametrize(
    "form", ["{path}", "{path}[extra]", "{url}", "toy @ {url}", "toy[a,b] @ {url}"]
)
def test_each_way_to_name_a_folder_leads_to_a_copy(form):
    folder = Path("répo/my bindings").absolute()
    for name in ("toy.py", ".venv/pyvenv.cfg", "../README.md", "../.git/HEAD", "../../private"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)
    given = form.format(path=folder, url=folder.as_uri())
    with checkouts.copied([given]) as (private,):
        copy = checkouts.path_of(private)
        assert [path.name for path in copy.iterdir()] == ["toy.py"]
        assert (copy / "../README.md").read_text() == "../README.md"
        assert (copy / "../.git/HEAD").exists() and not (copy / "../../private").exists()
        assert private.endswith("[extra]") == given.endswith("[extra]")
        assert private.startswith("toy") == given.startswith("toy")
        (copy / "toy.py").write_text("built")
    assert (folder / "toy.py").read_text() == "toy.py" and not copy.exists()


def test_other_requirements_stay_as_they_are():
    Path("toy").mkdir()
    Path("toy-1.0-py3-none-any.whl").touch()
    given = ["toy", "toy[a]==1.0", "./toy-1.0-py3-none-any.whl", "toy @ git+https://a.invalid/t@v1"]
    with checkouts.copied(given) as private:
        assert private == given


def test_check_refuses_a_checkout_that_is_not_there():
    assert "no checkout or wheel at" in refusal("check", write_case("a.ipynb"), "--with", "../no")
