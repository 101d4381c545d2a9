"""Handing fits to an executor, and collecting each as it ends."""

import os
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, ThreadPoolExecutor
from queue import Empty, SimpleQueue
from typing import Any, TypeAlias

from fnn_functional.loops.pool.parcels import Outcome, in_their_process, in_their_thread, packed, unpacked_outcome
from fnn_functional.loops.pool.workers import Crew

# Each item has the fits that just ended, by their places. While none does, an empty one comes at short intervals.
Outcomes: TypeAlias = Generator[dict[int, Outcome], None, None]

_TICK_SECONDS = 0.2


def outcomes(fit: Callable[[Any], Any], configs: list[Any], executor: Executor | None, workers: int | None) -> Outcomes:
    """Run every fit. Closing the generator cancels those that are left."""
    places = range(len(configs))
    if not configs:
        return
    if isinstance(executor, ThreadPoolExecutor):
        yield from _collected(lambda place: executor.submit(in_their_thread, fit, configs[place]), places)
        return
    job, parcels = packed("fit", fit), [packed(f"configs[{place}]", configs[place]) for place in places]
    if executor is None:
        with Crew(job, len(configs), workers) as crew:
            yield from _collected(lambda place: crew.submit(parcels[place]), places)
    else:
        yield from _collected(
            lambda place: executor.submit(in_their_process, job, parcels[place], os.urandom(16)), places, retry=True
        )


def _collected(submit: Callable[[int], Future[Any]], places: Iterable[int], retry: bool = False) -> Outcomes:
    pending: dict[Future[Any], int] = {}
    ended: SimpleQueue[Future[Any]] = SimpleQueue()
    lost: dict[int, Outcome] = {}  # by the executor: a fit's own error comes back as a result
    try:
        for place in places:
            future = _submitted(submit, place)
            pending[future] = place
            future.add_done_callback(ended.put)
        while pending:
            try:
                future = ended.get(timeout=_TICK_SECONDS)
            except Empty:
                yield {}
                continue
            place = pending.pop(future)
            if future.cancelled():
                yield {place: Outcome(CancelledError("The executor cancelled this fit."), True)}
            elif future.exception() is not None:
                lost[place] = Outcome(future.exception(), True)
                if not retry:
                    yield {place: lost.pop(place)}
            else:
                reply = future.result()
                yield {place: reply if isinstance(reply, Outcome) else unpacked_outcome(reply)}
    finally:
        for future in pending:
            future.cancel()
    # Dask blames every task that was queued on a dead worker. Alone, only the one at fault fails again.
    for place in sorted(lost):
        yield from _collected(submit, [place]) if len(lost) > 1 else [lost]


def _submitted(submit: Callable[[int], Future[Any]], place: int) -> Future[Any]:
    try:
        return submit(place)
    except BrokenExecutor as error:  # an earlier fit killed the pool, and still earlier ones may have results
        future: Future[Any] = Future()
        future.set_exception(error)
        return future
