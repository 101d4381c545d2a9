"""The progress bar."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_QUIET_SECONDS = 1.0


@contextmanager
def progress_bar(wanted: bool | None, label: str, unit: str, first: int, total: int) -> Iterator[Callable[..., None]]:
    """Give a function `show(count, **figures)`. With `wanted=None`, short runs and pipes stay silent."""
    if wanted not in (None, True, False):
        raise TypeError(f"progress: expected True, False or None; got {wanted!r}.")
    in_notebook = "ipykernel" in sys.modules and hasattr(sys.stdout, "parent_header")
    watched = wanted is None and (in_notebook or (sys.stderr is not None and sys.stderr.isatty()))
    began = time.monotonic()
    bar: Any = None

    def show(count: int, **figures: float) -> None:
        nonlocal bar
        if bar is None and (wanted or (watched and time.monotonic() - began > _QUIET_SECONDS)):
            from tqdm import tqdm  # slow to import, and most runs never need it

            # A notebook paints stderr red.
            file = sys.stdout if in_notebook else None
            # miniters=0 keeps the clock ticking within a long epoch.
            bar = tqdm(desc=label, unit=unit, initial=count, total=total, file=file, miniters=0)
        if bar is not None:
            bar.set_postfix(figures, refresh=False)
            bar.update(count - bar.n)

    try:
        show(first)
        yield show
    finally:
        if bar is not None:
            bar.close()
