"""`encode_bounded` gives tiktoken's own tokens, and never passes a long piece to tiktoken."""

import json
import pickle
import random
from unittest import mock

import regex
import tiktoken
from tiktoken_ext import openai_public
from workaround import encode_bounded

RELEASES = ["broken", "fixed", {"requirements": ["tiktoken==0.7.0"], "as_of": "2024-05-14"}]
BYTES = [bytes([byte]) for byte in range(256)]
UNITS = [*"aabAZ19  \t\n\r/-.,'\"é日語😀\u0301\u00a0\x1c\ufeff", "'s", "\r\n", "<|endoftext|>"]
SURROGATES = ["\ud800", "\udc00", "\ud835\udc00"]
with mock.patch.object(openai_public, "load_tiktoken_bpe", return_value={}):  # No download.
    NAMES = ["r50k_base", "cl100k_base", "o200k_base"]
    PATTERNS = [getattr(openai_public, name)()["pat_str"] for name in NAMES]


def make_encoding(pattern, entries):
    ranks = {entry: rank for rank, entry in enumerate(dict.fromkeys(BYTES + entries))}
    special = {"<|endoftext|>": len(ranks)}
    return tiktoken.Encoding("test", pat_str=pattern, mergeable_ranks=ranks, special_tokens=special)


def trained_on(pattern, text):
    """An encoding that knows every sequence of two to four bytes in the text."""
    data = text.encode("utf-8", "replace")
    return make_encoding(pattern, [data[at : at + n] for n in (2, 3, 4) for at in range(len(data))])


def is_one_piece(pattern, text):
    """Ask tiktoken itself: it returns a vocabulary entry without merges only for a whole piece."""
    repaired = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return len(make_encoding(pattern, [repaired.encode()]).encode_ordinary(text)) == 1


def refusal(encoding, text, **options):
    """The error's message, after checking that tiktoken did no work on the text."""
    with mock.patch.object(encoding, "_core_bpe", None):
        try:
            encode_bounded(encoding, text, **options)
        except ValueError as error:
            return str(error)
        except AttributeError:
            pass
    raise AssertionError(f"{text[:20]!a}... was passed to tiktoken")


def test_generated_texts_get_the_librarys_tokens():
    chance = random.Random(0)
    for pattern in PATTERNS:
        encoding = trained_on(pattern, "".join(chance.choices(UNITS, k=3000)))
        encoding = pickle.loads(pickle.dumps(encoding))
        for _ in range(150):
            units = chance.choices(UNITS + SURROGATES, k=chance.choice([0, 1, 5, 60]))
            text = "".join(unit * chance.choice([1, 1, 1, 2, 7, 130]) for unit in units)
            assert encode_bounded(encoding, text) == encoding.encode_ordinary(text), ascii(text)


def test_long_texts_without_spaces_get_the_librarys_tokens():
    rows = [{"name": "Alice", "country": "Germany", "id": number} for number in range(200)]
    japanese = "これは普通の日本語の文章です。機械学習のモデルをデバッグしています。" * 200
    for text in (json.dumps(rows, separators=(",", ":")), japanese):
        for pattern in PATTERNS:
            encoding = trained_on(pattern, text[:300])
            for options in ({}, {"limit": 500}):
                assert encode_bounded(encoding, text, **options) == encoding.encode_ordinary(text)


def test_whatever_tiktoken_takes_for_one_long_piece_is_refused():
    chance, refused = random.Random(1), 0
    for pattern in PATTERNS:
        encoding = make_encoding(pattern, [])
        mixed = ["".join(chance.choices(UNITS + SURROGATES, k=2)) for _ in range(300)]
        for unit in [*UNITS, *mixed, "/\n", "a\ud835\udc00"]:
            if is_one_piece(pattern, unit * 60):
                assert "the limit is 50" in refusal(encoding, unit * 60, limit=50)
                refused += 1
    assert refused > 100


def test_the_default_limit():
    encoding = make_encoding(PATTERNS[-1], [b"aa", b"/\n"])
    assert encode_bounded(encoding, "a" * 5000) == [256] * 2500
    assert "position 2 has 5001 characters" in refusal(encoding, "b\n" + "a" * 5001)
    for text in ("a" * 100_000, "/\n" * 40_000, " " * 2_000_000, "A" * 100_000):
        assert "the limit is 5000" in refusal(encoding, text)


def test_a_letter_that_tiktoken_does_not_know_cannot_hide_a_long_piece():
    """If `regex` has a newer Unicode, it sees short pieces where tiktoken sees one long piece."""
    encoding = make_encoding(PATTERNS[1], [])
    letters = regex.findall(r"\p{L}", "".join(map(chr, range(0x10000, 0x40000))))
    for letter in letters[::200]:
        if is_one_piece(PATTERNS[1], (letter + "!") * 60):
            assert "disagree" in refusal(encoding, (letter + "!") * 60, limit=50)
        else:
            assert encode_bounded(encoding, letter) == encoding.encode_ordinary(letter)
