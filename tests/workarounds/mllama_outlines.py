"""After the workaround, outlines writes the same text as a plain loop over ordinary tokens."""

import copy
import json
import os
import pickle
import random
import re
import string
import tempfile
from types import SimpleNamespace

os.environ["OUTLINES_CACHE_DIR"] = os.path.abspath("outlines-cache")
os.environ["TORCHDYNAMO_DISABLE"] = "1"  # outlines compiles its masking function, which is slow.

import outlines
import torch
import transformers as hf
from PIL import Image
from pydantic import Field, create_model
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers
from workaround import hide_unwritable_tokens

RELEASES = [
    "broken",
    "newest",
    # The first affected release. Like 1.1.1, it caches its guides on disk.
    {"requirements": ["outlines==0.1.1", "datasets"], "as_of": "2024-11-19"},
    {"requirements": ["outlines==1.1.1", "datasets"], "as_of": "2025-07-12"},
    # It reads the vocabulary from another attribute than later releases do.
    {"requirements": ["outlines==1.2.0", "datasets"], "as_of": "2025-08-01"},
    # It avoids the error by accident.
    {"requirements": ["outlines==1.2.12", "datasets"], "as_of": "2026-03-04"},
]
torch.set_grad_enabled(False)
NEW_INTERFACE = hasattr(outlines, "Image")
CHARACTERS = [each for each in string.printable if "!" <= each <= "~"]
EOS = "<|eot_id|>"
SPECIAL = ["<|begin_of_text|>", EOS, "<|python_tag|>", "<x>"]
SMALL = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2}
HEADS = {"num_attention_heads": 2, "num_key_value_heads": 2}


def new_tokenizer(rng, logits, beyond):
    """The tokenizer, and the text of each token that an answer may contain."""
    words = list(CHARACTERS)
    while len(words) < logits - len(SPECIAL) - 1:
        word = "".join(rng.choices(string.ascii_letters, k=rng.randint(2, 4)))
        if word not in words:
            words.append(word)
    bpe = Tokenizer(models.BPE({word: n for n, word in enumerate(words)}, []))
    bpe.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    bpe.decoder = decoders.ByteLevel()
    bpe.add_special_tokens(SPECIAL)
    bpe.add_tokens(["<ok>"])  # Added but not special, so it is text.
    bpe.add_tokens(beyond)
    tokenizer = hf.PreTrainedTokenizerFast(
        tokenizer_object=bpe,
        model_input_names=["input_ids", "attention_mask"],
        bos_token=SPECIAL[0],
        eos_token=EOS,
        padding_side="left",
    )
    tokenizer.pad_token = EOS
    return tokenizer, {**dict(enumerate(words)), logits - 1: "<ok>"}


def prefer_added_tokens(network, logits):
    """Make the model choose a special token wherever one is allowed."""
    head = network.get_output_embeddings()
    head.bias = torch.nn.Parameter(torch.zeros(logits))
    head.bias[-len(SPECIAL) - 1 : -1] = 50
    return network.eval()


def text_model(seed, logits, beyond):
    tokenizer, texts = new_tokenizer(random.Random(seed), logits, beyond)
    torch.manual_seed(seed)
    ids = {"eos_token_id": tokenizer.eos_token_id, "pad_token_id": tokenizer.eos_token_id}
    config = hf.LlamaConfig(vocab_size=logits, initializer_range=0.5, **SMALL, **HEADS, **ids)
    network = prefer_added_tokens(hf.LlamaForCausalLM(config), logits)
    wrap = outlines.from_transformers if NEW_INTERFACE else outlines.models.Transformers
    return wrap(network, tokenizer), tokenizer, texts


def generate(model, prompts, regex):
    if not NEW_INTERFACE:
        generator = outlines.generate.regex(model, regex, sampler=outlines.samplers.greedy())
        return generator(prompts, max_tokens=40)
    generator = outlines.Generator(model, outlines.types.Regex(regex))
    call = generator.batch if isinstance(prompts, list) else generator
    return call(prompts, max_new_tokens=40, do_sample=False)


def greedy(network, ids, texts, length):
    """The reference: `length` characters, always from the best ordinary token that still fits."""
    ids, answer = list(ids), ""
    while len(answer) < length:
        scores = network(torch.tensor([ids])).logits[0, -1].tolist()
        fitting = [n for n, text in texts.items() if len(answer + text) <= length]
        ids.append(max(fitting, key=scores.__getitem__))
        answer += texts[ids[-1]]
    return answer


def refuses(model):
    try:
        hide_unwritable_tokens(model)
    except ValueError:
        return True
    return False


def test_answers_match_a_plain_greedy_loop():
    rng = random.Random(0)
    image, plain = AddedToken("<|image|>", special=True), AddedToken("<new>", special=False)
    for seed, beyond in enumerate([[image], [image, plain], [plain], []] * 2):
        model, tokenizer, texts = text_model(seed, rng.choice([128, 160, 171]), beyond)
        vocabulary = tokenizer.get_vocab()
        assert hide_unwritable_tokens(model) is model
        if seed == 1:
            hide_unwritable_tokens(model)
        if seed in (2, 4):
            model.tokenizer = pickle.loads(pickle.dumps(model.tokenizer))
        if seed == 5:
            model.tokenizer = copy.deepcopy(model.tokenizer)
        length = rng.choice([3, 9, 14, 20])
        prompts = ["".join(rng.choices(string.ascii_letters, k=n)) for n in (2, 7)]
        want = [greedy(model.model, tokenizer.encode(each), texts, length) for each in prompts]
        regex = f"[!-~]{{{length}}}"
        assert generate(model, prompts[0], regex) == want[0], seed
        if seed % 2:
            assert generate(model, prompts, regex) == want, seed
        assert tokenizer.get_vocab() == vocabulary, "the caller's own tokenizer was changed"


def test_a_model_that_has_already_failed():
    regex = "[A-Z][!-~]{0,16}[a-z]"
    model, _, _ = text_model(20, 128, [AddedToken("<|image|>", special=True)])
    for _ in range(2):  # The first call changes the tokenizer's padding, and so its cache key.
        try:
            generate(model, "name", regex)
        except (IndexError, ValueError):
            continue
        assert NEW_INTERFACE, "only some 1.2 releases avoid the error"
    assert re.fullmatch(regex, generate(hide_unwritable_tokens(model), "name", regex))


def test_a_vision_model_still_reads_its_image_token():
    tokenizer, _ = new_tokenizer(random.Random(1), 128, [AddedToken("<|image|>", special=True)])
    processor = hf.MllamaProcessor(
        hf.MllamaImageProcessor(size={"height": 28, "width": 28}), tokenizer
    )
    vision = {"num_global_layers": 1, "attention_heads": 2, "image_size": 28}
    vision.update(intermediate_layers_indices=[0], vision_output_dim=32, **SMALL)
    text = {"cross_attention_layers": [1], "rope_scaling": {"rope_type": "default"}}
    end = tokenizer.eos_token_id
    text.update(vocab_size=128, eos_token_id=end, pad_token_id=end, **SMALL, **HEADS)
    torch.manual_seed(0)
    network = hf.MllamaForConditionalGeneration(hf.MllamaConfig(vision, text, 128))
    prefer_added_tokens(network, 128)
    schema = create_model("Card", name=(str, Field(min_length=14, max_length=14)))
    picture, prompt = Image.radial_gradient("L").convert("RGB"), "<|image|>Name"
    picture.format = "PNG"
    if NEW_INTERFACE:
        model = hide_unwritable_tokens(outlines.from_transformers(network, processor))
        raw = model([prompt, outlines.Image(picture)], schema, max_new_tokens=99, do_sample=False)
    else:
        with tempfile.TemporaryDirectory() as folder:
            network.save_pretrained(folder)
            processor.save_pretrained(folder)
            model = outlines.models.transformers_vision(folder, type(network))
        model.model = network
        hide_unwritable_tokens(model)
        generator = outlines.generate.json(model, schema, sampler=outlines.samplers.greedy())
        generator.format_sequence = str
        raw = generator(prompt, [picture], max_tokens=99)
    assert len(json.loads(raw)["name"]) == 14, raw
    assert model.tokenizer.encode(prompt)[0][0, 0] == 128


def test_what_cannot_work_is_refused():
    model, tokenizer, _ = text_model(30, 128, [AddedToken("<|image|>", special=True)])
    assert refuses(model.model) and refuses(SimpleNamespace(model=object()))
    tokenizer.eos_token = "<|image|>"
    assert refuses(model)
