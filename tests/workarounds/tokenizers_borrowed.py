"""`per_thread`, against truncation and padding written in plain Python."""

import copy
import functools
import os
import pickle
import random
import threading
import types
from concurrent.futures import ThreadPoolExecutor

from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast
from workaround import per_thread

RELEASES = [
    "broken",
    "fixed",
    "later",
    "newest",
    {"requirements": ["transformers==4.6.0"], "as_of": "2021-05-13"},
]
os.environ["TOKENIZERS_PARALLELISM"] = "false"
VOCABULARY = {word: number for number, word in enumerate(["PAD", "UNK", "bug", "ant", "bee"])}


def new_core():
    core = Tokenizer(models.WordLevel(VOCABULARY, unk_token="UNK"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    return core


def wrap(core):
    return PreTrainedTokenizerFast(tokenizer_object=core, pad_token="PAD")


def load():
    return wrap(new_core())


def draw_request(draw):
    words = ["bug", "ant", "bee", "fly"]
    lengths = draw.choices([1, 3, 20, 600], k=draw.randint(1, 4))
    texts = [" ".join(draw.choices(words, k=length)) for length in lengths]
    options = {"padding": draw.choice([False, "longest"])}
    if draw.random() < 0.7:
        options["padding"] = draw.choice([False, "longest", "max_length"])
        options.update(truncation=True, max_length=draw.randint(1, 40))
    return texts, options


def reference(texts, options):
    limit = options.get("max_length")
    rows = [[VOCABULARY.get(word, 1) for word in text.split()][:limit] for text in texts]
    width = {False: 0, "longest": max(map(len, rows)), "max_length": limit}[options["padding"]]
    return [row + [0] * (width - len(row)) for row in rows]


def in_lockstep(get_tokenizer, seed, threads=3):
    """Every thread stores its settings before any thread encodes, so that sharing must show."""
    barrier = threading.Barrier(threads, timeout=120)

    def serve(number):
        draw = random.Random(seed * 100 + number)
        try:
            for _ in range(15):
                tokenizer = get_tokenizer()

                def store_and_wait(tokenizer=tokenizer, **settings):
                    type(tokenizer).set_truncation_and_padding(tokenizer, **settings)
                    barrier.wait()

                tokenizer.set_truncation_and_padding = store_and_wait
                texts, options = draw_request(draw)
                assert tokenizer(texts, **options)["input_ids"] == reference(texts, options)
                barrier.wait()
        except threading.BrokenBarrierError:
            return "stopped"
        except BaseException:
            barrier.abort()
            raise
        return "done"

    with ThreadPoolExecutor(threads) as pool:
        assert list(pool.map(serve, range(threads))) == ["done"] * threads


def test_overlapping_calls_keep_their_own_settings():
    original = load()
    saved = pickle.dumps(original)
    loaders = [load, lambda: copy.deepcopy(original), lambda: pickle.loads(saved)]
    for seed, loader in enumerate(loaders):
        in_lockstep(per_thread(loader), seed, threads=seed + 2)


def test_a_copy_of_a_tokenizer_in_use_is_accepted():
    original = per_thread(load)()
    in_lockstep(per_thread(lambda: copy.deepcopy(original)), 3)


def test_a_loader_that_shares_is_right_or_refused():
    core, first, second = new_core(), load(), load()
    loaders = [lambda: wrap(core), lambda: first, lambda: copy.copy(second)]
    for seed, loader in enumerate(loaders):
        try:
            in_lockstep(per_thread(loader), seed)
        except ValueError as error:
            assert "another thread" in str(error)


def test_a_cached_loader_is_refused():
    for loader in (load, new_core):
        get_tokenizer = per_thread(functools.lru_cache(None)(loader))
        get_tokenizer()
        with ThreadPoolExecutor(1) as pool:
            for _ in range(2):
                assert isinstance(pool.submit(get_tokenizer).exception(), ValueError)


def test_long_requests_with_mixed_limits_load_once_per_thread():
    loads, limits = [], [128, 512] * 50

    def counted():
        loads.append(threading.get_ident())
        return load()

    get_tokenizer = per_thread(counted)

    def request(limit):
        return get_tokenizer()("bug " * 5000, truncation=True, max_length=limit)["input_ids"]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(request, limits)) == [[2] * limit for limit in limits]
    assert len(loads) == len(set(loads)) <= 4


def test_a_loader_may_return_other_objects():
    get_pair = per_thread(lambda: (load(), load()))
    assert get_pair() is get_pair()
    slow = types.SimpleNamespace()  # Stands for a Python tokenizer, which threads may share.
    get_slow = per_thread(lambda: slow)
    with ThreadPoolExecutor(1) as pool:
        assert get_slow() is pool.submit(get_slow).result()


def test_a_tokenizer_in_place_of_the_loader_is_refused():
    for tokenizer in (load(), new_core()):
        try:
            per_thread(tokenizer)
        except ValueError as error:
            assert "pass a function" in str(error)
        else:
            raise AssertionError("it accepted a tokenizer")
