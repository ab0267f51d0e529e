"""Random draws, clocks, queues and threads: what a model does on the host besides reading."""

import inspect
import itertools
import logging
import os
import queue
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from backends import plans
from torch import nn
from torch.testing import assert_close

import ssmc

pytestmark = pytest.mark.usefixtures("interpreter")

PYTHON, NUMPY, TORCH = random.Random(), np.random.default_rng(), torch.Generator()


def seed_all():
    for seed in (random.seed, np.random.seed, torch.manual_seed, PYTHON.seed, TORCH.manual_seed):
        seed(1)
    NUMPY.bit_generator.state = np.random.default_rng(1).bit_generator.state


def next_draws():
    on_host = [random.random(), np.random.rand(), PYTHON.random(), NUMPY.random()]
    return on_host, torch.rand(1), torch.rand(1, generator=TORCH)


def time_mask(x):
    mask = np.ones(len(x), np.float32)
    mask[np.random.choice(len(x), 2, replace=False)] = 0
    return x * torch.from_numpy(mask)


def forked(x):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(7)
        return x + torch.randn_like(x)


def replayed(x):
    first = F.dropout(x, 0.5)
    state = torch.get_rng_state()
    second = F.dropout(x, 0.5)
    torch.set_rng_state(state)
    return first, second, F.dropout(x, 0.5)


def reseeded(x):
    torch.manual_seed(1)
    return x[torch.randperm(len(x))] + torch.multinomial(x.abs(), 1) + torch.normal(x, 2.0)


DRAWS = {
    "layer drop": lambda x: x.sin() if random.random() < 0.5 else x.cos(),
    "own generators": lambda x: x * torch.tensor(PYTHON.gauss(0, 1) + NUMPY.random()),
    "time mask": time_mask,
    "then a host read": lambda x: x * 2 if (x * torch.tensor(random.random())).sum() > 1 else -x,
    "recorded twice": lambda x: (x * random.random(), torch.rand(1), torch.get_rng_state())[:2],
    "forked": forked,
    "replayed": replayed,
    "reseeded": reseeded,
    "torch generator": lambda x: x * torch.empty(6).exponential_(generator=TORCH),
    "fresh and seeded": lambda x: x * torch.rand(6, generator=torch.Generator().manual_seed(3)),
}


@pytest.mark.parametrize("name", DRAWS)
def test_draws_are_eagers(name):
    def run(call):
        seed_all()
        return [call(x) for _ in range(4)], next_draws()

    x = torch.rand(6)
    assert_close(run(ssmc.compile(DRAWS[name])), run(DRAWS[name]))


@pytest.mark.parametrize(
    "draw",
    [
        lambda: np.random.default_rng().random(),
        lambda: random.Random().random(),
        lambda: random.SystemRandom().random(),
        lambda: time.perf_counter() % 1,
    ],
)
def test_what_differs_each_time_is_taken_afresh(draw):
    fast = ssmc.compile(lambda x: x * torch.tensor(draw()))
    assert len({fast(torch.ones(())).item() for _ in range(3)}) == 3


def test_a_seeded_generator_that_forward_makes_needs_one_recording():
    fast = ssmc.compile(lambda x: x * random.Random(1).random())
    fast(torch.ones(1))
    (variant,) = fast._ssmc_runner.variants
    assert_close(fast(torch.ones(1)).item(), random.Random(1).random(), rtol=1e-6, atol=0)
    assert list(fast._ssmc_runner.variants) == [variant]


def test_a_call_that_fails_draws_nothing():
    generator = random.Random(1)
    with pytest.raises(ssmc.Error, match="out of range"):
        ssmc.compile(lambda x, i: x[i] * generator.random())(torch.ones(2), torch.tensor([2]))
    with pytest.raises(ssmc.Error, match=r"cannot export a model that draws.*\n.*random\(\)"):
        ssmc.export(lambda x: x * generator.random(), (torch.ones(2),), os.devnull)
    assert generator.random() == random.Random(1).random()


def test_a_queue_gets_an_item_for_each_call():
    model, seen = nn.Linear(2, 2), queue.Queue()
    model.register_forward_hook(lambda module, args, y: seen.put({"y": y.detach()}))
    fast = ssmc.compile(model)
    results = [fast(x) for x in torch.randn(3, 2)]
    assert_close([seen.get_nowait()["y"] for _ in results], results)
    assert seen.empty()
    assert len(plans(fast)) == 1


CYCLE, NUMBERS, SIMPLE = itertools.cycle([1, 2]), (n for n in range(9)), queue.SimpleQueue()
BOUNDED, TOTALS = queue.Queue(2), np.zeros(2, np.float32)


@pytest.mark.parametrize(
    ("says", "model"),
    [
        ("advances 'CYCLE', a cycle", lambda x: x * next(CYCLE)),
        ("advances 'NUMBERS', a generator", lambda x: [x * n for n in NUMBERS]),
        ("calls put.. of 'SIMPLE'", lambda x: SIMPLE.put(x)),
        ("queue that may be full", lambda x: BOUNDED.put_nowait(x)),
        ("looks at what that holds", lambda x: (BOUNDED.put(x), BOUNDED.qsize())),
        ("share memory", lambda x: torch.from_numpy(TOTALS).add_(x)),
        ("share memory", lambda x: (t := torch.from_numpy(a := np.ones(2)), a.fill(2), x * t)),
        ("share memory", lambda x: (a := (y := x * 2).numpy(), y.add_(1), a + 1)),
        ("share memory", lambda x: x.numpy().fill(3)),
        ("writes to a file", lambda x: np.save(os.devnull, np.ones(1))),
        ("starts a thread", lambda x: threading.Thread(target=int).start()),
    ],
)
def test_what_cannot_be_repeated_is_refused(says, model):
    with pytest.raises(ssmc.Error, match=says) as caught:
        ssmc.compile(model)(torch.ones(2))
    assert inspect.getsource(model).strip() in str(caught.value)
    assert SIMPLE.empty()


@pytest.mark.parametrize(
    ("says", "model"),
    [
        ("is a generator", lambda x: (part * 2 for part in x.chunk(2))),
        ("is a map", lambda x: map(torch.tanh, x.chunk(2))),
        ("is a dict_values", lambda x: {"y": x * 2}.values()),
        ("text of a tensor", lambda x: str(x * 2)),
    ],
)
def test_no_fake_tensor_is_returned(says, model):
    with pytest.raises(ssmc.Error, match=says):
        ssmc.compile(model)(torch.ones(2))


def test_numbers_are_formatted_and_a_temporary_array_is_edited():
    def model(x):
        array = (x * 2).numpy()
        np.fill_diagonal(array, 0)
        return (x * torch.from_numpy(array)).tolist(), f"{x.sum():.1f}"

    assert ssmc.compile(model)(torch.ones(2, 2)) == ([[0, 2], [2, 0]], "4.0")


def counter():
    count = 0

    def step():
        nonlocal count
        count += 1
        return count

    return step


@pytest.mark.parametrize("make", [counter, lambda: random.Random(0).random])
def test_each_call_makes_its_own_object_with_state(make):
    def run(wrap):
        held, seen = {}, []

        def model(x):
            if not held:
                held["next"] = make()
            return x * torch.tensor(held["next"]())

        call = wrap(model)
        for _ in range(2):
            held.clear()
            seen += [call(torch.ones(1)) for _ in range(2)]
        return seen

    assert_close(run(ssmc.compile), run(lambda model: model))


def test_threads_lose_no_update():
    count = torch.zeros(())
    fast = ssmc.compile(lambda x: count.add_(x))
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(fast, torch.ones(12)))
    assert count == 12


class Loader:
    def __init__(self):
        self.draws = []

    def prefetch(self):
        self.draws.append((random.random(), np.random.rand(), torch.rand(1).item()))


def test_recording_disturbs_no_other_thread():
    model, x = nn.Linear(2, 2), torch.randn(2)
    loader = model.loader = Loader()
    asked, done = threading.Semaphore(0), threading.Semaphore(0)

    def work():
        for _ in range(2):
            asked.acquire()
            loader.prefetch()
            done.release()

    class HandOver(logging.Handler):
        """Logging is no part of a model, so this can wait for the thread in the middle of one."""

        def emit(self, record):
            asked.release()
            done.acquire()

    logger, thread = logging.Logger("test"), threading.Thread(target=work, daemon=True)
    logger.addHandler(HandOver())
    thread.start()
    model.register_forward_hook(lambda module, args, y: logger.error("recording"))
    fast = ssmc.compile(model)
    fast(x)
    assert len(loader.draws) == 1
    asked.release()
    thread.join()
    assert all(first != second for first, second in zip(*loader.draws, strict=True))
