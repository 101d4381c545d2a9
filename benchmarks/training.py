"""`train` beside JAX at its best, and the NumPy engine beside the peers that run a step at a time."""

from dataclasses import replace
from functools import partial
from math import isclose
from statistics import geometric_mean

import numpy as np

import fnn_functional as ff
from benchmarks import eager_peers
from benchmarks.jax_peer import JaxPeer
from benchmarks.peak import peak_flops
from benchmarks.timing import best_times, figure, print_table, seconds_of
from benchmarks.workloads import NAMED, random_workload

EAGER_EPOCHS = {"xor": 5000, "digits": 500, "tiny": 25, "tabular": 10, "mnist": 3, "wide": 2}


def same_cost(workload, costs, tolerance=0.05):
    """Chaos magnifies rounding over a long run, and noise and dropout differ, so costs are only near each other."""
    ours, *theirs = costs
    if not all(isclose(ours, cost, rel_tol=tolerance, abs_tol=tolerance / 10) for cost in theirs):
        raise AssertionError(f"{workload}: the runners reached different costs: {costs}")


def against_jax(peer, workload, own_step=False, rounds=5):
    """Microseconds a step for us and for JAX, JAX's best variant, and the seconds that each took to compile."""
    ours = workload.own_trainer() if own_step else workload.trainer()
    first = seconds_of(ours)
    theirs, variant, their_compile = peer.best(workload, own_step)
    same_cost(workload, [ours(), theirs()], 0.25 if own_step or "dropout" in workload.options else 0.1)
    best = best_times({"ours": ours, "jax": theirs}, rounds)
    return *(1e6 * seconds / workload.steps for seconds in best.values()), variant, first - best["ours"], their_compile


def named(*names):
    """`train` and a user's own step on the named workloads."""
    peer = JaxPeer()

    def row(own_step, name):
        workload = NAMED[name]
        ours, theirs, variant, *_ = against_jax(peer, workload, own_step)
        share = workload.flops / (ours * 1e-6) / peak_flops(workload.dtype)
        return name, figure(ours), figure(theirs), f"{theirs / ours:.2f}×", f"{share:.0%}", variant

    print(f"Peak: {peak_flops('float32') / 1e9:.0f} GFLOP/s in float32. Times are µs a step.\n")
    for own_step, title in enumerate(["`train`", "Own step"]):
        header = ["Workload", title, "JAX", "Speed-up", "Share of peak", "JAX's best variant"]
        print_table(header, map(partial(row, own_step), names or NAMED))


def eager(*names):
    """`engine="numpy"` beside a hand-written loop, PyTorch and scikit-learn."""

    def row(name):
        workload = replace(NAMED[name], epochs=EAGER_EPOCHS[name])
        makers = eager_peers.numpy_loop, eager_peers.pytorch, eager_peers.scikit_learn
        runners = {"ours": workload.trainer(engine="numpy"), **{make: make(workload) for make in makers}}
        costs = [run() for run in runners.values()]
        same_cost(workload, costs[:-1])
        same_cost(workload, costs, 0.3)
        times = [1e6 * seconds / workload.steps for seconds in best_times(runners, 5).values()]
        return name, *map(figure, times), f"{times[0] / times[1]:.2f}"

    print("Times are µs a step.\n")
    header = ["Workload", '`engine="numpy"`', "NumPy loop", "PyTorch", "scikit-learn", "Our time over the loop's"]
    print_table(header, map(row, names or NAMED))


def unfamiliar(first=0, count=30):
    """`train` on random workloads, from the seed `first`."""
    peer, ratios = JaxPeer(), []

    def row(seed):
        workload = random_workload(seed)
        ours, theirs, _, *compiles = against_jax(peer, workload, rounds=3)
        ratios.append(theirs / ours)
        return seed, workload, figure(ours), figure(theirs), f"{ratios[-1]:.2f}×", *(f"{s:.2f}" for s in compiles)

    header = ["Seed", "Workload", "`train`, µs a step", "JAX", "Speed-up", "Compile, s", "JAX"]
    print_table(header, map(row, range(int(first), int(first) + int(count))))
    print(
        f"Speed-up: geometric mean {geometric_mean(ratios):.2f}×, least {min(ratios):.2f}×, most {max(ratios):.2f}×\n"
    )


def against_blas():
    """Our own products beside NumPy's BLAS, as a chain of them in one fold."""

    def row(rows, width, dtype):
        x, w = np.ones((rows, width), dtype), np.full((width, width), 1 / width, dtype)
        steps, flops = range(int(2e10 / (rows * width**2)) + 1), 2 * rows * width**2

        def step(x, _):
            return x @ w

        times = best_times({f: partial(ff.fold, f, x, steps) for f in (ff.jit(step), step)}).values()
        return f"{rows} × {width} × {width}", dtype, *(f"{flops * len(steps) / seconds / 1e9:.0f}" for seconds in times)

    shapes = [(64, 64), (128, 256), (512, 1024), (2048, 2048), (16, 4096)]
    rows = (row(*shape, dtype) for shape in shapes for dtype in ("float32", "float64"))
    print_table(["Product", "dtype", "Ours, GFLOP/s", "NumPy"], rows)
