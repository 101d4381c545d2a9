"""How time and memory grow with the job, what each option costs, and how trainings share the cores."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import islice, product

import numpy as np

import fnn_functional as ff
from benchmarks.timing import best_times, figure, print_table
from benchmarks.workloads import NAMED
from fnn_functional.core.threads import one_thread


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _megabytes(field):
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(field)) / 1024


def _time_and_memory(workload):
    """Seconds a call, and the most memory that the calls added, once the data is made and LLVM is loaded."""
    replace(NAMED["xor"], epochs=1).trainer()()
    run, before = workload.trainer(), _megabytes("VmRSS")
    with open("/proc/self/clear_refs", "w") as refs:
        refs.write("5")  # resets the peak
    return best_times({"run": run})["run"], _megabytes("VmHWM") - before


def _many_models(counts):
    """Train networks of different shapes, and give the memory in use after each count."""
    x, shapes, used = np.ones((8, 3)), product(range(1, 41), repeat=2), []
    for count in np.diff([0, *counts]):
        for hidden in islice(shapes, count):
            model = ff.mlp((3, *hidden, 1))
            ff.train(model, ff.sgd(0.01), ff.init(model), x, x[:, 0], epochs=1)
        used.append(_megabytes("VmRSS"))
    return used


def scale():
    """Ten times the rows, the steps and the width, and a thousand models. It reads memory from Linux's /proc."""
    tabular, digits = replace(NAMED["tabular"], epochs=40), replace(NAMED["digits"], epochs=500)
    cases = {
        "tabular": [
            ("as it is", tabular),
            ("10× the rows", replace(tabular, rows=10 * tabular.rows)),
            ("10× the steps", replace(tabular, epochs=400)),
            ("100× the steps: a million", replace(tabular, epochs=4000)),
            ("10× the width", replace(tabular, sizes=(32, 640, 640, 1))),
        ],
        "digits": [
            ("as it is", digits),
            ("10× the rows", replace(digits, rows=10 * digits.rows)),
            ("10× the steps", replace(digits, epochs=5000)),
            ("10× the width", replace(digits, sizes=(64, 200, 100, 10))),
        ],
    }

    def rows():
        for name, changes in cases.items():
            first = None
            for change, workload in changes:
                seconds, memory = in_new_process(_time_and_memory, workload)
                work = workload.flops * workload.steps
                first = first or (seconds, work)
                yield name, change, f"{work / first[1]:.0f}×", f"{seconds / first[0]:.1f}×", f"{memory:.1f}"

    print_table(["Workload", "Change", "Arithmetic", "Time", "Peak memory beyond the data, MB"], rows())
    counts = [1, 100, 200, 500, 1000]
    print_table(
        ["Models trained", *map(str, counts)], [["Memory, MB", *map(figure, in_new_process(_many_models, counts))]]
    )


def options(*names):
    """The time of `train` with each option, over its time without."""

    def with_each(name):
        workload = replace(NAMED[name], epochs=NAMED[name].epochs // 2)
        x, y = workload.data()
        held_out = x[: len(x) // 5], y[: len(x) // 5]

        def of_model(**option):
            return replace(workload, options=option).trainer()

        runners = {
            "none": workload.trainer(),
            "dropout": of_model(dropout=0.1),
            "layer norm": of_model(layer_norm=True),
            "residual": of_model(residual=True),
            "l1 and l2": of_model(l1=1e-5, l2=1e-4),
            "a schedule": replace(workload, rate=ff.cosine_decay(workload.rate, workload.steps)).trainer(),
            "row weights": workload.trainer(weights=np.linspace(1, 2, len(x))),
            "validation on a fifth as many rows": workload.trainer(validation=held_out),
            "the same, with patience and tol": workload.trainer(validation=held_out, patience=10**9, tol=0),
            "gelu": replace(workload, hidden="gelu").trainer(),
            "adamw": replace(workload, optimizer="adamw", rate=1e-3).trainer(),
        }
        times = best_times(runners)
        return {option: f"{seconds / times['none']:.2f}" for option, seconds in times.items() if option != "none"}

    columns = {name: with_each(name) for name in names or ("tiny", "tabular", "digits", "mnist")}
    first = next(iter(columns.values()))
    print_table(["Option", *columns], ([option, *(column[option] for column in columns.values())] for option in first))


def _trained(name, alone):
    run = NAMED[name].trainer()
    if not alone:
        return run()
    with one_thread():
        return run()


def crowding():
    """Two trainings at once, left to choose their threads, beside the same held to one thread each."""

    def row(name, title, pool):
        def both(alone):
            return list(pool.map(_trained, [name] * 2, [alone] * 2))

        with pool:
            free, held = best_times({alone: partial(both, alone) for alone in (False, True)}).values()
        return name, title, f"{free:.2f}", f"{held:.2f}"

    pools = {
        "threads": ThreadPoolExecutor,
        "forked processes": partial(ProcessPoolExecutor, mp_context=multiprocessing.get_context("fork")),
    }
    rows = (row(name, title, pool(2)) for name in ("digits", "mnist") for title, pool in pools.items())
    print_table(["Workload", "Two at once, in", "Default, s", "One thread each, s"], rows)
