"""The user, two tasks, undo, rewind, interrupts and `kill -9`, in a seeded random order.

After every step, nothing that the user had is unreachable, no commit holds a change that nobody
made, and `git fsck` is clean. FUSE_TEST_STEPS sets the length, and FUSE_TEST_SEED the first seed.
"""

import os
from contextlib import closing

import pytest

from tests.support.interleaving.machine import Machine

STEPS = int(os.environ.get("FUSE_TEST_STEPS", "30"))
FIRST_SEED = int(os.environ.get("FUSE_TEST_SEED", "1"))
# Each seed gets a new repository, so that a failure comes with a short history.
STEPS_PER_SEED = 100
RUNS = {
    FIRST_SEED + number: min(STEPS_PER_SEED, STEPS - done)
    for number, done in enumerate(range(0, STEPS, STEPS_PER_SEED))
}


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("seed", RUNS)
def test_no_order_of_steps_loses_work_or_invents_a_change(fuse, model, seed):
    with closing(Machine(fuse, model, seed)) as machine:
        try:
            for _ in range(RUNS[seed]):
                machine.step()
            machine.finish()
        finally:
            print(*machine.history, sep="\n")
