"""`joined` on real ranks over loopback, against one process that does not use DDP."""

import gc
import multiprocessing
import os
import random
import sys
import tempfile
import traceback
from contextlib import nullcontext
from datetime import timedelta
from functools import partial

import torch
import torch.distributed as dist
from torch import nn, optim
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel
from torch.optim import lr_scheduler
from workaround import joined

RELEASES = [
    "broken",
    {"requirements": ["torch==1.10.2", "numpy", "setuptools"]},
    {"requirements": ["torch==2.4.0", "numpy<2"], "python": "3.11", "as_of": "2024-09-15"},
]
OPTIMIZERS = [
    partial(optim.Adam, lr=0.1),
    partial(optim.SGD, lr=0.02, momentum=0.9),
    partial(optim.AdamW, lr=0.05, amsgrad=True),
    partial(optim.RMSprop, lr=0.01),
    partial(optim.Adagrad, lr=0.1, lr_decay=0.1),
    partial(optim.NAdam, lr=0.05),
    partial(optim.SGD, lr=0.02),
]
SCHEDULERS = [
    lambda o: lr_scheduler.StepLR(o, 2, 0.7),
    lambda o: lr_scheduler.LambdaLR(o, lambda step: 1 / (1 + step)),
    lambda o: lr_scheduler.OneCycleLR(o, 0.05, total_steps=30, cycle_momentum=False),
    lambda o: lr_scheduler.CyclicLR(o, 0.001, 0.05, 3, cycle_momentum=False),
    lambda o: lr_scheduler.CosineAnnealingWarmRestarts(o, 2, 2),
    lambda o: lr_scheduler.SequentialLR(
        o, [lr_scheduler.LinearLR(o, 0.1, 1, 3), lr_scheduler.LinearLR(o, 1, 0.1, 9)], [3]
    ),
]


def on_ranks(count, *jobs):
    """Run the jobs on forked ranks. A mismatch ends in an error, because of the timeouts."""
    fork = multiprocessing.get_context("fork")
    reports = fork.Queue()

    def main(rank, folder):
        try:
            os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
            store, timeout = dist.FileStore(folder + "/store", count), timedelta(seconds=60)
            dist.init_process_group(
                "gloo", store=store, rank=rank, world_size=count, timeout=timeout
            )
            for job in jobs:
                job(rank)
            dist.barrier()
            reports.put(None)
        except BaseException:
            reports.put(traceback.format_exc())

    optim.SGD(new_model().parameters(), 0.1)  # Does the slow imports once, before the fork.
    gc.collect()
    gc.freeze()  # The ranks then need not search through all that torch has imported.
    with tempfile.TemporaryDirectory() as folder:
        ranks = [fork.Process(target=main, args=(rank, folder)) for rank in range(count)]
        for rank in ranks:
            rank.start()
        try:
            for _ in ranks:
                report = reports.get(timeout=120)
                assert report is None, report
        finally:
            for rank in ranks:
                rank.kill()
                rank.join()


def new_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 1)).double()


def shard(rank, size):
    generator = torch.Generator().manual_seed(rank)
    return [torch.randn(3, 2, generator=generator).double() for _ in range(size)]


def flat(model):
    return torch.cat([weight.detach().flatten() for weight in model.parameters()])


def matches_one_process(epochs, make_optimizer, make_scheduler, each_step, rank):
    def train(model, steps, optimizer, scheduler, divisor):
        seen = []
        for batches in steps:
            optimizer.zero_grad()
            (sum(model(batch).square().sum() for batch in batches) / divisor).backward()
            optimizer.step()
            if scheduler and each_step:
                scheduler.step()
            seen.append(flat(model))
        if scheduler and not each_step:
            scheduler.step()
        return seen

    model, alone = DistributedDataParallel(new_model()), new_model()
    ours, theirs = make_optimizer(model.parameters()), make_optimizer(alone.parameters())
    our_schedule, their_schedule = (make_scheduler and make_scheduler(o) for o in (ours, theirs))
    group = ours.param_groups[0]
    for sizes in epochs:
        shards = [shard(*pair) for pair in enumerate(sizes)]
        steps = [[each[n] for each in shards if n < len(each)] for n in range(max(sizes))]
        want = train(alone, steps, theirs, their_schedule, len(sizes))
        own = ([batch] for batch in shards[rank])
        got = joined(model, lambda model, own: train(model, own, ours, our_schedule, 1), own)
        assert len(got) == sizes[rank] and ours.param_groups[0] is group
        for first, second in [*zip(got, want), (flat(model), flat(alone))]:
            assert torch.allclose(first, second, atol=1e-7), (epochs, ours, our_schedule)


def test_adam_with_two_and_five_batches():
    on_ranks(2, partial(matches_one_process, [(2, 5), (2, 5)], OPTIMIZERS[0], None, True))


def test_generated_optimizers_schedulers_and_shards():
    rng = random.Random(0)
    for count, numbers in [(2, range(4)), (3, range(4, 7))]:
        jobs = []
        for n in numbers:
            epochs = [[rng.randint(0, 5) for _ in range(count)] for _ in range(3)]
            recipe = OPTIMIZERS[n], SCHEDULERS[n % len(SCHEDULERS)], n < 6
            jobs.append(partial(matches_one_process, epochs, *recipe))
        on_ranks(count, *jobs)


def refused(words, model, loop, rank, sizes=(3, 5)):
    try:
        for _ in range(2):
            joined(model, loop, shard(rank, sizes[rank]))
    except ValueError as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"rank {rank} did not raise: {words}")


def stepping(optimizer, extra=lambda loss: None):
    def loop(model, batches):
        for batch in batches:
            optimizer.zero_grad()
            loss = model(batch).square().sum()
            extra(loss.detach())
            loss.backward()
            optimizer.step()

    return loop


def hidden_state(rank):
    model, steps = DistributedDataParallel(new_model()), []
    optimizer = optim.SGD(model.parameters(), 0.1)

    def decay(loss):
        steps.append(loss)
        optimizer.param_groups[0]["lr"] = 0.1 / len(steps)

    refused("different weights", model, stepping(optimizer, decay), rank)


def own_collectives(rank):
    for sizes in [(3, 5), (0, 2)]:
        model = DistributedDataParallel(new_model())
        loop = stepping(optim.SGD(model.parameters(), 0.1), dist.all_reduce)
        refused("collective", model, loop, rank, sizes)


class Communicates(nn.Module):
    def forward(self, x):
        dist.all_reduce(x.detach().sum())
        return x


def collective_in_the_model(rank):
    for sizes in [(3, 5), (0, 2), (2, 0)]:
        for unused in (False, True):
            network = nn.Sequential(nn.BatchNorm1d(2).double(), new_model(), Communicates())
            model = DistributedDataParallel(network, find_unused_parameters=unused)
            refused("collective", model, stepping(optim.Adam(model.parameters())), rank, sizes)
            assert "forward" not in vars(network)


def scripted_model(rank):
    model = DistributedDataParallel(torch.jit.script(new_model()))
    plain = DistributedDataParallel(new_model())
    for each in (model, plain):
        joined(each, stepping(optim.Adam(each.parameters(), 0.1)), shard(rank, (1, 3)[rank]))
    batch = shard(0, 1)[0]
    assert torch.allclose(model.module(batch), plain.module(batch))


def test_the_forward_pass_of_the_model():
    on_ranks(2, collective_in_the_model, scripted_model)


def sharded_optimizer(rank):
    model = DistributedDataParallel(new_model())
    optimizer = ZeroRedundancyOptimizer(model.parameters(), optim.Adam, lr=0.1)
    refused("collective", model, stepping(optimizer), rank)


def second_model(rank):
    model, other = DistributedDataParallel(new_model()), DistributedDataParallel(new_model())
    optimizer = optim.SGD(model.parameters(), 0.1)
    loop = stepping(optimizer, lambda loss: other(shard(0, 1)[0]).sum().backward())
    refused("second DDP model", model, loop, rank)


def state_that_cannot_be_pickled(rank):
    model = DistributedDataParallel(new_model())
    optimizer = optim.Adam([{"params": model.parameters(), "rule": lambda: None}])
    refused("cannot be copied", model, stepping(optimizer), rank)


def accumulate(model, batches):
    for number, batch in enumerate(batches, 1):
        syncs = number % 2 == 0 or number == len(batches)
        with nullcontext() if syncs else model.no_sync():
            model(batch).sum().backward()


def accumulation(rank):
    joined(DistributedDataParallel(new_model()), accumulate, shard(rank, (2, 6)[rank]))
    refused("no_sync", DistributedDataParallel(new_model()), accumulate, rank)


def line_search(rank):
    model = DistributedDataParallel(new_model())
    optimizer = optim.LBFGS(model.parameters(), line_search_fn="strong_wolfe", max_iter=4)

    def closure(batch):
        optimizer.zero_grad()
        loss = model(batch).square().sum()
        loss.backward()
        return loss  # Each rank has its own loss, so each chooses its own step.

    def loop(model, batches):
        for batch in batches:
            optimizer.step(partial(closure, batch))

    refused("different weights", model, loop, rank)


def skipped_batch(rank):
    model = DistributedDataParallel(new_model())
    optimizer = optim.SGD(model.parameters(), 0.1)

    def loop(model, batches):
        for number, batch in enumerate(batches):
            loss = model(batch).sum()
            if (rank, number) != (1, 1):
                loss.backward()
                optimizer.step()

    refused("different weights", model, loop, rank)


def synchronized_batch_norm(rank):
    model = DistributedDataParallel(new_model())
    model.module.add_module("norm", nn.SyncBatchNorm(1, affine=False))  # DDP wants a GPU for it.
    refused("SyncBatchNorm", model, stepping(optim.Adam(model.parameters())), rank)


def static_graph(rank):
    model = DistributedDataParallel(new_model())
    model._set_static_graph()
    refused("static_graph", model, stepping(optim.Adam(model.parameters())), rank, (0, 3))


def no_backward(rank):
    model = DistributedDataParallel(new_model())
    refused("backward pass", model, lambda model, batches: list(map(model, batches)), rank)


def test_every_rank_refuses_what_cannot_be_kept_equal():
    jobs = hidden_state, own_collectives, sharded_optimizer, second_model
    on_ranks(2, *jobs, state_that_cannot_be_pickled, synchronized_batch_norm)
    on_ranks(2, accumulation, line_search, skipped_batch, static_graph, no_backward)


def buffers_and_evaluation(rank):
    network = nn.Sequential(nn.BatchNorm1d(2).double(), new_model())
    model = DistributedDataParallel(network, find_unused_parameters=True)
    loop = stepping(optim.Adam(model.parameters()))
    for sizes in [(0, 1), (0, 0), (4, 2)]:
        joined(model, loop, shard(rank, sizes[rank]))
    model.eval()
    with torch.no_grad():
        outputs = joined(model, lambda m, data: list(map(m, data)), shard(0, (1, 3)[rank]))
        if rank == 0:  # After a pass without gradients, plain DDP allows this on one rank.
            model(shard(0, 1)[0])
    both = [None, None]
    dist.all_gather_object(both, outputs[0].tolist())
    assert both[0] == both[1] and len(outputs) == (1, 3)[rank]


def test_buffers_and_evaluation():
    on_ranks(2, buffers_and_evaluation)


def two_forward_passes(sizes, options, rank):
    def loss(model, batch):
        return (model(batch) - model(batch + 1)).square().sum()

    def train(model, steps, optimizer, divisor):
        for batches in steps:
            optimizer.zero_grad()
            (sum(loss(model, batch) for batch in batches) / divisor).backward()
            optimizer.step()

    model, alone = DistributedDataParallel(new_model(), **options), new_model()
    shards = [shard(*pair) for pair in enumerate(sizes)]
    steps = [[each[n] for each in shards if n < len(each)] for n in range(max(sizes))]
    train(alone, steps, optim.SGD(alone.parameters(), 0.1, 0.9), 2)
    own = [[batch] for batch in shards[rank]]
    joined(model, train, own, optim.SGD(model.parameters(), 0.1, 0.9), 1)
    assert torch.allclose(flat(model), flat(alone)), (sizes, options)


def test_two_forward_passes_in_a_step():
    options = [{}, {"find_unused_parameters": True}, {"gradient_as_bucket_view": True}]
    sizes = [(1, 3), (4, 2), (2, 3)]
    on_ranks(2, *[partial(two_forward_passes, *pair) for pair in zip(sizes, options)])
