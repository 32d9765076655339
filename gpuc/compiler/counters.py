"""Gives relays their counters, and a guard that reports one that stalled. The first dispatch zeroes both."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from gpuc import ir
from gpuc.ir import Tensor
from gpuc.ir.index import variable
from gpuc.kernels.chain import Chain, Effort, Export, Stage
from gpuc.kernels.merging import COUNTER_WORDS, Counters
from gpuc.kernels.schedule import Kernel, Launch, Schedule, Tile

STALLED = "the GPU's workgroups stopped making progress. Compile without --tune, and they never wait for each other"


def add_counters(launches: Sequence[Launch], guard: int) -> tuple[Sequence[Launch], dict[Launch, Counters]]:
    """`guard` is the number of a spare result."""
    relays = [launch for launch in launches if launch.is_relay]
    if not relays:
        return launches, {}
    *starts, count = accumulate((len(relay.levels) + 1 for relay in relays), initial=0)
    counters, flag = _zeros(count * COUNTER_WORDS), _zeros(4)
    chain = Chain((counters, replace(flag, exports=((flag.root, Export(guard, variable("i0", 4))),))))
    first, *rest = launches
    zeroing = Kernel(chain, Schedule(first.threads, 1, 1, (Tile(), Tile())))
    assigned = {relay: Counters(counters.root, start, guard) for relay, start in zip(relays, starts, strict=True)}
    return [Launch.of(*first.kernels, zeroing), *rest], assigned


def _zeros(length: int) -> Stage:
    zeros = Tensor(ir.Map("copy"), (ir.constant([0], np.int32),), (length,), np.dtype(np.int32), static=False)
    return Stage((zeros,), {}, (), (), Effort(), 1, ())
