"""Fixed costs: importing, a cold start, compiling, and predicting one row."""

import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import fnn_functional as ff
from benchmarks.jax_peer import SMALL_LOOPS, compiled_run
from benchmarks.timing import best_times, figure, print_table, seconds_of
from benchmarks.workloads import NAMED

COLD = replace(NAMED["tabular"], epochs=20)


def python(code, cache):
    """Run in a new process that keeps its bytecode, as an installed package does. Returns what it printed."""
    env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache, "XLA_FLAGS": SMALL_LOOPS}
    return subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[1], env=env)


def deep(layers):
    return replace(NAMED["tabular"], sizes=(32, *[64] * (layers - 1), 1), hidden="tanh", rows=1024)


def compile_seconds(workload, peer):
    """In a new process: what a first call takes beyond a second, and what one with a new rate and seed does."""
    workload = replace(workload, epochs=1)
    if peer:
        return [compiled_run(workload, unroll=1)[1]]
    first, second = seconds_of(run := workload.trainer()), seconds_of(run)
    return [first - second, seconds_of(replace(workload, rate=workload.rate / 2).trainer(seed=1)) - second]


def start_up():
    """Importing, a cold start, and compiling."""
    with tempfile.TemporaryDirectory() as cache:

        def pair(title, ours, theirs, rounds):
            runners = {code: partial(python, code, cache) for code in (ours, theirs)}
            a, b = best_times(runners, rounds).values()
            return title, figure(1e3 * a), figure(1e3 * b), f"{a / b:.2f}"

        here = "from benchmarks.latency import *; "
        rows = [
            ("`import fnn_functional`; peer: `import numpy`", "import fnn_functional", "import numpy", 15),
            (
                f"tabular, {COLD.epochs} epochs; peer: JAX",
                here + "COLD.trainer()()",
                here + "compiled_run(COLD, 1)[0]()",
                5,
            ),
        ]
        print_table(["A new process", "Ours, ms", "Peer, ms", "Our time over the peer's"], (pair(*row) for row in rows))

        def compiles(title, workload):
            def best(peer):
                code = f"{here}print(*compile_seconds({workload}, {peer}))"
                return np.min([np.array(python(code, cache).split(), float) for _ in range(3)], axis=0)

            (ours, again), (theirs,) = best(False), best(True)
            return title, *(f"{max(1e3 * seconds, 0):,.0f}" for seconds in (ours, theirs, again))

        jobs = {name: f"NAMED[{name!r}]" for name in NAMED} | {f"{n} layers of 64": f"deep({n})" for n in (10, 25, 50)}
        print_table(["Compiling", "Ours, ms", "JAX, ms", "Ours, new rate and seed"], map(compiles, jobs, jobs.values()))


def one_row():
    """Predicting one row with a 32-64-64-1 network."""
    import jax

    jax.config.update("jax_cpu_enable_async_dispatch", False)  # handing a call to another thread takes longer than it
    model, params, x = COLD.model(), COLD.params(), COLD.data()[0][:1]

    def plain(params, x, xp=np):
        for weight, bias in params[:-1]:
            x = xp.maximum(x @ weight + bias, 0)
        return x @ params[-1][0] + params[-1][1]

    (on_device, row_on_device), peer = jax.device_put((params, x)), partial(plain, xp=jax.numpy)
    passed, closed = jax.jit(peer), jax.jit(partial(peer, on_device))
    pairs = {
        "`forward`; peer: plain NumPy": (partial(ff.forward, model, params, x), partial(plain, params, x)),
        "`jit`, parameters closed over; peer: jitted JAX": (
            partial(ff.jit(partial(ff.forward, model, params)), x),
            lambda: closed(row_on_device).block_until_ready(),
        ),
        "`jit`, parameters passed; peer: jitted JAX": (
            partial(ff.jit(partial(ff.forward, model)), params, x),
            lambda: passed(on_device, row_on_device).block_until_ready(),
        ),
    }

    def row(title, runners):
        np.testing.assert_allclose(runners[0](), runners[1](), rtol=1e-4)
        ours, theirs = best_times(dict(enumerate(runners)), rounds=5, calls=20_000).values()
        return title, figure(1e6 * ours), figure(1e6 * theirs), f"{ours / theirs:.2f}"

    print_table(["One row", "Ours, µs", "Peer, µs", "Our time over the peer's"], map(row, pairs, pairs.values()))
