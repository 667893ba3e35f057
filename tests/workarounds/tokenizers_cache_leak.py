"""`drop_cache`, against BPE written in plain Python and against the memory of the process."""

import copy
import pickle
import random

import psutil
import tokenizers
from tokenizers import Tokenizer, models, pre_tokenizers
from workaround import drop_cache

RELEASES = [
    "broken",
    "fixed",
    {"requirements": ["tokenizers==0.19.0", "psutil"], "as_of": "2024-04-18"},
    {"requirements": ["tokenizers==0.23.3", "psutil"], "as_of": "2027-01-01"},
]
VERSION = tuple(map(int, tokenizers.__version__.split(".")[:2]))
ALIVE = []  # Memory that is freed would be used again, and would hide the next test's growth.


def draw_model(draw, letters):
    tokens, merges = list(letters), []
    for _ in range(draw.randint(0, 15)):
        pair = draw.choice(tokens), draw.choice(tokens)
        if "".join(pair) not in tokens:
            merges.append(pair)
            tokens.append("".join(pair))
    tokens.append("<unk>")
    draw.shuffle(tokens)
    return {token: number for number, token in enumerate(tokens)}, merges


def reference(text, vocabulary, merges, fuse_unk, ignore_merges):
    if ignore_merges and text in vocabulary:
        return [vocabulary[text]]
    parts = []
    for letter in text:
        if letter in vocabulary:
            parts.append(letter)
        elif not (fuse_unk and parts[-1:] == ["<unk>"]):
            parts.append("<unk>")
    while True:
        pairs = [tuple(parts[at : at + 2]) for at in range(len(parts) - 1)]
        found = [(merges.index(pair), at) for at, pair in enumerate(pairs) if pair in merges]
        if not found:
            return [vocabulary[part] for part in parts]
        _, at = min(found)
        parts[at : at + 2] = ["".join(pairs[at])]


def refused(tokenizer):
    try:
        drop_cache(tokenizer)
    except ValueError:
        return True
    return False


def small():
    return Tokenizer(models.BPE({"a": 0, "b": 1, "ab": 2}, [("a", "b")]))


def bytes_per_character(tokenizer):
    ALIVE.append(tokenizer)
    draw, taken = random.Random(0), []
    for _ in range(80):
        tokenizer.encode("".join(draw.choices("ab", k=10_000)))
        taken.append(psutil.Process().memory_info().rss)
    return (taken[-1] - taken[19]) / 600_000


def test_memory_stops_growing():
    if VERSION < (0, 21):
        assert bytes_per_character(small()) > 10, "the measurement must be able to see the leak"
    plain = small()
    wrapped = tokenizers.SentencePieceBPETokenizer({"a": 0, "b": 1, "<unk>": 2}, [])
    drop_cache(plain)
    copies = [copy.deepcopy(plain), pickle.loads(pickle.dumps(plain))]
    for tokenizer in [plain, wrapped, *copies]:
        drop_cache(tokenizer)
        assert bytes_per_character(tokenizer) < 10


def test_ids_match_plain_python():
    for seed in range(150):
        draw = random.Random(seed)
        letters = draw.choice(["abc", "ab ", "aé語🐛", 'a#"\n'])
        vocabulary, merges = draw_model(draw, letters)
        options = {"fuse_unk": draw.random() < 0.5, "ignore_merges": draw.random() < 0.5}
        tokenizer = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>", **options))
        if refused(tokenizer):
            assert VERSION < (0, 20) and any(" " in "".join(pair) for pair in merges)
        texts = ["".join(draw.choices(letters + "z", k=length)) for length in (0, 1, 8, 60)]
        texts += [token for token in vocabulary if token != "<unk>"]
        got = [encoding.ids for encoding in tokenizer.encode_batch(texts)]
        assert got == [reference(text, vocabulary, merges, **options) for text in texts], seed


def test_options_and_added_tokens_are_kept():
    vocabulary = {"a": 0, "b": 1, "##b": 2, "ab": 3, "b</w>": 4, "<0x7A>": 5}
    for merges, options in [
        ([("a", "##b")], {"continuing_subword_prefix": "##"}),
        ([("a", "b")], {"end_of_word_suffix": "</w>"}),
        ([("a", "b")], {"byte_fallback": True}),
        ([("a", "b")], {"dropout": 1.0}),
    ]:
        tokenizer = Tokenizer(models.BPE(vocabulary, merges, **options))
        tokenizer.add_special_tokens(["<s>", "<pad>"])
        tokenizer.add_tokens(["new"])
        tokenizer.enable_truncation(6)
        tokenizer.enable_padding(pad_id=7, pad_token="<pad>")
        texts = ["<s>abzab", "newab", "ab" * 20]
        saved, before = tokenizer.to_str(), tokenizer.encode_batch(texts)
        drop_cache(tokenizer)
        assert tokenizer.to_str() == saved
        after = tokenizer.encode_batch(texts)
        assert [(e.ids, e.offsets) for e in after] == [(e.ids, e.offsets) for e in before]


def test_a_pre_tokenizer_written_in_python_is_kept():
    class Whole:
        def pre_tokenize(self, text):
            pass

    tokenizer = small()
    tokenizer.pre_tokenizer = pre_tokenizers.PreTokenizer.custom(Whole())
    drop_cache(tokenizer)
    assert tokenizer.encode("aab").ids == [0, 2]


def test_two_tokens_with_one_id_are_not_lost():
    tokenizer = Tokenizer(models.BPE({"a": 0, "A": 0, "b": 1}, []))
    assert refused(tokenizer)
    assert tokenizer.encode("aAb").ids == [0, 0, 1]


def test_other_models_are_refused():
    assert refused(Tokenizer(models.Unigram([("a", -1.0)], 0, False)))
    assert refused(Tokenizer(models.WordPiece({"a": 0}, unk_token="a")))
    assert refused(object())
