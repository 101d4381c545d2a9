"""When a Dask cluster pays, and when it does not. Run `python -m benchmarks.cluster`.

The cluster is local, with one single-threaded worker a core. It has no more cores than `ff.train` has, so the fair
yardstick is one core: a ratio near the number of workers means that more machines would help as much again.
"""

import argparse
import os
import sys
from functools import partial

import numpy as np

import fnn_functional as ff
from benchmarks.timing import best_times, print_table
from fnn_functional.core.threads import THREADS_VARIABLE, core_limit, one_thread

SMALL, LARGE = (32, 16, 1), (32, 256, 256, 1)
# sizes, rows, chunks a worker, epochs
FULL_BATCH = [
    (SMALL, 1 << 13, 1, 50),
    (SMALL, 1 << 20, 1, 20),
    (LARGE, 1 << 13, 1, 20),
    (LARGE, 1 << 16, 1, 10),
    (LARGE, 1 << 19, 1, 4),
    (LARGE, 1 << 19, 64, 4),
]
STREAMED = [(SMALL, 1 << 20, 8, 2), (LARGE, 1 << 18, 8, 2)]
SWEEPS = [(64, 1), (16, 50), (4, 1000)]  # fits, epochs


def on_one_core(run):
    from threadpoolctl import threadpool_limits

    with one_thread(), threadpool_limits(1):
        return run()


def training_row(client, options, sizes, rows, chunks, epochs, **plan):
    import dask.array as da
    from distributed import wait

    from fnn_functional.interop import dask as ffd

    model, rows, chunks = ff.mlp(sizes), rows // options.shrink, chunks * core_limit()
    x = da.random.default_rng(0).standard_normal((rows, sizes[0]), (-(-rows // chunks), -1), dtype=np.float32)
    x, y = client.persist([x, da.sin(x[:, 0]) * x[:, 1]])
    wait([x, y])
    job = model, ff.adam(1e-3), ff.init(model, dtype="float32")
    plan.update(epochs=epochs, shuffle=False, progress=False)
    here, there = partial(ff.train, *job, x.compute(), y.compute(), **plan), partial(ffd.train, *job, x, y, **plan)
    np.testing.assert_allclose(there().history["cost"], here().history["cost"], rtol=1e-2)
    times = best_times({"one": partial(on_one_core, here), "all": here, "cluster": there}, options.rounds)
    figures = [f"{1e3 * seconds / epochs:,.1f}" for seconds in times.values()]
    return ["-".join(map(str, sizes)), f"{rows:,}", x.npartitions, *figures, f"{times['one'] / times['cluster']:.2f}"]


def sweep_row(client, options, fits, epochs):
    model, x = ff.mlp((4, 32, 16, 4), "tanh"), np.random.default_rng(0).normal(size=(4096 // options.shrink, 4))

    def fit(seed):
        run = ff.train(model, ff.adam(1e-3), ff.init(model, seed), x, np.sin(x), epochs=epochs, batch_size=32)
        return run.history["cost"][-1]

    runners = {
        "one": partial(on_one_core, lambda: list(map(fit, range(fits)))),
        "all": partial(ff.sweep, fit, range(fits), progress=False),
        "cluster": partial(ff.sweep, fit, range(fits), client.get_executor(), progress=False),
    }
    np.testing.assert_allclose(runners["cluster"](), runners["all"](), rtol=1e-6)
    times = best_times(runners, options.rounds)
    figures = [f"{1e3 * seconds / fits:,.1f}" for seconds in times.values()]
    return [fits, epochs, *figures, f"{times['one'] / times['cluster']:.2f}"]


def main(arguments=()):
    from distributed import Client, LocalCluster

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shrink", type=int, default=1, help="divide the rows by this, for a quick try")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args(arguments)
    local = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=core_limit(), **local) as cluster, Client(cluster) as client:
        os.environ[THREADS_VARIABLE] = str(core_limit())  # LocalCluster has set OMP_NUM_THREADS=1 in this process
        header = ["Network", "Rows", "Chunks", "`ff.train`, one core", "All cores", "Cluster", "× one core"]
        print(f"Full batch on {core_limit()} workers, ms an epoch\n")
        print_table(header, (training_row(client, options, *case) for case in FULL_BATCH))
        print("Batches of 128, streamed from the workers, ms an epoch\n")
        print_table(header, (training_row(client, options, *case, batch_size=128) for case in STREAMED))
        print("Sweeps, ms a fit\n")
        header = ["Fits", "Epochs", "Plain loop, one core", "`ff.sweep`", "On the cluster", "× one core"]
        print_table(header, (sweep_row(client, options, *case) for case in SWEEPS))


if __name__ == "__main__":
    main(sys.argv[1:])
