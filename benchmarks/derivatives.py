"""`ntk`, `per_example_grads` and `hvp` against jitted JAX. Run: python -m benchmarks.derivatives"""

import time
from functools import partial

import numpy as np

import fnn_functional as ff
from benchmarks.timing import best_times, print_table

WORKLOADS = {  # model, rows
    "tiny": (ff.mlp((4, 32, 16, 4), "tanh"), 32),
    "tabular": (ff.mlp((32, 64, 64, 1), "relu"), 64),
    "digits": (ff.mlp((64, 20, 10, 10), "sigmoid", loss="ce"), 1437),
    "mnist": (ff.mlp((784, 256, 128, 10), "relu", loss="ce"), 128),
}
KERNEL = (ff.mlp((64, 128, 128, 1), "tanh"), 1000)
ROUND_SECONDS = 0.1


def peers(jax, model):
    """The same three functions in JAX, each with the arguments that ours takes after the model."""
    jnp = jax.numpy

    def logits(params, x):
        for (weight, bias), activation in zip(params, model.hidden, strict=False):
            x = getattr(jax.nn, activation.name)(x @ weight + bias)
        return x @ params[-1][0] + params[-1][1]

    def cost(params, x, y):
        z = logits(params, x)
        return (-y * jax.nn.log_softmax(z) if model.loss.name == "ce" else (z - y) ** 2).sum(-1).mean()

    def ntk(params, x):
        leaves = jax.tree.leaves(jax.vmap(jax.jacrev(logits), (None, 0))(params, x))
        return sum(jnp.inner(flat, flat) for flat in (leaf.reshape(len(x), -1) for leaf in leaves))

    def hvp(params, x, y, vector):
        return jax.jvp(lambda p: jax.grad(cost)(p, x, y), (params,), (vector,))[1]

    return {"ntk": ntk, "per_example_grads": jax.vmap(jax.grad(cost), (None, 0, 0)), "hvp": hvp}


def compare(jax, function, name, model, rows, dtype):
    rng, outputs = np.random.default_rng(0), model.sizes[-1]
    x, y = rng.normal(size=(rows, model.sizes[0])).astype(dtype), rng.dirichlet(np.ones(outputs), rows).astype(dtype)
    params, vector = ff.init(model, 0, dtype), ff.init(model, 1, dtype)
    arguments = (params, x, y, vector)[: {"ntk": 2, "per_example_grads": 3, "hvp": 4}[function]]
    ours, peer, on_device = getattr(ff, function), jax.jit(peers(jax, model)[function]), jax.device_put(arguments)
    runners = {
        "JAX": lambda: jax.block_until_ready(peer(*on_device)),
        "plain": partial(ours, model, *arguments),
        "jit": partial(ff.jit(ours), model, *arguments),
    }
    if function == "hvp":
        runners["numpy"] = partial(ours, model, *arguments, engine="numpy")
    wanted = ff.tree_map(np.asarray, runners["JAX"]())
    for run in runners.values():
        for got, leaf in zip(ff.tree_leaves(run()), ff.tree_leaves(wanted), strict=True):
            assert abs(got - leaf).max() <= (1e-9 if dtype == "float64" else 1e-3) * abs(leaf).max()
    began = time.perf_counter()
    runners["JAX"]()
    best = best_times(runners, calls=max(1, int(ROUND_SECONDS / (time.perf_counter() - began))))
    cells = [f"{best[key] * 1e6:,.0f} ({best['JAX'] / best[key]:.1f}×)" for key in list(runners)[1:]]
    return [f"`{function}`", name, rows, dtype, f"{best['JAX'] * 1e6:,.0f}", *cells, ""][:8]


def main():
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # quicker for small calls
    cases = [("ntk", "64-128-128-1", *KERNEL, dtype) for dtype in ("float32", "float64")]
    for function in ("per_example_grads", "hvp"):
        cases += [
            (function, name, *work, "float64" if name == "digits" else "float32") for name, work in WORKLOADS.items()
        ]
    print("Microseconds a call, and the speed as a multiple of JAX's.\n")
    header = ["Function", "Network", "Rows", "dtype", "Jitted JAX", "Plain call", "Under `ff.jit`", '`engine="numpy"`']
    print_table(header, (compare(jax, *case) for case in cases))


if __name__ == "__main__":
    main()
