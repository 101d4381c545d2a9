"""The tables of docs/coming-from.md, against the real libraries."""

import math
from functools import partial

import numpy as np
import pytest

import fnn_functional as ff
from fnn_functional.interop.torch import to_torch

RNG = np.random.default_rng(0)
Z, Y = RNG.normal(size=(6, 4)) * 2, RNG.uniform(size=(6, 4))
CLASSES = np.arange(6) % 4
PARAMS = (RNG.normal(size=(3, 2)), RNG.normal(size=2))
GRADS = [ff.normal(key, PARAMS) for key in range(6)]
SAME, DIFFERENT = True, False


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax")
    with jax.enable_x64():
        yield jax


@pytest.fixture
def optax(jax):
    return pytest.importorskip("optax")


def agree(ours, theirs):
    return np.allclose(ours, np.asarray(theirs), rtol=1e-10, atol=1e-14)


def trained(optimizer, params=PARAMS):
    """Serves optax's optimizers too, since they have the same two functions."""
    state = optimizer.init(params)
    for grads in GRADS:
        updates, state = optimizer.update(grads, state, params)
        params = ff.tree_map(np.add, params, updates)
    return params


def mean_loss(loss, prediction, y):
    return ff.loss(loss).value(prediction, y).mean()


# Each pair comes with whether the weight, and then the bias, end up the same.
@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        (ff.sgd(0.1, 0.9), lambda o: o.sgd(0.1, 0.9), [SAME, SAME]),
        (ff.sgd(0.1, 0.9, True), lambda o: o.sgd(0.1, 0.9, True), [SAME, SAME]),
        (ff.adam(0.1), lambda o: o.adam(0.1), [SAME, SAME]),
        (ff.rmsprop(0.1, momentum=0.5), lambda o: o.rmsprop(0.1, momentum=0.5), [SAME, SAME]),
        (ff.adagrad(0.1), lambda o: o.adagrad(0.1), [SAME, SAME]),
        (ff.clip_by_global_norm(1), lambda o: o.clip_by_global_norm(1), [SAME, SAME]),
        (ff.clip_by_value(1), lambda o: o.clip(1), [SAME, SAME]),
        (ff.accumulate(ff.adam(0.1), 2), lambda o: o.MultiSteps(o.adam(0.1), 2, accumulator_dtype=float), [SAME, SAME]),
        (ff.adamw(0.1), lambda o: o.adamw(0.1), [SAME, DIFFERENT]),
        (ff.adamw(0.1), lambda o: o.adamw(0.1, mask=(True, False)), [SAME, SAME]),
        (ff.lion(0.1), lambda o: o.lion(0.1), [SAME, DIFFERENT]),
        (ff.masked(ff.sgd(0.1), (True, False)), lambda o: o.masked(o.sgd(0.1), (True, False)), [SAME, DIFFERENT]),
        (ff.masked(ff.sgd(0.1), (True, False), ff.chain()), lambda o: o.masked(o.sgd(0.1), (True, False)), [SAME] * 2),
    ],
)
def test_optax_optimizers(optax, ours, theirs, expected):
    assert list(map(agree, trained(ours), trained(theirs(optax)))) == expected


def test_optax_schedules(optax):
    for ours, theirs in [
        (ff.cosine_decay(0.5, 4, final=0.1), optax.cosine_decay_schedule(0.5, 4, alpha=0.2)),
        (ff.exponential_decay(0.5, 2, 0.1), optax.exponential_decay(0.5, 2, 0.1)),
        (ff.step_decay(0.5, 2, 0.1), optax.exponential_decay(0.5, 2, 0.1, staircase=True)),
        (ff.warmup(ff.cosine_decay(0.5, 4), 2), optax.warmup_cosine_decay_schedule(0, 0.5, 2, decay_steps=6)),
    ]:
        np.testing.assert_allclose([ours(step) for step in range(8)], [theirs(step) for step in range(8)], 1e-6, 1e-9)


def test_optax_losses(optax):
    assert agree(ff.loss("mse").value(Z, Y), 2 * optax.l2_loss(Z, Y).sum(axis=1))
    assert agree(ff.loss("huber").value(Z, Y), optax.huber_loss(Z, Y).sum(axis=1))
    assert agree(ff.loss("bce").value(Z, Y), optax.sigmoid_binary_cross_entropy(Z, Y).sum(axis=1))
    assert agree(ff.loss("ce").value(Z, np.eye(4)[CLASSES]), optax.softmax_cross_entropy(Z, np.eye(4)[CLASSES]))


def test_jax_activations(jax):
    for name in ("relu", "leaky_relu", "elu", "selu", "gelu", "silu", "softplus", "sigmoid", "tanh", "softmax"):
        assert agree(ff.activation(name).value(Z), getattr(jax.nn, name)(Z)), name
    assert [jax.grad(f)(0.0) for f in (jax.nn.relu, jax.nn.leaky_relu)] == [0, 1]
    assert [ff.activation(name).derivative(np.zeros(1))[0] for name in ("relu", "leaky_relu")] == [0, 0.01]


def test_jax_initial_weights_are_cut_off_and_ours_are_not(jax):
    ours = ff.init(ff.mlp((200, 200), init="he"))[0][0]
    theirs = jax.nn.initializers.he_normal()(jax.random.key(0), (200, 200))
    assert ours.std() == pytest.approx(float(theirs.std()), rel=0.02)
    assert np.abs(theirs).max() < 0.23 and np.abs(ours).max() > 0.3


def test_jax_transformations(jax):
    def step(total, batch):
        return total + batch[0].sum(), total

    ours = ff.scan(step, 0.0, ff.batches(Z, size=2, shuffle=False))
    assert all(map(agree, ours, jax.lax.scan(step, 0.0, (Z.reshape(3, 2, 4),))))
    assert all(map(agree, ff.jvp(np.tanh, Z, Y), jax.jvp(jax.numpy.tanh, (Z,), (Y,))))
    tree = {"w": Z, "b": [Y, None]}
    assert agree(ff.ravel(tree)[0], pytest.importorskip("jax.flatten_util").ravel_pytree(tree)[0])


@pytest.mark.parametrize(
    ("ours", "name", "options", "expected"),
    [
        (ff.sgd(0.1, 0.9), "SGD", {"momentum": 0.9}, [SAME, SAME]),
        (ff.sgd(0.1, 0.9, True), "SGD", {"momentum": 0.9, "nesterov": True}, [SAME, SAME]),
        (ff.adam(0.1), "Adam", {}, [SAME, SAME]),
        (ff.chain(ff.weight_decay(0.5), ff.adam(0.1)), "Adam", {"weight_decay": 0.5}, [SAME, DIFFERENT]),
        (ff.adamw(0.1, weight_decay=0.01), "AdamW", {}, [SAME, DIFFERENT]),
        (ff.rmsprop(0.1, 0.99, eps=0), "RMSprop", {"eps": 0}, [SAME, SAME]),
        (ff.rmsprop(0.1, 0.99, eps=0.1), "RMSprop", {"eps": 0.1}, [DIFFERENT, DIFFERENT]),
        (ff.adagrad(0.1, initial=0, eps=0), "Adagrad", {"eps": 0}, [SAME, SAME]),
        (ff.adagrad(0.1, initial=0, eps=0.1), "Adagrad", {"eps": 0.1}, [DIFFERENT, DIFFERENT]),
    ],
)
def test_torch_optimizers(torch, ours, name, options, expected):
    tensors = [torch.tensor(leaf) for leaf in PARAMS]
    optimizer = getattr(torch.optim, name)(tensors, lr=0.1, **options)
    for grads in GRADS:
        for tensor, grad in zip(tensors, grads, strict=True):
            tensor.grad = torch.tensor(grad)
        optimizer.step()
    assert list(map(agree, trained(ours), [tensor.numpy() for tensor in tensors])) == expected


def test_torch_losses(torch):
    nn, z, y, classes = torch.nn, *map(torch.tensor, (Z, Y, CLASSES))
    for name, loss in {"mse": nn.MSELoss, "mae": nn.L1Loss, "huber": nn.HuberLoss, "bce": nn.BCEWithLogitsLoss}.items():
        assert agree(mean_loss(name, Z, Y), 4 * loss()(z, y).item()), name
    assert agree(
        mean_loss(ff.ce(0.1), Z, np.eye(4)[CLASSES]), nn.CrossEntropyLoss(label_smoothing=0.1)(z, classes).item()
    )
    theirs = nn.GaussianNLLLoss()(z[:, :2], y[:, :2], z[:, 2:].exp()).item()
    assert agree(mean_loss("gaussian_nll", Z, Y[:, :2]), 2 * (theirs + math.log(2 * math.pi) / 2))


def test_torch_divides_by_the_weights_in_the_batch(torch):
    model, weights = ff.mlp((4, 4), loss="ce"), np.array([1.0, 2, 3, 4])
    params = ff.init(model)
    logits = to_torch(model, params, logits=True)(torch.tensor(Z))
    theirs = torch.nn.CrossEntropyLoss(torch.tensor(weights))(logits, torch.tensor(CLASSES)).item()
    assert agree(ff.cost(model, params, Z, CLASSES, weights[CLASSES]) / weights[CLASSES].mean(), theirs)


def test_torch_defaults(torch):
    linear = torch.nn.Linear(400, 300)
    assert linear.weight.shape == (300, 400) and linear.weight.dtype == torch.float32
    assert all(0.045 < parameter.abs().max() <= 0.0500001 for parameter in linear.parameters())
    x = np.linspace(-6, 6, 1201)
    assert 4e-4 < np.abs(torch.nn.GELU()(torch.tensor(x)).numpy() - ff.activation("gelu").value(x)).max() < 5e-4
    assert [rows.tolist() for rows in torch.utils.data.DataLoader(range(5), 2)] == [[0, 1], [2, 3], [4]]


def test_torch_cosine_rises_again(torch):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.5)
    schedule, rates = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 4), []
    for _ in range(7):
        rates += schedule.get_last_lr()
        optimizer.step()
        schedule.step()
    assert list(map(agree, map(ff.cosine_decay(0.5, 4), range(7)), rates)) == [SAME] * 5 + [DIFFERENT] * 2


def test_torch_weight_decay_is_our_l2(torch):
    model, optimizer = ff.mlp((4, 4), l2=0.5), ff.sgd(0.1)
    params = ff.init(model)
    state = ff.fold(partial(ff.step, model, optimizer), ff.start(optimizer, params), [(Z, Y)])
    (linear,) = to_torch(model, params)
    (4 * torch.nn.MSELoss()(linear(torch.tensor(Z)), torch.tensor(Y))).backward()
    torch.optim.SGD(linear.parameters(), lr=0.1, weight_decay=0.5).step()
    assert agree(state.params[0][0], linear.weight.detach().numpy().T)
