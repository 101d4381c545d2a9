"""One fit, and the bytes that carry it to another process and back."""

import pickle
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

import cloudpickle

from fnn_functional.core.threads import one_thread

_PROTOCOL = 5  # the first to keep an array read-only


class Outcome(NamedTuple):
    result: Any  # the exception, if it failed
    failed: bool


def attempt(fit: Callable[[Any], Any], config: Any) -> Outcome:
    try:
        return Outcome(fit(config), False)
    except (Exception, SystemExit) as error:
        return Outcome(error, True)


def packed(name: str, value: Any) -> bytes:
    try:
        return cloudpickle.dumps(value, _PROTOCOL)
    except Exception as error:
        raise TypeError(
            f"{name}: cannot be sent to another process ({error}). Keep open files, locks and connections inside the "
            "fit, or pass a ThreadPoolExecutor, which copies nothing."
        ) from error


def packed_attempt(load_fit: Callable[[], Any], config: bytes) -> bytes:
    """Run a fit for another process. Whatever goes wrong on the way is its outcome."""
    result, failed = attempt(lambda config: packed("the result", load_fit()(pickle.loads(config))), config)
    return pickle.dumps(Outcome(_packed_error(result) if failed else result, failed))


def _packed_error(error: BaseException) -> bytes:
    note = "In the worker:\n" + "".join(traceback.format_exception(error)).rstrip()  # pickle drops the traceback
    try:
        copy = pickle.loads(packed("the error", error))
    except Exception:  # many exceptions cannot be rebuilt from their arguments
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    copy.add_note(note)
    return packed("the error", copy)


def unpacked_outcome(parcel: bytes) -> Outcome:
    result, failed = pickle.loads(parcel)
    opened = attempt(pickle.loads, result)
    return Outcome(opened.result, failed or opened.failed)


def in_their_thread(fit: Callable[[Any], Any], config: Any) -> Outcome:
    with one_thread():
        return attempt(fit, config)


def in_their_process(fit: bytes, config: bytes, ticket: bytes) -> bytes:
    """`ticket` is unique, since Dask would run equal calls only once."""
    with one_thread():
        return packed_attempt(lambda: pickle.loads(fit), config)
