"""`restore_renamed` against the model that was saved, which never left memory."""

import copy
import random
import tempfile
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch
import transformers
from huggingface_hub import snapshot_download
from torch import nn
from workaround import restore_renamed

RELEASES = [
    "broken",
    "fixed",
    {"requirements": ["transformers==4.38.2"], "as_of": "2024-07-25"},
    {"requirements": ["transformers==4.48.3"], "as_of": "2025-02-08"},
]
NAMES = ["scale", "gamma", "beta", "log_gamma", "betas", "beta_gamma", "Gamma", "weight", "bias"]
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


class Base(transformers.PreTrainedModel):
    config_class = transformers.PretrainedConfig
    base_model_prefix = "body"

    def __init__(self, config):
        super().__init__(config)
        self.linear, self.gamma_proj = nn.Linear(3, 3), nn.Linear(3, 2)
        self.LayerNorm = nn.Module()  # The fixed releases still rename this module's keys.
        for name in config.names:
            self.register_parameter(name, nn.Parameter(torch.zeros(3)))
            self.LayerNorm.register_parameter(name, nn.Parameter(torch.zeros(3)))
        self.register_buffer("beta_schedule", torch.zeros(4))
        self.post_init()


class WithHead(transformers.PreTrainedModel):
    config_class = transformers.PretrainedConfig
    base_model_prefix = "body"

    def __init__(self, config):
        super().__init__(config)
        self.body, self.head = Base(config), nn.Linear(3, config.num_labels)
        self.post_init()


class Tied(Base):
    _tied_weights_keys = ("second.gamma", "second.matrix")

    def __init__(self, config):
        super().__init__(config)
        self.second = nn.Module()
        self.tie_weights()

    def tie_weights(self):
        if hasattr(self, "second"):
            self.second.gamma, self.second.matrix = self.gamma, self.linear.weight


def trained(kind=Base, names=("gamma", "beta")):
    model = kind(transformers.PretrainedConfig(names=list(names)))
    for tensor in model.state_dict().values():
        tensor.uniform_(1, 2)
    return model


def check(model, expected):
    torch.testing.assert_close(
        model.state_dict(), expected.state_dict(), rtol=0, atol=0, equal_nan=True
    )


def refuses(words, model, folder):
    before = copy.deepcopy(model)
    try:
        restore_renamed(model, folder)
    except ValueError as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"no ValueError about {words}")
    check(model, before)


def in_a_folder(test):
    def run():
        torch.manual_seed(0)
        with tempfile.TemporaryDirectory() as folder:
            test(Path(folder))

    return run


@in_a_folder
def test_names_formats_shards_variants_and_dtypes(root):
    draw = random.Random(0)
    for number in range(24):
        folder, names = root / str(number), draw.sample(NAMES, draw.randint(0, 5))
        kind, safe = draw.choice([Base, WithHead]), draw.random() < 0.5
        models = {}
        for variant in draw.sample([None, "ema", "fp16"], draw.randint(1, 3)):
            model = trained(kind, names).to(draw.choice([torch.float32, torch.float16]))
            if draw.random() < 0.3:
                draw.choice(list(model.parameters())).data[0] = float("nan")
            size = draw.choice([40, "1GB"])
            model.save_pretrained(
                folder, variant=variant, safe_serialization=safe, max_shard_size=size
            )
            models[variant] = model
        dtype = draw.choice([torch.float32, torch.bfloat16, torch.float64])
        loaded = kind.from_pretrained(folder, variant=variant, torch_dtype=dtype)
        assert restore_renamed(loaded, draw.choice([str, Path])(folder)) is loaded
        expected = models[variant]
        for key, tensor in loaded.state_dict().items():
            wanted = expected.state_dict()[key].to(tensor.dtype)
            torch.testing.assert_close(tensor, wanted, rtol=0, atol=0, equal_nan=True)
        assert {parameter.dtype for parameter in loaded.parameters()} == {dtype}


@in_a_folder
def test_each_variant_and_format_gets_its_own_weights(folder):
    plain, ema, pickled = trained(), trained(), trained()
    plain.save_pretrained(folder)
    ema.save_pretrained(folder, variant="ema")
    pickled.save_pretrained(folder, safe_serialization=False)
    for options, saved in [
        ({}, plain),
        ({"variant": "ema"}, ema),
        ({"use_safetensors": False}, pickled),
    ]:
        check(restore_renamed(Base.from_pretrained(folder, **options), folder), saved)


@in_a_folder
def test_checkpoints_that_differ_only_in_gamma(folder):
    saved = trained()
    saved.save_pretrained(folder)
    saved.save_pretrained(folder, safe_serialization=False)
    check(restore_renamed(Base.from_pretrained(folder), folder), saved)
    saved.gamma.data += 1
    saved.save_pretrained(folder, variant="ema", max_shard_size=40)
    loaded = Base.from_pretrained(folder, variant="ema")
    refuses("Several", loaded, folder)
    check(restore_renamed(loaded, folder / "model.safetensors.index.ema.json"), saved)


@in_a_folder
def test_files_left_by_an_earlier_save(folder):
    trained().save_pretrained(folder, max_shard_size=40)
    saved = trained()
    saved.save_pretrained(folder)
    check(restore_renamed(Base.from_pretrained(folder), folder), saved)
    (folder / "pytorch_model.bin").write_text("version 1 of a Git LFS pointer")
    check(restore_renamed(Base.from_pretrained(folder), folder), saved)


@in_a_folder
def test_subfolders_and_wrong_folders(folder):
    saved = trained()
    saved.save_pretrained(folder / "best")
    loaded = Base.from_pretrained(folder, subfolder="best")
    refuses("No checkpoint", loaded, folder)
    refuses("No checkpoint", loaded, folder / "absent")
    trained().save_pretrained(folder)
    refuses("No checkpoint", loaded, folder)
    check(restore_renamed(loaded, folder / "best"), saved)


@in_a_folder
def test_a_head_is_added_removed_or_resized(folder):
    base, whole = trained(), trained(WithHead)
    base.save_pretrained(folder / "base")
    whole.save_pretrained(folder / "whole")
    check(restore_renamed(Base.from_pretrained(folder / "whole"), folder / "whole"), whole.body)
    for name, saved in [("base", base), ("whole", whole.body)]:
        loaded = WithHead.from_pretrained(folder / name, num_labels=5, ignore_mismatched_sizes=True)
        head = copy.deepcopy(loaded.head)
        restore_renamed(loaded, folder / name)
        check(loaded.body, saved)
        check(loaded.head, head)


@in_a_folder
def test_tied_weights_stay_tied(root):
    for safe in (True, False):
        saved, folder = trained(Tied), root / str(safe)
        saved.save_pretrained(folder, safe_serialization=safe)
        loaded = restore_renamed(Tied.from_pretrained(folder), folder)
        check(loaded, saved)
        assert loaded.second.gamma is loaded.gamma


@in_a_folder
def test_an_old_bert_checkpoint_keeps_its_renaming(folder):
    sizes = {"hidden_size": 4, "intermediate_size": 4, "num_attention_heads": 1}
    saved = transformers.BertModel(transformers.BertConfig(9, num_hidden_layers=1, **sizes))
    old = {}
    for key, tensor in saved.state_dict().items():
        key = key.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")
        old["bert." + key] = tensor.uniform_(1, 2)
    saved.config.save_pretrained(folder)
    torch.save(old, folder / "pytorch_model.bin")
    check(restore_renamed(transformers.BertModel.from_pretrained(folder), folder), saved)


@in_a_folder
def test_a_new_gamma_keeps_its_initial_value(folder):
    saved = trained(names=["beta"])
    saved.save_pretrained(folder)
    loaded = restore_renamed(Base.from_pretrained(folder, names=["beta", "gamma"]), folder)
    expected = {**saved.state_dict(), "gamma": torch.zeros(3), "LayerNorm.gamma": torch.zeros(3)}
    torch.testing.assert_close(dict(loaded.state_dict()), expected, rtol=0, atol=0)


@in_a_folder
def test_a_hub_id_gives_the_revision_that_was_loaded(cache):
    repository, saved = cache / "models--someone--tiny", trained()
    saved.save_pretrained(repository / "snapshots" / ("a" * 40))
    newer = copy.deepcopy(saved)
    newer.gamma.data += 1
    newer.save_pretrained(repository / "snapshots" / ("b" * 40))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("b" * 40)
    lookup = partial(snapshot_download, cache_dir=cache)
    with patch.dict(restore_renamed.__globals__, snapshot_download=lookup):
        for revision, expected in [("a" * 40, saved), ("main", newer)]:
            options = {"revision": revision, "cache_dir": cache, "local_files_only": True}
            loaded = Base.from_pretrained("someone/tiny", **options)
            check(restore_renamed(loaded, "someone/tiny"), expected)
        refuses("No checkpoint", loaded, "someone/absent")


@in_a_folder
def test_tensors_that_cannot_be_restored(folder):
    trained(names=["beta"]).save_pretrained(folder)
    refuses("overwritten", Base.from_pretrained(folder, names=["beta", "bias"]), folder)
    loaded = Base.from_pretrained(folder)
    refuses("No checkpoint", loaded, folder / "config.json")
    refuses("wrapped", nn.DataParallel(loaded), folder)
    loaded.beta = nn.Parameter(torch.zeros(5))
    refuses("another shape", loaded, folder)
    offloaded = Base.from_pretrained(folder)
    offloaded.gamma_proj.to("meta")
    try:
        restore_renamed(offloaded, folder)
    except ValueError as error:
        assert "offloaded" in str(error)
    else:
        raise AssertionError("no ValueError")
