"""Many fits at once."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from typing import TYPE_CHECKING, Any

from fnn_functional.core.errors import look_up, whole_number
from fnn_functional.loops.progress import progress_bar

if TYPE_CHECKING:
    from concurrent.futures import Executor


class SweepError(RuntimeError):
    """Some fits failed. `.results` is the whole list, with each failed fit's exception in its place.

    `.errors` maps the failed fits' places to their exceptions.
    """

    def __init__(self, message: str, results: list[Any], errors: dict[int, BaseException]) -> None:
        super().__init__(message, results, errors)
        self.results, self.errors = results, errors

    def __str__(self) -> str:
        return self.args[0]

    def __repr__(self) -> str:
        return f"SweepError({str(self)!r})"


def sweep(
    fit: Callable[[Any], Any],
    configs: Iterable[Any],
    executor: "Executor | None" = None,
    *,
    workers: int | None = None,
    on_error: str = "raise",
    progress: bool | None = None,
) -> list[Any]:
    """Return `[fit(config) for config in configs]`, worked out on all cores or on a `concurrent.futures` executor.

    `fit` may be a lambda, a closure or a notebook's function, and a script needs no `__main__` guard. With no executor,
    the fits run in `workers` processes, one a core by default. These wait a minute for another sweep, which then finds
    its machine code ready. A fit works on copies of what it refers to, so it must return all that it finds.

    A fit that raises, or whose process dies, does not stop the others. At the end `SweepError` is raised, with the list
    as its `.results`; `on_error="return"` returns that list. Either way, a failed fit's place holds its exception.
    After Ctrl-C, the `KeyboardInterrupt` has `.results` too, with None for the unfinished fits.

    >>> sweep(lambda n: n * n, range(4))
    [0, 1, 4, 9]
    >>> sweep(lambda n: 1 / n, [2, 0], on_error="return")
    [0.5, ZeroDivisionError('division by zero')]
    """
    from fnn_functional.loops.pool import dispatch  # slow to import, with its processes and pickles

    if not callable(fit):
        raise TypeError(f"fit: expected a function of one config; got {type(fit).__name__}.")
    if not isinstance(configs, Iterable) or isinstance(configs, (str, Mapping)):
        raise TypeError(f"configs: expected a list with one config for each fit; got {type(configs).__name__}.")
    if executor is not None and (isinstance(executor, type) or not hasattr(executor, "shutdown")):
        raise TypeError(f"executor: expected a concurrent.futures executor; got {executor!r:.60}.")
    if hasattr(executor, "get_executor"):
        raise TypeError("executor: got a Dask client. Pass client.get_executor().")
    if workers is not None and executor is not None:
        raise ValueError("workers: an executor has its own. Give one or the other.")
    workers = None if workers is None else whole_number("workers", workers, least=1)
    raising = look_up("on_error", on_error, {"raise": True, "return": False})
    configs = list(configs)
    results: list[Any] = [None] * len(configs)
    errors: dict[int, BaseException] = {}
    outcomes = dispatch.outcomes(fit, configs, executor, workers)
    try:
        with progress_bar(progress, "sweep", "fit", 0, len(configs)) as show, closing(outcomes):
            done = 0
            for finished in outcomes:
                for place, (result, failed) in finished.items():
                    results[place] = result
                    if failed:
                        errors[place] = result
                done += len(finished)
                show(done, **({"failed": len(errors)} if errors else {}))
    except KeyboardInterrupt as interrupt:
        interrupt.results = results  # type: ignore[attr-defined]
        interrupt.add_note("The finished fits are in this exception's .results. At a prompt: sys.last_value.results")
        raise
    if errors and raising:
        first = min(errors)
        raise SweepError(
            f"{len(errors)} of {len(configs)} fits failed. The first is configs[{first}] = {configs[first]!r:.200}, "
            f"with {type(errors[first]).__name__}: {errors[first]}\n"
            'The other results are in this error\'s .results. To have them returned, pass on_error="return".',
            results,
            dict(sorted(errors.items())),
        ) from errors[first]
    return results
