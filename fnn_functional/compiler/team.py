"""Running machine code on several threads. They last for one call, so none idles and none has to survive a fork."""

import threading
import time
from collections.abc import Callable

_SHORTEST_REST, _LONGEST_REST = 0.02, 2.0


def run_together(work: Callable[[int], int], threads: int, abort: Callable[[], None], watch: bool) -> int:
    """Call `work(thread)` for each thread at once. With `watch` this thread only waits, so that Ctrl-C gets through."""
    statuses: list[int] = []
    errors: list[BaseException] = []

    def assist(thread: int) -> None:
        try:
            statuses.append(work(thread))
        except BaseException as error:
            errors.append(error)
            abort()

    helpers = [threading.Thread(target=assist, args=(n,), daemon=True) for n in range(0 if watch else 1, threads)]
    try:
        for helper in helpers:
            helper.start()
        if not watch:
            statuses.append(work(0))
        for helper in helpers:
            helper.join()
    except BaseException:
        abort()  # or the others would wait at a barrier for ever
        raise
    if errors:
        raise errors[0]
    return statuses[0]


class Crowding:
    """Notices when threads do not get a core each, and then has them rest. This changes speed alone, never bits."""

    def __init__(self) -> None:
        self.until, self.rest = 0.0, _SHORTEST_REST

    @property
    def resting(self) -> bool:
        return time.monotonic() < self.until

    def note(self, wall: float, cpu: float) -> None:
        """Take the times of one thread of a team, which spins and so should have been on a core throughout."""
        if cpu < 0.7 * wall:
            self.until, self.rest = time.monotonic() + self.rest, min(4 * self.rest, _LONGEST_REST)
        else:
            self.rest = max(self.rest / 4, _SHORTEST_REST)


crowding = Crowding()
