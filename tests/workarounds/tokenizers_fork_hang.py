"""`map_in_new_processes`, against ids that are looked up in plain Python.

A regression that hangs is stopped by the runner's timeout.
"""

import functools
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import tokenizers
import workaround
from workaround import map_in_new_processes

RELEASES = [
    "broken",
    "fixed",
    {"requirements": ["tokenizers==0.5.0"], "as_of": "2020-02-20", "python": "3.7"},
    # ProcessPoolExecutor of Python 3.9 can hang when a worker dies.
    {"requirements": ["tokenizers==0.10.3"], "as_of": "2022-03-15", "python": "3.9"},
]
os.environ["RAYON_NUM_THREADS"] = "4"
os.environ["TOKENIZERS_PARALLELISM"] = "true"  # With this, a fork hangs on fixed releases too.
WORDS = ["[UNK]", "[CLS]", "[SEP]", "[PAD]", "[MASK]", "one", "two", "three"]
LARGE = ["x" * 1_000_000] * 6  # Each is more than a pipe holds.


def encode(path, batch):
    return [text.ids for text in tokenizers.BertWordPieceTokenizer(path).encode_batch(batch)]


def split_bytes(text):
    """The byte-level step uses the thread pool even for one text."""
    tokenizers.ByteLevelBPETokenizer().encode(text)
    return len(text.split())


def crash(batch):
    os._exit(1)


def refused(*arguments):
    try:
        map_in_new_processes(*arguments)
    except ValueError:
        return True
    return False


def test_ids_are_right_and_in_order_after_the_parent_has_encoded():
    draw = random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "vocab.txt")
        path.write_text("\n".join(WORDS) + "\n")
        job = functools.partial(encode, str(path))
        job(["one", "two"])
        for count, workers, form in [(0, 2, list), (1, 4, tuple), (7, 3, iter), (2, None, list)]:
            rows = [
                [draw.choices([5, 6, 7], k=draw.choice([1, 5, 300])) for _ in range(size)]
                for size in draw.choices([1, 2, 60], k=count)
            ]
            batches = [[" ".join(WORDS[n] for n in row) for row in batch] for batch in rows]
            before = list(batches)
            got = map_in_new_processes(job, form(batches), workers)
            assert got == [[[1, *row, 2] for row in batch] for batch in rows]
            assert batches == before


def test_a_byte_level_tokenizer_without_a_batch():
    split_bytes("this is a test")
    assert map_in_new_processes(split_bytes, ["this is another test", "a b"], 1) == [4, 2]


def test_an_error_of_the_function_reaches_the_caller():
    try:
        map_in_new_processes(abs, [1, "two", 3])
    except TypeError as error:
        assert "abs" in str(error)
    else:
        raise AssertionError("the error was lost")


def test_what_cannot_run_is_refused():
    assert refused(lambda batch: batch, [1])
    assert refused(abs, [1], 0)
    assert refused(crash, LARGE)


def test_a_function_from_a_notebook_cell_is_refused():
    def in_a_cell(batch):
        return batch

    in_a_cell.__module__, in_a_cell.__qualname__ = "__main__", "in_a_cell"
    sys.modules["__main__"].in_a_cell = in_a_cell
    assert refused(in_a_cell, LARGE)


def test_a_script_works_with_a_main_guard_and_is_refused_without():
    start = Path(workaround.__file__).read_text() + "\ndef size(text):\n    return len(text)\n"
    call = "print(map_in_new_processes(size, ['x' * 1000000, ''], 1))\n"
    pipes = {"capture_output": True, "text": True, "timeout": 120}
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "script.py")
        script.write_text(start + "if __name__ == '__main__':\n    " + call)
        assert subprocess.run([sys.executable, str(script)], **pipes).stdout == "[1000000, 0]\n"
        script.write_text(start + call)
        done = subprocess.run([sys.executable, str(script)], **pipes)
        assert done.returncode == 1 and "ValueError: a worker crashed" in done.stderr
