"""The processes that a sweep runs in when it is given no executor.

Threads would share the GIL and `np.random`'s state. A fork can hang in another library's thread pool, and loses the
machine code that it makes. `multiprocessing` runs the user's script again in each worker, and one death breaks its
whole pool. So each worker is a plain new interpreter on two pipes, and is kept for a while with its machine code.
"""

import os
import pickle
import signal
import subprocess
import sys
import time
import warnings
import weakref
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from fnn_functional.core.threads import THREADS_VARIABLE, capped_by, core_limit, thread_limit

IDLE_SECONDS = 60.0

_LIBRARY_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
# Ctrl-C reaches every process of a terminal. The sweep alone answers it.
_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[1:]; del sys.argv[1:];"
    "import signal; signal.signal(signal.SIGINT, lambda *_: None);"
    "from fnn_functional.loops.pool.serve import serve; serve()"
)


class Worker:
    """One process, which runs `serve`. It is ended when this object is dropped, or at exit."""

    def __init__(self, environment: dict[str, str]) -> None:
        self.began, self.rested, self.origin = time.time(), time.monotonic(), _origin(environment)
        command = [sys.executable, "-c", _PROGRAM, *map(str, sys.path)]
        self.process: Any = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
        self.end = weakref.finalize(self, _end, self.process)
        self.has_fit = False

    def run(self, fit: bytes, config: bytes, warned: dict[Any, Any]) -> bytes:
        """Return the packed outcome. Until it comes, pass on what the fit prints and warns of."""
        try:
            self._send("run", None if self.has_fit else fit, config)
        except BrokenPipeError:
            raise self._death() from None
        self.has_fit = True
        while True:
            try:
                kind, content = pickle.load(self.process.stdout)
            except (EOFError, pickle.UnpicklingError):
                raise self._death() from None
            if kind == "outcome":
                return content
            if kind == "warning":
                message, category, file, line = content
                warnings.warn_explicit(message, category, file, line, registry=warned)
            else:
                print(content, end="", file=getattr(sys, kind), flush=True)

    def rest(self) -> None:
        """Free the fit and its data, and leave unless another comes. The worker waits longer than we count on."""
        self.has_fit, self.rested = False, time.monotonic()
        with suppress(BrokenPipeError):
            self._send("rest", IDLE_SECONDS + 5)

    def is_like_new(self, environment: dict[str, str], last_edit: float) -> bool:
        waiting = time.monotonic() - self.rested < IDLE_SECONDS and self.process.poll() is None
        return waiting and self.origin == _origin(environment) and last_edit < self.began

    def _send(self, *request: Any) -> None:
        pickle.dump(request, self.process.stdin)
        self.process.stdin.flush()

    def _death(self) -> ChildProcessError:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(timeout=5)
        self.end()
        code = self.process.returncode
        cause = f"signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exit code {code}"
        return ChildProcessError(f"This fit's process died with {cause}. If memory ran out, pass fewer workers.")


def _end(process: Any) -> None:
    process.kill()
    process.wait()
    with suppress(BrokenPipeError):
        process.stdin.close()
    process.stdout.close()


def _origin(environment: dict[str, str]) -> tuple[Any, ...]:
    """All that a new worker takes from this process."""
    return os.getpid(), os.getcwd(), list(sys.path), environment


def _last_edit() -> float:
    """When one of the user's own modules last changed. A worker from before then may hold the old code."""
    installed, latest = (os.path.join(sys.prefix, "lib"), os.path.dirname(os.__file__)), 0.0
    for module in list(sys.modules.values()):
        with suppress(AttributeError, OSError):
            file = object.__getattribute__(module, "__file__")  # plain getattr would wake a lazy module
            if isinstance(file, str) and not file.startswith(installed):
                latest = max(latest, os.stat(file).st_mtime)
    return latest


_resting: deque[Worker] = deque()  # a cache, like that of the machine code which they hold


class Crew:
    """The workers of one sweep. Each has a thread here that waits for it, and one that dies is replaced."""

    def __init__(self, fit: bytes, fits: int, workers: int | None) -> None:
        count = min(workers or core_limit(), fits)
        share = max(1, core_limit() // count)
        limits = {name: capped_by(name, min(share, thread_limit())) for name in (THREADS_VARIABLE, *_LIBRARY_VARIABLES)}
        self.environment = {**os.environ, **{name: str(limit) for name, limit in limits.items()}}
        self.fit, self.threads, self.stopped = fit, ThreadPoolExecutor(count, "sweep"), False
        self.warned: dict[Any, Any] = {}
        self.busy: set[Worker] = set()
        self.free: deque[Worker] = deque()
        last_edit = _last_edit()
        while len(self.free) < count and (worker := _taken(_resting)):
            if worker.is_like_new(self.environment, last_edit):
                self.free.append(worker)

    def submit(self, config: bytes) -> Future[bytes]:
        return self.threads.submit(self._run, config)

    def _run(self, config: bytes) -> bytes:
        worker = _taken(self.free) or Worker(self.environment)
        self.busy.add(worker)
        try:
            if self.stopped:  # too late for `__exit__` to see this worker
                raise ChildProcessError("The sweep was stopped.")
            outcome = worker.run(self.fit, config, self.warned)
        except BaseException:
            worker.end()
            raise
        finally:
            self.busy.remove(worker)
        self.free.append(worker)
        return outcome

    def __enter__(self) -> "Crew":
        return self

    def __exit__(self, *exception: object) -> None:
        self.stopped = True
        for worker in list(self.busy):
            worker.process.kill()
        self.threads.shutdown(cancel_futures=True)
        while worker := _taken(self.free):  # type: ignore[assignment]
            worker.rest()
            _resting.append(worker)


def _taken(workers: deque[Worker]) -> Worker | None:
    try:  # not `if workers`: another thread may take the last one in between
        return workers.popleft()
    except IndexError:
        return None
