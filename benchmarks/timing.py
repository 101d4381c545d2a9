"""Fair timing: warm each runner, take them in turns, and keep each one's best."""

import time
from collections.abc import Callable, Iterable, Sequence

PAUSE_SECONDS = 0.25  # long enough for a library's spinning threads to go to sleep


def best_times(runners: dict[str, Callable[[], object]], rounds: int = 3, calls: int = 1) -> dict[str, float]:
    """Seconds a call for each runner."""
    for run in runners.values():
        run()
    best = dict.fromkeys(runners, float("inf"))
    for _ in range(rounds):
        for name, run in runners.items():
            time.sleep(PAUSE_SECONDS)
            began = time.perf_counter()
            for _ in range(calls):
                run()
            best[name] = min(best[name], (time.perf_counter() - began) / calls)
    return best


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print Markdown, each row as soon as it is ready."""
    print("| " + " | ".join(header) + " |\n|" + "---|" * len(header))
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()


def seconds_of(run: Callable[[], object]) -> float:
    began = time.perf_counter()
    run()
    return time.perf_counter() - began


def figure(value: float) -> str:
    """Three significant digits, or the whole number."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"
