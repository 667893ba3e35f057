"""The real libraries, in the ways that running the notebooks does not cover."""

import functools
import itertools
import re
import subprocess
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import nbformat
import pytest
from support import NOTEBOOKS, ROOT, answer, bugbook, printed, venv

from bugbook.cases import catalog
from bugbook.diagnose import timelines as sweeps
from bugbook.envs import installer
from bugbook.envs.plans import Plan, download
from bugbook.notebook import cells

pytestmark = pytest.mark.real
SAVE = {
    "gemma_embeds": "model.model.config.name = 'saved'; model.save_pretrained({to!r})",
    "tpu_eager_expand": "model = tiny_model(); model.config.name = 'saved'\n"
    "model.save_pretrained({to!r}); tiny_processor().save_pretrained({to!r})",
    "mllama_outlines": "net = tiny_network(); net.config.name = 'saved'\n"
    "net.save_pretrained({to!r}); tiny_processor().save_pretrained({to!r})",
}
ONNX_MODELS = """%%on broken
from pathlib import Path

onnx.save(graph, "a.onnx")
onnx.save(edited("(kept, rest)", "(lead, rest)"), "b.onnx")
onnx.save(edited("Concat<axis=2>(cls, tokens)", "Det(tokens)"), "c.onnx")
Path("d.onnx").write_text("not a model")

tried = 0
for folder in Path(onnx.__file__).parent.glob("backend/test/data/*/*/test_data_set_0"):
    model = onnx.load(folder.parent / "model.onnx")
    reshaped = [node.output[0] for node in model.graph.node if node.op_type == "Reshape"]
    if reshaped:
        repaired = repair_reshapes(model).graph
        arrays = [onnx.numpy_helper.to_array(onnx.load_tensor(path))
                  for path in sorted(folder.glob("input_*.pb"))]
        inputs = dict(zip([value.name for value in model.graph.input], arrays))
        true = dict(zip(reshaped, ReferenceEvaluator(model).run(reshaped, inputs)))
        for value in [*repaired.value_info, *repaired.output]:
            for axis, dim in enumerate(value.type.tensor_type.shape.dim):
                if value.name in true and dim.dim_value:
                    assert dim.dim_value == true[value.name].shape[axis], folder
        tried += 1
assert tried > 50"""


def pinned_releases():
    """Every environment of a case's own library. The large ones take too long for ci/test."""
    for case in catalog.select([]):
        for name, pins in case.environments.items():
            if pins.library == case.broken.library:
                is_heavy = download([Plan(pins)]) > 500e6
                marks = [pytest.mark.slow] if is_heavy else []
                yield pytest.param(case, pins, id=f"{case.id}-{name}", marks=marks)


def test_the_fixed_release_does_not_reproduce():
    done = bugbook("run", "gemma_embeds", "--with", "transformers==4.45.0")
    assert done.returncode == 1 and "not-reproduced" in done.stdout


@pytest.mark.parametrize("name", SAVE)
def test_a_saved_model_and_an_image_at_a_url_are_loaded(name, tmp_path):
    """One kernel saves the tiny model, loads it through the notebook's own cell, and fails."""
    Path("cat.ppm").write_bytes(b"P6 5 5 255 " + bytes(75))
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    notebook = nbformat.read(NOTEBOOKS / f"{name}.ipynb", 4)
    magics = [cells.read(cell.source) for cell in notebook.cells]
    del notebook.cells[1 + next(n for n, magic in enumerate(magics) if magic and magic.fails) :]
    for cell in notebook.cells:
        cell.source = re.sub(r"^%%on broken( \w+)*", "%%on broken", cell.source)
    at = next(n for n, cell in enumerate(notebook.cells) if "--take model_id" in cell.source)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        folder, url = str(tmp_path / "my model"), f"http://127.0.0.1:{server.server_port}/cat.ppm"
        added = [
            "%%on broken\n" + SAVE[name].format(to=folder),
            f"model_id, image = {folder!r}, {url!r}",
            notebook.cells[at].source,
            "%%on broken\nnet = model if hasattr(model, 'config') else model.model\n"
            "print(net.config.name, 'picture' in dir() and picture.size)",
        ]
        notebook.cells[at + 1 : at + 1] = map(nbformat.v4.new_code_cell, added)
        nbformat.write(notebook, "a.ipynb")
        (result,) = answer("run", "a.ipynb")["cases"]
        server.shutdown()
    assert result["status"] == "reproduced", result
    size = "False" if name == "gemma_embeds" else "(5, 5)"
    assert f"saved {size}" in printed("bugbook-results/a.ipynb")


def test_the_readers_onnx_models_are_remarked_on():
    """Also tries repair_reshapes on ONNX's own test models, none of which it was written for."""
    notebook = nbformat.read(NOTEBOOKS / "iree_resize.ipynb", 4)
    wanted = re.compile(r"(?!%%on)|.*(--setup$|--probe|--workaround|--take model_id)", re.M)
    notebook.cells = [cell for cell in notebook.cells if wanted.match(cell.source)]
    at = next(n for n, cell in enumerate(notebook.cells) if "--take model_id" in cell.source)
    notebook.cells.insert(at, nbformat.v4.new_code_cell(ONNX_MODELS))
    nbformat.write(notebook, "a.ipynb")
    (result,) = answer("run", "a.ipynb", "-p", "model_id", ".")["cases"]
    assert result["status"] == "reproduced", result
    assert [remark.partition(":")[0] for remark in result["remarks"]] == [
        "a.onnx has this bug, and repair_reshapes ends the error",
        "b.onnx does not give this error",
        "c.onnx fails in another way",
        "d.onnx fails in another way, before it is compiled",
    ]


def test_the_tpu_case_changes_turn_twice():
    """Once to the fixed release, and once back for the exercises."""
    names = [name for cell in catalog.find("tpu_eager_expand").cells for name in cell.names]
    assert [name for name, _ in itertools.groupby(names)] == ["broken", "fixed", "broken"]


def test_a_patch_that_drops_the_prompt_is_no_fix():
    """It ends the error, by keeping only the last embedding."""
    notebook = nbformat.read(NOTEBOOKS / "gemma_embeds.ipynb", 4)
    at = next(n for n, cell in enumerate(notebook.cells) if "--setup --probe" in cell.source)
    notebook.cells[at].source += (
        "\nreal = model.generate\nmodel.generate = "
        "lambda inputs_embeds, **options: real(inputs_embeds=inputs_embeds[:, -1:], **options)"
    )
    nbformat.write(notebook, "a.ipynb")
    python = Plan(catalog.find("gemma_embeds").broken).build().python
    (found,) = answer("check", "a.ipynb", "--python", python)
    assert found["status"] == "error" and "do not follow the prompt" in found["detail"]


def test_eight_xla_cores_each_get_their_share(monkeypatch):
    from bugbook import environment
    from bugbook.kernel.client import Request

    monkeypatch.setenv("KAGGLE_KERNEL_RUN_TYPE", "Batch")
    pins = catalog.find("tpu_eager_expand").broken
    options = {"as_of": pins.as_of, "cuda_only": pins.cuda_only, "device": "cpu", "cores": 8}
    session = environment(*pins.requirements, **options)
    code = """import torch, torch_xla.core.xla_model as xm
tensors = [torch.tensor(n, device=d) * 2 for n, d in enumerate(xm.get_xla_supported_devices())]
shares = {str(tensor.device): tensor.item() for tensor in tensors}"""
    reply = session.kernel().run(Request(code, give=["shares"]), 300)
    session.stop()
    assert reply.given == {"shares": {f"xla:{n}": 2 * n for n in range(8)}}, reply


@pytest.mark.parametrize(("case", "pins"), list(pinned_releases()))
def test_check_agrees_with_the_notebook_and_its_timeline(case, pins):
    (found,) = answer("check", case.id, "--python", Plan(pins).build().python, "--device", "cpu")
    assert found["probe"] in ("affected", "unaffected"), found
    assert "error" not in found["symptoms"].values(), found
    names = {name for name, other in case.environments.items() if other == pins}
    for cell in [case.trigger, *case.symptoms]:
        if names & set(cell.names):
            assert found["symptoms"].get(cell.symptom, found["probe"]) == "affected"
    name = next(name for name, options in case.sweeps.items() if "symptom" not in options)
    outcomes = {row["version"]: row["outcome"] for row in sweeps.recorded(name, NOTEBOOKS).probes}
    # Beside other companions than the sweep's, the same release may fare otherwise.
    if pins.version in outcomes and (pins == case.broken or pins.version != case.broken.version):
        assert (found["probe"] == "affected") == (outcomes[pins.version] == "bad")


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_contributors_page_works_from_an_installed_package(origin, tmp_path):
    installer.uv("build", "--wheel", ROOT, "--out-dir", "dist")
    source = next(Path("dist").glob("*.whl")) if origin == "wheel" else f"git+{ROOT.as_uri()}"
    tools = venv(tmp_path / "venv", source).parent
    page = (ROOT / "docs/writing-a-case.md").read_text().partition("## Start from an example")[2]
    steps = re.search(r"```sh\n(.*?)```", page, re.S)[1] if origin == "wheel" else ""
    script = f'export PATH="{tools}:$PATH"\n{steps}\nbugbook run numpy_searchsorted'
    done = subprocess.run(["sh", "-ec", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "no lock" not in printed("bugbook-results/numpy_searchsorted.ipynb")
    if steps:
        assert "Fixed in 4.16.0" in Path("my_bug.ipynb").read_text()
        assert (
            Path("bugbook-book/my_bug.html").exists()
            and Path("bugbook-export/my_bug.ipynb").exists()
        )
