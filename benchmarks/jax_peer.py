"""JAX and optax at their best: the whole run is one jitted scan that also returns each step's cost.

Its data is on the device and its shuffles are made before the clock starts. Ours are not.
"""

import multiprocessing
import os
import time
from contextlib import suppress
from functools import partial

import numpy as np

from benchmarks.workloads import AVERAGING, CLIP, NOISE

SMALL_LOOPS = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1000000000"


def random_bits(step, stream, shape):
    """A hash of a counter, which is several times faster than jax.random."""
    import jax.numpy as jnp

    bits = jnp.arange(np.prod(shape), dtype="uint32").reshape(shape) + (step * 8 + stream) * np.uint32(0x9E3779B9)
    bits = (bits ^ (bits >> 16)) * np.uint32(0x7FEB352D)
    return (bits ^ (bits >> 15)) * np.uint32(0x846CA68B)


def cost_function(workload):
    """cost(params, x, y, step), written as a JAX user would."""
    import jax
    import jax.numpy as jnp
    import optax

    options = workload.options
    losses = {"mse": optax.squared_error, "bce": optax.sigmoid_binary_cross_entropy, "ce": optax.softmax_cross_entropy}
    loss = losses[workload.loss]
    activate = {"linear": lambda z: z, "sin": jnp.sin}.get(workload.hidden) or getattr(jax.nn, workload.hidden)

    def kept(step, layer, shape):
        return random_bits(step, layer, shape) >= np.uint32(options["dropout"] * 2**32)

    def cost(params, x, y, step):
        for layer, (weight, bias, *norm) in enumerate(params[:-1]):
            z = x @ weight + bias
            a = activate(jax.nn.standardize(z, epsilon=1e-5) * norm[0] + norm[1] if norm else z)
            a = a * kept(step, layer, a.shape) / (1 - options["dropout"]) if "dropout" in options else a
            x = x + a if "residual" in options and x.shape == a.shape else a
        z = x @ params[-1][0] + params[-1][1]
        total = loss(z, y).sum() / len(x)
        if "l1" in options:
            total += options["l1"] * sum(jnp.abs(layer[0]).sum() for layer in params)
        if "l2" in options:
            total += options["l2"] / 2 * sum(jnp.square(layer[0]).sum() for layer in params)
        return total

    return cost


def compiled_run(workload, unroll, own_step=False):
    """Returns a function that trains and gives the last epoch's cost, and the seconds that compiling took.

    `own_step` adds input noise, clipping and a moving average of the weights.
    """
    import jax
    import optax

    jax.config.update("jax_enable_x64", workload.dtype == "float64")
    cost, optimizer = cost_function(workload), getattr(optax, workload.optimizer)(workload.rate)
    optimizer = optax.chain(optax.clip_by_global_norm(CLIP), optimizer) if own_step else optimizer
    rows, size, epochs = workload.rows, workload.batch, workload.epochs

    def step(x, y, carry, chosen):
        params, state, count, average = carry
        x, y = (x, y) if chosen is None else (x[chosen], y[chosen])
        if own_step:
            uniform = ((random_bits(count, 7, x.shape) >> 9).astype(x.dtype) + 0.5) * 2.0**-22 - 1
            x = x + NOISE * 2**0.5 * jax.lax.erf_inv(uniform)
        value, grads = jax.value_and_grad(cost)(params, x, y, count)
        updates, state = optimizer.update(grads, state, params)
        params = optax.apply_updates(params, updates)
        average = optax.incremental_update(params, average, AVERAGING) if own_step else None
        return (params, state, count + 1, average), value * len(x) / rows

    def run(params, x, y, order):
        carry, one = (params, optimizer.init(params), np.uint32(0), params if own_step else None), partial(step, x, y)
        if size is None or rows % size == 0:
            carry, costs = jax.lax.scan(one, carry, size and order.reshape(-1, size), workload.steps, unroll=unroll)
            return carry, costs.reshape(epochs, -1)[-1].sum()

        def epoch(carry, order):
            full = rows - rows % size
            carry, costs = jax.lax.scan(one, carry, order[:full].reshape(-1, size), unroll=unroll)
            carry, last = one(carry, order[full:])
            return carry, costs.sum() + last

        carry, costs = jax.lax.scan(epoch, carry, order)
        return carry, costs[-1]

    arguments = jax.device_put((workload.params(), *workload.data(), workload.orders()))
    began = time.perf_counter()
    compiled = jax.jit(run).lower(*arguments).compile()
    return (lambda: float(jax.block_until_ready(compiled(*arguments))[1])), time.perf_counter() - began


def _serve(connection, flags):
    os.environ["XLA_FLAGS"] = flags
    runs = {}
    with suppress(EOFError):
        while True:
            unroll, job = connection.recv()
            if job:
                runs[unroll], answer = compiled_run(job[0], unroll, *job[1:])
            else:
                answer = runs[unroll]()
            connection.send(answer)


class JaxPeer:
    """One process for each setting of XLA's flag, which is read once at start-up."""

    def __init__(self):
        context, self.connections = multiprocessing.get_context("spawn"), {}
        for name, flags in (("plain", ""), ("flag", SMALL_LOOPS)):
            self.connections[name], theirs = context.Pipe()
            context.Process(target=_serve, args=(theirs, flags), daemon=True).start()

    def _ask(self, name, unroll, job=None):
        self.connections[name].send((unroll, job))
        return self.connections[name].recv()

    def best(self, workload, own_step=False):
        """Try all four variants. Returns the fastest one's runner and name, and the shortest compile time."""
        variants = [(name, unroll) for name in self.connections for unroll in (1, 4)]
        compile_seconds = min(self._ask(*variant, (workload, own_step)) for variant in variants)

        def seconds(variant):
            began = time.perf_counter()
            self._ask(*variant)
            return time.perf_counter() - began

        first = {variant: seconds(variant) for variant in variants}
        close = [variant for variant in variants if first[variant] < 1.5 * min(first.values())]
        name, unroll = min(close, key=lambda variant: min(first[variant], seconds(variant)))
        return partial(self._ask, name, unroll), f"{name}, unroll {unroll}", compile_seconds
