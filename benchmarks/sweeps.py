"""64 tiny networks with different seeds and rates: `ff.sweep`, a plain loop, and `jax.vmap` over a scan.

Run `python -m benchmarks.sweeps`. Each JAX setting and each first call is measured in a process of its own.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import fnn_functional as ff
from benchmarks.jax_peer import SMALL_LOOPS
from benchmarks.timing import best_times, print_table
from fnn_functional.core.threads import core_limit

MODEL = ff.mlp((4, 32, 16, 4), "tanh")
ROWS, BATCH = 4096, 32
X = np.random.default_rng(0).normal(size=(ROWS, 4)).astype(np.float32)
Y = np.sin(X + X[:, ::-1] ** 2)


def configs(networks):
    return list(enumerate(np.geomspace(3e-4, 3e-3, networks).tolist()))


def ours(networks, epochs):
    def fit(config):
        seed, rate = config
        params = ff.init(MODEL, seed, "float32")
        return ff.train(MODEL, ff.adam(rate), params, X, Y, epochs=epochs, batch_size=BATCH, seed=seed)

    def on_threads():
        with ThreadPoolExecutor(core_limit()) as threads:
            return ff.sweep(fit, configs(networks), threads, progress=False)

    def costs(runs):
        return lambda: [run.history["cost"][-1] for run in runs()]

    return {
        "sweep": costs(lambda: ff.sweep(fit, configs(networks), progress=False)),
        "sweep on threads": costs(on_threads),
        "plain loop": costs(lambda: map(fit, configs(networks))),
    }


def with_jax(networks, epochs):
    """The same starting points and shuffles. They are made beforehand, which favours JAX."""
    import jax
    import jax.numpy as jnp
    import optax

    seeds, rates = zip(*configs(networks), strict=True)
    starts = ff.tree_map(lambda *leaves: jnp.stack(leaves), *[ff.init(MODEL, seed, "float32") for seed in seeds])
    plans = [ff.batches(np.arange(ROWS, dtype=np.int32), size=BATCH, epochs=epochs, seed=seed) for seed in seeds]
    orders = jnp.asarray(np.array([[rows for (rows,) in plan] for plan in plans]))
    x, y = jnp.asarray(X), jnp.asarray(Y)

    def cost(params, rows):
        out = x[rows]
        for weight, bias in params[:-1]:
            out = jnp.tanh(out @ weight + bias)
        return jnp.square(out @ params[-1][0] + params[-1][1] - y[rows]).sum(axis=1).mean()

    def runner(unroll):
        def fit(params, rate, order):
            optimizer = optax.adam(rate)

            def step(carry, rows):
                value, grads = jax.value_and_grad(cost)(carry[0], rows)
                updates, opt_state = optimizer.update(grads, carry[1])
                return (optax.apply_updates(carry[0], updates), opt_state), value

            return jax.lax.scan(step, (params, optimizer.init(params)), order, unroll=unroll)

        fit_all = jax.jit(jax.vmap(fit))
        return lambda: np.asarray(fit_all(starts, jnp.asarray(rates), orders)[1])[:, -ROWS // BATCH :].mean(axis=1)

    return {f"jax.vmap, unroll={unroll}": runner(unroll) for unroll in (1, 4)}


def measure(name, options):
    """One runner's first call, with its start-up and compiling, and its best later one."""
    run = (with_jax if name.startswith("jax") else ours)(options.networks, options.epochs)[name]
    began = time.perf_counter()
    costs = np.array(run(), float).tolist()
    first = time.perf_counter() - began
    return {"first": first, "warm": best_times({name: run}, options.rounds)[name], "costs": costs}


def in_new_process(name, options, flags=""):
    command = [sys.executable, "-m", "benchmarks.sweeps", "--only", name]
    command += [f"--{option}={getattr(options, option)}" for option in ("networks", "epochs", "rounds")]
    return json.loads(subprocess.check_output(command, env={**os.environ, "XLA_FLAGS": flags}))


def main(arguments=()):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", type=int, default=64)
    parser.add_argument("--epochs", type=int, default=50)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", help="measure one runner, and print JSON")
    options = parser.parse_args(arguments)
    if options.only:
        print(json.dumps(measure(options.only, options)))
        return
    results = {name: in_new_process(name, options) for name in ours(options.networks, options.epochs)}
    peers = [in_new_process(f"jax.vmap, unroll={n}", options, flags) for n in (1, 4) for flags in ("", SMALL_LOOPS)]
    expected = results["plain loop"]["costs"]
    assert all(result["costs"] == expected for result in results.values())
    for peer in peers:
        np.testing.assert_allclose(peer["costs"], expected, rtol=0.05)
    best = results["jax.vmap, at its best"] = {when: min(peer[when] for peer in peers) for when in ("first", "warm")}
    print(f"{options.networks} networks, {options.epochs * ROWS // BATCH} steps each, {core_limit()} cores\n")
    print_table(
        ["Runner", "Warm, s", "× JAX", "First call, s", "× JAX"],
        [
            [
                name,
                *[
                    f"{figure:.2f}"
                    for when in ("warm", "first")
                    for figure in (result[when], best[when] / result[when])
                ],
            ]
            for name, result in results.items()
        ],
    )


if __name__ == "__main__":
    main(sys.argv[1:])
