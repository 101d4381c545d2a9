"""`train(checkpoint=path)`: a saved run that knows which job it belongs to."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from fnn_functional.loops.archive import blaming, read_archive, scratch_beside, write_archive
from fnn_functional.loops.fingerprint import starting_point
from fnn_functional.loops.record import Record
from fnn_functional.loops.run import Run
from fnn_functional.loops.storage import packed
from fnn_functional.loops.tree_json import decode
from fnn_functional.nn.model import Model

_LEAST_SECONDS = 1.0  # between saves
_TRAINING_PER_SAVING = 30  # a slow save makes the wait longer, so that saving takes about 3% of the time at most
_QUICK_SECONDS = 0.5  # a save that Ctrl-C can wait for


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    model: Model
    job: dict[str, str]
    starts: list[str]  # the starting points that lead to this file's run
    found: Run | None  # what the file held

    def write(self, run: Run) -> None:
        header, arrays = packed(self.model, run)
        write_archive(self.path, {**header, "checkpoint": {"job": self.job, "starts": self.starts}}, arrays)


def open_checkpoint(path: Path, model: Model, job: dict[str, str], given: Run) -> Checkpoint:
    """Read the file if it exists, and make sure before any training that it can be written."""
    packed(model, given)
    start = starting_point(given)
    found, starts = _read(path, job, start) if path.exists() else (None, [start])
    with scratch_beside(path):
        return Checkpoint(path, model, job, starts, found)


def _read(path: Path, job: dict[str, str], start: str) -> tuple[Run, list[str]]:
    with blaming("checkpoint", path):
        header, arrays = read_archive(path)
        run = decode(header["value"], arrays)
        if "checkpoint" not in header or not isinstance(run, Run):
            raise ValueError("It is from ff.save, not a checkpoint, and is left as it is. Choose another path.")
        # The file's own run, handed back to go on with, is on the way from the first starting point.
        starts = list(dict.fromkeys([*header["checkpoint"]["starts"], starting_point(run)]))
        changed = [name for name in job if header["checkpoint"]["job"][name] != job[name]]
    if changed := changed + ["starting point"] * (start not in starts):
        raise ValueError(
            f"checkpoint: {str(path)!r} is from a run that differs in its {' and '.join(changed)}, and is left as it "
            "is. To start afresh, delete it or choose another path. To go on from it with the change, ff.load it and "
            "pass its run to train, with another path."
        )
    return run, starts


@contextmanager
def saving(checkpoint: Checkpoint | None, record: Record) -> Iterator[Callable[[], None]]:
    """Give a function that saves the record if that is due. Ctrl-C saves it too."""
    if checkpoint is None:
        yield lambda: None
        return
    saved_epochs, saved_at, took = record.epochs, time.monotonic(), 0.0

    def save_if_due() -> None:
        nonlocal saved_epochs, saved_at, took
        began = time.monotonic()
        if record.epochs > saved_epochs and began - saved_at >= max(_LEAST_SECONDS, _TRAINING_PER_SAVING * took):
            checkpoint.write(record.as_run())
            saved_epochs, saved_at = record.epochs, time.monotonic()
            took = saved_at - began

    try:
        yield save_if_due
    except KeyboardInterrupt:
        if record.epochs > saved_epochs and took < _QUICK_SECONDS:
            checkpoint.write(record.as_run())
        raise
