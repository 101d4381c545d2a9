"""Each optimizer's path down one slope, beside its formula, optax and PyTorch."""

import json
import subprocess
import sys
from functools import cache
from importlib.util import find_spec

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fnn_functional as ff

START = ff.normal(0, (np.zeros((3, 2)), np.zeros(2)))
NOISE = np.linspace(-2, 2, 30) ** 3 * (-1) ** np.arange(30)  # one number a step


def gradient(params, noise):
    return tuple(p * p * p - 0.5 + noise for p in params)


def path(optimizer, wrap=lambda f: f):
    def step(state, batch):
        state = ff.apply_gradients(optimizer, state, gradient(state.params, batch[0][0]))
        return state, ff.ravel(state.params)[0]

    return ff.scan(wrap(step), ff.start(optimizer, START), ff.batches(NOISE, size=1, shuffle=False))[1]


def mean(decay, values):
    """The moving average of a history, as a closed sum."""
    return sum((1 - decay) * decay**age * value for age, value in enumerate(reversed(values)))


def adam(g, b1=0.9, b2=0.999, eps=1e-8):
    return mean(b1, g) / (1 - b1 ** len(g)) / (np.sqrt(mean(b2, g**2) / (1 - b2 ** len(g))) + eps)


IS_WEIGHT = np.arange(8) < 6

# Each update as a function of all the gradients so far, and of the parameters.
FORMULAS = {
    "sgd": (ff.sgd(0.02), lambda g, p: -0.02 * g[-1]),
    "momentum": (ff.sgd(0.02, 0.8), lambda g, p: -0.02 * mean(0.8, g) / 0.2),
    "nesterov": (ff.sgd(0.02, 0.8, True), lambda g, p: -0.02 * (g[-1] + 0.8 * mean(0.8, g) / 0.2)),
    "adam": (ff.adam(0.1), lambda g, p: -0.1 * adam(g)),
    "adam, tuned": (ff.adam(0.1, 0.5, 0.9, 0.1), lambda g, p: -0.1 * adam(g, 0.5, 0.9, 0.1)),
    "adamw": (ff.adamw(0.1), lambda g, p: -0.1 * (adam(g) + 1e-4 * p * IS_WEIGHT)),
    "rmsprop": (ff.rmsprop(0.1), lambda g, p: -0.1 * g[-1] / np.sqrt(mean(0.9, g**2) + 1e-8)),
    "adagrad": (ff.adagrad(0.1), lambda g, p: -0.1 * g[-1] / np.sqrt(0.1 + (g**2).sum(0) + 1e-7)),
    "lion": (
        ff.lion(0.1),
        lambda g, p: -0.1 * (np.sign(0.9 * mean(0.99, g[:-1]) + 0.1 * g[-1]) + 1e-3 * p * IS_WEIGHT),
    ),
    "clip by value": (ff.chain(ff.clip_by_value(1), ff.sgd(0.1)), lambda g, p: -0.1 * g[-1].clip(-1, 1)),
    "clip by norm": (
        ff.chain(ff.clip_by_global_norm(4), ff.sgd(0.1)),
        lambda g, p: -0.1 * g[-1] * min(1, 4 / np.linalg.norm(g[-1])),
    ),
    "weight decay": (ff.chain(ff.weight_decay(0.5), ff.sgd(0.02)), lambda g, p: -0.02 * (g[-1] + 0.5 * p * IS_WEIGHT)),
    "masked": (
        ff.masked(ff.adam(0.1), (True, False), ff.sgd(0.02)),
        lambda g, p: np.where(IS_WEIGHT, -0.1 * adam(g), -0.02 * g[-1]),
    ),
    "accumulate": (
        ff.accumulate(ff.adam(ff.step_decay(0.1, 4, 0.5)), 3),
        lambda g, p: 0 if len(g) % 3 else -0.1 * 0.5 ** ((len(g) - 1) // 12) * adam(g.reshape(-1, 3, 8).mean(1)),
    ),
    "exponential": (ff.sgd(ff.exponential_decay(0.02, 7)), lambda g, p: -0.02 * 0.1 ** ((len(g) - 1) / 7) * g[-1]),
    "warmup and cosine": (
        ff.sgd(ff.warmup(ff.cosine_decay(0.03, 20, 0.01), 5)),
        lambda g, p: (
            -g[-1] * (0.006 * (len(g) - 1) if len(g) < 6 else 0.02 + 0.01 * np.cos(np.pi * min(len(g) - 6, 20) / 20))
        ),
    ),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_the_path_follows_the_formula(on, name):
    optimizer, formula = FORMULAS[name]
    points, grads = [ff.ravel(START)[0]], []
    for noise in NOISE:
        grads.append(np.array(gradient(points[-1], noise)))
        points.append(points[-1] + formula(np.array(grads), points[-1]))
    assert_allclose(path(optimizer, on), points[1:], atol=1e-12)


OURS = {name: optimizer for name, (optimizer, _) in FORMULAS.items()} | {
    "rmsprop with momentum": ff.rmsprop(ff.exponential_decay(0.05, 7), 0.8, 0.01, momentum=0.5),
    "adagrad, tuned": ff.adagrad(0.1, 0, 0.01),
    "lion, tuned": ff.lion(0.1, 0.5, 0.7, 0.3),
}


def optax_paths():
    import jax
    import optax

    jax.config.update("jax_enable_x64", True)
    weights_only = (True, False)
    peers = {
        "sgd": optax.sgd(0.02),
        "momentum": optax.sgd(0.02, 0.8),
        "nesterov": optax.sgd(0.02, 0.8, True),
        "adam": optax.adam(0.1),
        "adam, tuned": optax.adam(0.1, 0.5, 0.9, 0.1),
        "adamw": optax.adamw(0.1, mask=weights_only),
        "rmsprop": optax.rmsprop(0.1),
        "rmsprop with momentum": optax.rmsprop(optax.exponential_decay(0.05, 7, 0.1), 0.8, 0.01, momentum=0.5),
        "adagrad": optax.adagrad(0.1),
        "adagrad, tuned": optax.adagrad(0.1, 0, 0.01),
        "lion": optax.lion(0.1, mask=weights_only),
        "lion, tuned": optax.lion(0.1, 0.5, 0.7, weight_decay=0.3, mask=weights_only),
        "clip by value": optax.chain(optax.clip(1), optax.sgd(0.1)),
        "clip by norm": optax.chain(optax.clip_by_global_norm(4), optax.sgd(0.1)),
        "weight decay": optax.chain(optax.add_decayed_weights(0.5, weights_only), optax.sgd(0.02)),
        "masked": optax.multi_transform({"w": optax.adam(0.1), "b": optax.sgd(0.02)}, ("w", "b")),
        "accumulate": optax.MultiSteps(optax.adam(optax.exponential_decay(0.1, 4, 0.5, staircase=True)), 3),
        "exponential": optax.sgd(optax.exponential_decay(0.02, 7, 0.1)),
        "warmup and cosine": optax.sgd(optax.warmup_cosine_decay_schedule(0, 0.03, 5, 25, 0.01)),
    }

    def follow(peer):
        def step(carry, noise):
            updates, state = peer.update(gradient(carry[0], noise), carry[1], carry[0])
            params = optax.apply_updates(carry[0], updates)
            return (params, state), jax.numpy.append(*params)

        return jax.lax.scan(step, (START, peer.init(START)), NOISE)[1].tolist()

    return {name: follow(peer) for name, peer in peers.items()}


@cache
def optax_paths_from_a_child():
    """JAX's 64-bit switch is global and its threads make `fork` warn, so it stays out of this process."""
    return json.loads(subprocess.run([sys.executable, __file__], stdout=subprocess.PIPE, check=True).stdout)


@pytest.mark.skipif(not find_spec("optax"), reason="needs optax")
@pytest.mark.parametrize("name", OURS)
def test_the_path_follows_optax(name):
    scheduled = name in ("rmsprop with momentum", "accumulate", "exponential", "warmup and cosine")
    tolerance = 1e-6 if scheduled else 1e-12  # optax works out its schedules in float32
    assert_allclose(path(OURS[name]), optax_paths_from_a_child()[name], rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    "name, peer, options",
    [
        ("momentum", "SGD", {"lr": 0.02, "momentum": 0.8}),
        ("nesterov", "SGD", {"lr": 0.02, "momentum": 0.8, "nesterov": True}),
        ("weight decay", "SGD", {"lr": 0.02, "weight_decay": 0.5}),
        ("adam, tuned", "Adam", {"lr": 0.1, "betas": (0.5, 0.9), "eps": 0.1}),
        ("adamw", "AdamW", {"lr": 0.1, "weight_decay": 1e-4}),
    ],
)
def test_the_path_follows_pytorch(name, peer, options):
    torch = pytest.importorskip("torch")
    weight, bias = params = [torch.tensor(leaf) for leaf in START]
    optimizer = getattr(torch.optim, peer)([{"params": [weight]}, {"params": [bias], "weight_decay": 0}], **options)
    points = []
    for noise in NOISE:
        weight.grad, bias.grad = gradient(params, noise)
        optimizer.step()
        points.append(np.append(weight.numpy(), bias.numpy()))
    assert_allclose(path(OURS[name]), points, rtol=0, atol=1e-12)


if __name__ == "__main__":
    print(json.dumps(optax_paths()))
