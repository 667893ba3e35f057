"""The update is that of plain PyTorch on the whole batch, or the trainer refuses."""

import copy
import random
import tempfile
from unittest import mock

import torch
import transformers as hf
from torch.nn.utils import parameters_to_vector
from transformers.trainer_callback import PrinterCallback
from workaround import TokenMeanTrainer

RELEASES = [
    "broken",
    "fixed",
    # No first affected release is known, so this stands for the older ones.
    {"requirements": ["transformers==4.38.1"], "as_of": "2024-07-25"},
    {"requirements": ["transformers==4.47.0"], "as_of": "2024-12-06"},  # The last affected.
    {"requirements": ["transformers==4.57.6"], "as_of": "2026-01-17"},
]
SIZES = {"vocab_size": 32, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
LLAMA = {"intermediate_size": 16, "num_key_value_heads": 2, **SIZES}
BERT = {"intermediate_size": 16, "hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}


def new_model(kind):
    torch.manual_seed(0)
    if kind == "gpt2":
        return hf.GPT2LMHeadModel(hf.GPT2Config(resid_pdrop=0, embd_pdrop=0, attn_pdrop=0, **SIZES))
    if kind == "bert":
        return hf.BertForMaskedLM(hf.BertConfig(**BERT, **SIZES))
    if kind == "t5":
        sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
        config = hf.T5Config(vocab_size=32, dropout_rate=0, decoder_start_token_id=0, **sizes)
        return hf.T5ForConditionalGeneration(config)
    return hf.LlamaForCausalLM(hf.LlamaConfig(**LLAMA))


def new_batch(rng, rows, length):
    """Right-padded rows. The first has no prompt, and others may have no answer."""
    ids = torch.tensor([rng.choices(range(3, 32), k=length) for _ in range(rows)])
    labels, mask = ids.clone(), torch.ones_like(ids)
    for row in range(1, rows):
        end = rng.randint(2, length)
        labels[row, : rng.randint(0, end)] = -100
        labels[row, end:], mask[row, end:] = -100, 0
    return {"input_ids": ids, "attention_mask": mask, "labels": labels}


def train(model, batch, rows_at_once=1, trainer_class=TokenMeanTrainer, steps=1, **options):
    """The change in the weights, and the reported loss."""
    before = parameters_to_vector(model.parameters()).detach()
    count = len(batch["input_ids"])
    settings = {"optim": "sgd", "learning_rate": 1.0, "lr_scheduler_type": "constant"}
    settings.update(max_grad_norm=0, max_steps=steps, per_device_train_batch_size=count)
    settings.update(report_to=[], save_strategy="no", disable_tqdm=True, use_cpu=True, **options)
    with tempfile.TemporaryDirectory() as folder:
        trainer = trainer_class(
            model,
            hf.TrainingArguments(folder, **settings),
            data_collator=lambda rows: dict(batch),
            train_dataset=[{"input_ids": 0}] * count * 4,
            rows_at_once=rows_at_once,
        )
        trainer.remove_callback(PrinterCallback)
        loss = trainer.train().training_loss
    return before - parameters_to_vector(model.parameters()).detach(), loss


def reference(model, batch, shifted, smoothing=0.0, steps=1):
    model, losses = copy.deepcopy(model), []
    before = parameters_to_vector(model.parameters()).detach()
    optimizer = torch.optim.SGD(model.parameters(), lr=1.0)
    for _ in range(steps):
        logits, labels = model(**batch).logits, batch["labels"]
        if shifted:
            logits, labels = logits[:, :-1], labels[:, 1:]
        loss = torch.nn.functional.cross_entropy(logits.mT, labels, label_smoothing=smoothing)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return before - parameters_to_vector(model.parameters()).detach(), sum(losses) / steps


def assert_close(got, want, tolerance=1e-3):
    assert (got[0] - want[0]).norm() < tolerance * want[0].norm()
    assert abs(got[1] - want[1]) < tolerance * want[1]


def refuses(*args, **options):
    try:
        train(*args, **options)
    except ValueError as error:
        return "TokenMeanTrainer" in str(error)
    return False


def test_the_update_is_that_of_the_whole_batch():
    rng, seen = random.Random(0), []
    for kind in ["llama", "gpt2", "bert", "t5"] * 4:
        model, batch = new_model(kind), new_batch(rng, rng.randint(1, 7), rng.randint(3, 12))
        shifted, steps, at_once = kind in ("llama", "gpt2"), rng.randint(1, 2), rng.randint(1, 4)
        smoothing = rng.choice([0.0, 0.1]) if shifted else 0.0
        if kind == "llama" and rng.random() < 0.5:
            model.double()
        want = reference(model, batch, shifted, smoothing, steps)
        seen.clear()
        head = model.get_output_embeddings()
        head.register_forward_hook(lambda _, inputs, logits: seen.append(len(logits)))
        options = {"label_smoothing_factor": smoothing, "gradient_checkpointing": at_once == 2}
        assert_close(train(model, batch, at_once, steps=steps, **options), want)
        assert max(seen) <= at_once


def test_a_batch_without_answers_changes_nothing():
    batch = new_batch(random.Random(1), 3, 6)
    batch["labels"][:] = -100
    change, _ = train(new_model("llama"), batch)
    assert not change.any()


def test_what_cannot_be_weighted_by_tokens_is_refused():
    class SumTrainer(TokenMeanTrainer):
        def compute_loss(self, model, inputs, **kwargs):
            return model(**inputs).loss * (inputs["labels"] != -100).sum()

    model, batch = new_model("llama"), new_batch(random.Random(2), 4, 6)
    assert refuses(model, batch, gradient_accumulation_steps=2)
    assert refuses(model, batch, 0) and refuses(model, batch, -1)
    assert refuses(model, batch, trainer_class=SumTrainer)
    assert refuses(model, {**batch, "position_ids": torch.arange(6)[None]})
    assert refuses(model, {"input_ids": batch["input_ids"]})
    with mock.patch.object(hf.TrainingArguments, "world_size", 2):
        assert refuses(model, batch)
    classifier = hf.BertForSequenceClassification(hf.BertConfig(**BERT, **SIZES))
    assert refuses(classifier, {**batch, "labels": torch.tensor([0, 1, 1, 0])})
    experts = hf.MixtralForCausalLM(hf.MixtralConfig(output_router_logits=True, **LLAMA))
    assert refuses(experts, batch)


def test_mixed_precision():
    """This comes last, because accelerate keeps the precision for the rest of the process."""
    model, batch = new_model("llama"), new_batch(random.Random(3), 5, 10)
    want, types = reference(model, batch, shifted=True), []
    model.lm_head.register_forward_hook(lambda _, inputs, logits: types.append(logits.dtype))
    assert_close(train(model, batch, 2, bf16=True), want, tolerance=0.03)
    assert types[-1] == torch.bfloat16
