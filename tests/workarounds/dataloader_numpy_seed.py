"""`seed_numpy` against counting: independent streams of 53-bit numbers have no duplicates."""

import multiprocessing
import os
import random
import sys
import tempfile
import warnings
from functools import partial
from unittest.mock import patch

import numpy as np
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset, IterableDataset
from workaround import seed_numpy

RELEASES = [
    "broken",
    "fixed",
    {"requirements": ["torch==2.4.0", "numpy<2"], "python": "3.11", "as_of": "2024-09-15"},
]
warnings.filterwarnings("ignore", "This DataLoader will create")


class Draws(Dataset):
    def __init__(self, items):
        self.items = items

    def __len__(self):
        return self.items

    def __getitem__(self, index):
        return np.random.random(), random.random()


class Stream(IterableDataset):
    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return ((np.random.random(), random.random()) for _ in range(self.items))


def load(seed, dataset, epochs=2, init=seed_numpy, start="fork", num_workers=2, **options):
    """Return NumPy's numbers, after checking that they do not repeat those of `random`."""
    torch.manual_seed(seed)
    options.update(worker_init_fn=init, multiprocessing_context=start, num_workers=num_workers)
    loader = DataLoader(dataset, collate_fn=list, **options)
    ours, others = zip(*[item for _ in range(epochs) for batch in loader for item in batch])
    assert not set(ours) & set(others)
    return list(ours)


def assert_distinct(numbers):
    assert len(set(numbers)) == len(numbers), f"{len(set(numbers))} of {len(numbers)} distinct"


def test_generated_loaders():
    rng = random.Random(0)
    for number in range(6):
        seed = rng.choice([0, 2**32 - 1, rng.getrandbits(63)])
        dataset = rng.choice([Draws, Stream])(rng.randint(3, 20))
        options = {"num_workers": rng.randint(1, 3), "batch_size": rng.randint(1, 4)}
        options["persistent_workers"] = number % 2 == 0
        first = load(seed, dataset, **options)
        np.random.seed(number)  # The state of the main process must not matter.
        # With persistent workers and an IterableDataset, torch 1.8.1 varies the order.
        assert sorted(load(seed, dataset, **options)) == sorted(first)
        assert_distinct(first + load(seed + 1, dataset, **options))


def test_the_loaders_own_generator_decides():
    runs = [load(n, Draws(4), generator=torch.Generator().manual_seed(5)) for n in (0, 1)]
    assert runs[0] == runs[1]
    assert_distinct(runs[0])


def test_a_job_that_is_not_distributed():
    want = load(0, Draws(4))
    assert load(0, Draws(4), init=partial(seed_numpy, rank=-1)) == want
    for value in ("-1", ""):
        with patch.dict(os.environ, RANK=value):
            assert load(0, Draws(4)) == want


def own_init(worker_id):
    torch.manual_seed(42)
    np.random.seed(42)
    seed_numpy(worker_id)


def test_inside_a_users_own_worker_init_fn():
    assert_distinct(load(0, Draws(6), init=own_init))


def test_spawned_workers_agree_with_forked_workers():
    with patch.dict(os.environ, RANK="3"):
        spawned = load(0, Draws(4), start="spawn", num_workers=1, persistent_workers=True)
    init = partial(seed_numpy, rank=3)
    assert spawned == load(0, Draws(4), init=init, num_workers=1, persistent_workers=True)
    assert_distinct(spawned + load(0, Draws(4), start="spawn", num_workers=1, epochs=1))


def in_processes(count, job):
    fork = multiprocessing.get_context("fork")
    results = fork.Queue()
    children = [fork.Process(target=lambda n=n: results.put(job(n))) for n in range(count)]
    for child in children:
        child.start()
    try:
        return [results.get(timeout=120) for _ in children]
    finally:
        for child in children:
            child.kill()
            child.join()


def test_ranks_with_the_same_torch_seed():
    def job(folder, rank):
        os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
        store = dist.FileStore(folder + "/store", 3)
        dist.init_process_group("gloo", store=store, rank=rank, world_size=3)
        numbers = load(0, Draws(6))
        dist.barrier()
        return numbers

    with tempfile.TemporaryDirectory() as folder:
        assert_distinct(sum(in_processes(3, partial(job, folder)), []))


def test_a_spawned_worker_that_cannot_find_its_rank_refuses():
    def job(rank):
        try:
            return str(load(0, Draws(2), start="spawn", num_workers=1, epochs=1))
        except ValueError as error:
            return str(error)

    assert "cannot find its rank" in in_processes(1, job)[0]
