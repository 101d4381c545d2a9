"""What a worker process runs. Requests come on its standard input, and replies leave on its standard output."""

import io
import os
import pickle
import sys
import threading
import warnings
from collections.abc import Callable
from functools import cache, partial
from queue import Empty, SimpleQueue
from typing import Any, BinaryIO

from fnn_functional.loops.pool.parcels import packed_attempt


def serve() -> None:
    requests, reply = _take_pipes()
    streams = sys.stdout, sys.stderr = [_relayed(name, reply) for name in ("stdout", "stderr")]

    def relay_warning(message: Any, category: type[Warning], file: str, line: int, *_: Any) -> None:
        # By its nearest base that the sweep can import too.
        known = next(c for c in category.__mro__ if getattr(sys.modules.get(c.__module__), c.__name__, None) is c)
        reply("warning", (str(message), known, file, line))

    load_fit: Any = None
    patience = None
    while True:
        try:
            kind, *content = requests.get(timeout=patience)
        except Empty:
            os._exit(0)
        if kind == "rest":
            load_fit, patience = None, content[0]
            continue
        patience = None
        if content[0] is not None:
            load_fit = cache(partial(pickle.loads, content[0]))
        with warnings.catch_warnings(action="default"):  # the sweep's own filters decide
            warnings.showwarning = relay_warning  # type: ignore[assignment]
            outcome = packed_attempt(load_fit, content[1])
        for stream in streams:
            stream.flush()
        reply("outcome", outcome)


def _take_pipes() -> tuple[SimpleQueue[Any], Callable[[str, Any], None]]:
    """Move the pipes away from descriptors 0 and 1, where a fit's own reads and writes would corrupt them."""
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    requests: SimpleQueue[Any] = SimpleQueue()
    threading.Thread(target=_listen, args=(incoming, requests), daemon=True).start()
    lock = threading.RLock()

    def reply(kind: str, content: Any) -> None:
        with lock:
            outgoing.write(pickle.dumps((kind, content)))
            outgoing.flush()

    return requests, reply


def _listen(incoming: BinaryIO, requests: SimpleQueue[Any]) -> None:
    """The pipe ends when the sweep's process does, even by a kill. Then stop at once, in mid-fit if need be."""
    try:
        while True:
            requests.put(pickle.load(incoming))
    finally:
        os._exit(0)


def _relayed(name: str, reply: Callable[[str, Any], None]) -> io.TextIOWrapper:
    """A stream whose lines the sweep prints. It is no terminal, so a fit draws no progress bar over the sweep's."""

    class Relay(io.RawIOBase):
        def writable(self) -> bool:
            return True

        def fileno(self) -> int:
            return 2

        def write(self, data: Any) -> int:
            reply(name, bytes(data).decode(errors="replace"))
            return len(data)

    return io.TextIOWrapper(io.BufferedWriter(Relay()), "utf-8", "backslashreplace", "\n", line_buffering=True)
