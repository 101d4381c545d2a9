"""Running the fold in short stretches, between which Ctrl-C, the progress bar and the checkpoint get their turn."""

import time
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fnn_functional.loops.epoch import Metric, Training, is_finite
from fnn_functional.loops.record import Record, stop_reason
from fnn_functional.loops.run import DivergedError

_STRETCH_SECONDS = 0.3


def stretches(training: Training, runner: Any, record: Record, outside: Mapping[str, Metric]) -> Iterator[None]:
    """Train to the end and fill in the record, with a pause after each stretch. `outside` metrics run in the pauses."""
    per_epoch, last = runner.data.per_epoch, runner.data.steps.stop
    carry, reached, steps = record.carry, record.epochs * per_epoch, 0
    while reached < last and not stop_reason(training, record.carry):
        steps = steps or runner.steps_within(_STRETCH_SECONDS, carry)
        # A stretch that reaches the end of an epoch ends with one, so that the record can take it. One that starts
        # within an epoch goes no further, since its length was judged without the time that closing an epoch takes.
        stop, next_end = min(reached + steps, last), (reached // per_epoch + 1) * per_epoch
        if stop >= next_end:
            stop = next_end if outside or reached % per_epoch else stop - stop % per_epoch
        began = time.perf_counter()
        stretch = runner.advance(carry, reached, stop)
        steps = int((stop - reached) * min(_STRETCH_SECONDS / (time.perf_counter() - began + 1e-9), 1000)) + 1
        if not is_finite(stretch.carry):
            raise _diverged(runner, record, stretch.reached)
        carry, reached = stretch.carry, stretch.reached
        if reached % per_epoch == 0:
            figures = training.measure(carry.state.params, outside)
            record.add(carry, {**stretch.outputs, **{name: np.reshape(f, 1) for name, f in figures.items()}})
        yield


def _diverged(runner: Any, record: Record, bad: int) -> DivergedError:
    """Find the first bad step by halving. Steps are pure, so they can be run again, and need no checks of their own."""
    per_epoch = runner.data.per_epoch
    first = good = record.epochs * per_epoch
    carry = record.carry
    while bad - good > 1:
        stretch = runner.advance(carry, good, (good + bad) // 2)
        if is_finite(stretch.carry) and not stretch.done:
            carry, good = stretch.carry, stretch.reached
        else:
            bad = stretch.reached
    if (last_end := good - good % per_epoch) > first:
        stretch = runner.advance(record.carry, first, last_end)
        if is_finite(stretch.carry):  # a piece that is not pure may go another way this time
            record.add(stretch.carry, stretch.outputs)
    return DivergedError(
        f"Training diverged at step {carry.state.step + 1}, in epoch {good // per_epoch + 1}: the cost or a parameter "
        "is no longer finite. Try a lower learning rate, x and y scaled to about 1, or clipping the gradients. "
        f"This error's .run holds the {record.epochs} whole epochs before it.",
        record.as_run("diverged"),
    )
