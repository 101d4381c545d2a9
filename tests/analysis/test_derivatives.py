import importlib.util
import tracemalloc
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fnn_functional as ff
from fnn_functional.analysis import jacobians, memory
from fnn_functional.nn.activations import ACTIVATIONS
from fnn_functional.nn.losses import LOSSES

hvp = partial(ff.hvp, engine="numpy")


def problem(model, rows=5, seed=0, dtype="float64"):
    """Parameters with no entry at a kink, rows, targets and a direction."""
    rng, outputs = np.random.default_rng(seed), model.sizes[-1]
    params, vector = (ff.tree_map(lambda a: rng.normal(0, 0.6, a.shape).astype(dtype), ff.init(model)) for _ in "pv")
    y = rng.dirichlet(np.ones(outputs // 2 if model.loss.targets == "means" else outputs), rows)
    return params, rng.normal(size=(rows, model.sizes[0])), y, vector


@st.composite
def models(draw):
    hidden = draw(st.lists(st.sampled_from(sorted(ACTIVATIONS)), max_size=3))
    sizes = [draw(st.integers(3, 4)) for _ in range(len(hidden) + 1)]
    loss = draw(st.sampled_from(sorted(LOSSES)))
    output = None if loss in ("ce", "bce") else draw(st.sampled_from(["linear", "tanh", "softmax"]))
    outputs = draw(st.sampled_from([2, 4] if loss in ("ce", "gaussian_nll") or output == "softmax" else [1, 3]))
    options = {name: draw(st.sampled_from([0, 0.3])) for name in ("l1", "l2", "dropout")}
    options |= {name: draw(st.booleans()) for name in ("layer_norm", "residual")}
    return ff.mlp((*sizes, outputs), hidden, output, loss, **options)


cases = given(model=models(), rows=st.integers(1, 4), seed=st.integers(0, 1000))


def flat(tree, leading=0):
    return np.concatenate([leaf.reshape(*leaf.shape[:leading], -1) for leaf in ff.tree_leaves(tree)], axis=-1)


def difference(f, point, direction):
    ahead, behind = (f(ff.tree_map(lambda a, d, h=h: a + h * d, point, direction)) for h in (1e-6, -1e-6))
    return (ahead - behind) / 2e-6


def assert_close(got, wanted, tolerance):
    assert_allclose(got, wanted, rtol=0, atol=tolerance * max(1, np.abs(wanted).max()), strict=True)


@cases
def test_hvp_is_the_difference_of_gradients(model, rows, seed):
    (params, x, y, vector), weights = problem(model, rows, seed), np.arange(rows) + 0.5
    wanted = difference(lambda p: flat(ff.grad(model, p, x, y, weights, key=seed)), params, vector)
    assert_close(flat(hvp(model, params, x, y, vector, weights, key=seed)), wanted, 1e-6)


@cases
def test_per_example_grads_are_each_rows_gradient(model, rows, seed):
    (params, x, y, vector), weights = problem(model, rows, seed), np.arange(rows) + 0.5
    plain, grads = replace(model, dropout=0), flat(ff.per_example_grads(model, params, x, y), 1)
    for row in range(rows):
        assert_close(grads[row], flat(ff.grad(plain, params, x[row], y[row])), 1e-12)
    assert_close(grads.mean(0) @ flat(vector), difference(lambda p: ff.cost(model, p, x, y), params, vector), 1e-6)
    weighted = flat(ff.per_example_grads(model, params, x, y, weights, key=seed), 1)
    assert_close(weighted.mean(axis=0), flat(ff.grad(model, params, x, y, weights, key=seed)), 1e-12)


@cases
def test_jacobians_are_the_differences_of_outputs(model, rows, seed):
    params, x, _, vector = problem(model, rows, seed)
    options = {"key": seed, "logits": seed % 2 == 1}
    forward = partial(ff.forward, model, **options)
    columns = [difference(partial(forward, params), x, unit) for unit in np.eye(x.shape[1])]
    assert_close(ff.jacobian(model, params, x, **options), np.stack(columns, axis=-1), 1e-6)
    for_params = ff.jacobian(model, params, x, "params", **options)
    assert [leaf.shape for leaf in ff.tree_leaves(for_params)] == [(*columns[0].shape, *s) for s in model.leaf_shapes]
    assert_close(flat(for_params, 2) @ flat(vector), difference(lambda p: forward(p, x), params, vector), 1e-6)


@cases
def test_ntk_contracts_the_jacobians(model, rows, seed):
    params, x, _, _ = problem(model, rows + 2, seed)
    j = flat(ff.jacobian(model, params, x, "params", logits=seed % 2 == 1), 2)
    wanted = np.einsum("aop,bop->ab", j, j)
    assert_close(ff.ntk(model, params, x, logits=seed % 2 == 1), wanted, 1e-12)
    assert_close(ff.ntk(model, params, x[:rows], x[1:], logits=seed % 2 == 1), wanted[:rows, 1:], 1e-12)


EVERYTHING = ff.mlp((3, 4, 4, 5), ("tanh", "gelu"), loss="ce", l1=0.01, l2=0.1, layer_norm=True, residual=True)


def all_of(model, params, x, y, vector):
    return (
        hvp(model, params, x, y, vector),
        ff.per_example_grads(model, params, x, y),
        ff.jacobian(model, params, x),
        ff.jacobian(model, params, x, "params"),
        ff.ntk(model, params, x),
    )


def test_agreement_with_torch():
    torch = pytest.importorskip("torch")
    functional = torch.nn.functional
    params, x, y, vector = problem(EVERYTHING)

    def logits(point, x):
        pieces = point.split([leaf.size for leaf in ff.tree_leaves(params)])
        w0, b0, g0, s0, w1, b1, g1, s1, w2, b2 = map(torch.reshape, pieces, EVERYTHING.leaf_shapes)
        h = functional.layer_norm(x @ w0 + b0, (4,), g0, s0).tanh()
        h = h + functional.gelu(functional.layer_norm(h @ w1 + b1, (4,), g1, s1), approximate="tanh")
        return h @ w2 + b2, sum(0.01 * w.abs().sum() + 0.05 * w.square().sum() for w in (w0, w1, w2))

    def costs(point):
        z, penalty = logits(point, torch.tensor(x))
        return functional.cross_entropy(z, torch.tensor(y), reduction="none") + penalty

    peer, point = torch.autograd.functional, torch.tensor(flat(params))
    for_params, for_x = peer.jacobian(lambda p, x: logits(p, x)[0].softmax(1), (point, torch.tensor(x)))
    wanted = (
        peer.vhp(lambda p: costs(p).mean(), point, torch.tensor(flat(vector)))[1],
        peer.jacobian(costs, point),
        for_x.sum(2),
        for_params,
        torch.einsum("aop,bop->ab", for_params, for_params),
    )
    for got, theirs in zip(all_of(EVERYTHING, params, x, y, vector), wanted, strict=True):
        assert_close(flat(got, theirs.ndim - 1), theirs.numpy(), 1e-11)


@pytest.mark.parametrize("entries", [1, 200])
def test_groups_of_outputs_change_nothing(monkeypatch, entries):
    arguments = problem(EVERYTHING)
    whole = flat(all_of(EVERYTHING, *arguments))
    monkeypatch.setattr(jacobians, "_GROUP_ENTRIES", entries)
    assert len(jacobians._output_groups(EVERYTHING, 5)) > 1
    assert_close(flat(all_of(EVERYTHING, *arguments)), whole, 1e-14)


@pytest.mark.parametrize("options", [{}, {"key": 3, "logits": True}])
def test_a_jacobian_with_many_outputs_goes_forward(monkeypatch, options):
    model = ff.mlp((2, 4, 4, 20), "silu", loss="ce", dropout=0.3, layer_norm=True, residual=True)
    params, x, _, _ = problem(model, dtype="float32")
    with monkeypatch.context() as patch:
        patch.delattr(jacobians, "backward_pass")
        forwards = [ff.jacobian(model, params, rows, **options) for rows in (x, x[0])]
    monkeypatch.setattr(jacobians, "_MANY_OUTPUTS", 100)
    for got, rows in zip(forwards, (x, x[0]), strict=True):
        assert_close(got, ff.jacobian(model, params, rows, **options), 1e-5)


@pytest.mark.parametrize("model", [EVERYTHING, ff.mlp((3, 1)), ff.mlp((3, 3, 2), "linear", layer_norm=True)], ids=repr)
def test_results_keep_the_dtype_and_are_the_callers_own(model):
    params, x, y, vector = problem(model, dtype="float32")
    arguments = ff.tree_leaves((params, x, y, vector))
    before = flat(arguments)
    results = ff.tree_leaves(all_of(model, params, x, y, ff.tree_map(np.float64, vector)))
    for at, result in enumerate(results):
        assert type(result) is np.ndarray and result.dtype == np.float32 and result.flags.writeable
        assert not any(np.shares_memory(result, other) for other in arguments + results[:at])
    assert_array_equal(flat(arguments), before)
    assert_allclose(flat(results), flat(all_of(model, *problem(model))), rtol=1e-3, atol=1e-4)


def test_data_as_users_hold_it():
    params, x, _, vector = problem(EVERYTHING)
    x, classes = np.abs(3 * x).round(), np.array([0, 4, 1, 1, 2])
    wanted = flat(all_of(EVERYTHING, params, x, np.eye(5)[classes], vector))
    listed = ff.tree_map(np.ndarray.tolist, (params, vector))
    for held in (x.tolist(), x.astype("u1"), np.asfortranarray(x), np.repeat(x, 2, axis=1)[:, ::2]):
        assert_array_equal(flat(all_of(EVERYTHING, listed[0], held, classes.tolist(), listed[1])), wanted)


def test_one_row_has_no_axis_of_rows():
    params, x, _, _ = problem(EVERYTHING)
    jacobian, ntk = partial(ff.jacobian, EVERYTHING, params), partial(ff.ntk, EVERYTHING, params)
    assert_close(jacobian(x[1]), jacobian(x)[1], 1e-14)
    assert_close(flat(jacobian(x[1], "params"), 1), flat(jacobian(x, "params"), 2)[1], 1e-14)
    assert_close(ntk(x, x[1]), ntk(x)[:, 1], 1e-14)
    assert_close(ntk(x[1]), ntk(x)[1, 1], 1e-14)


def test_jvp_for_the_parameters_alone():
    params, x, y, vector = problem(model := ff.mlp((3, 4, 2), "tanh", loss="mae"))
    for f in (lambda p: ff.cost(model, p, x, y), lambda p: ff.ntk(model, p, x)):
        assert_close(ff.jvp(f, params, vector)[1], difference(f, params, vector), 1e-6)


def test_they_can_be_differentiated_in_turn():
    params, x, y, vector = problem(EVERYTHING)

    def f(point):
        return flat(all_of(EVERYTHING, *point, y, vector))

    direction = (vector, np.ones_like(x))
    assert_close(ff.jvp(f, (params, x), direction)[1], difference(f, (params, x), direction), 1e-6)


@pytest.mark.skipif(not importlib.util.find_spec("llvmlite"), reason="needs the extra 'fast'")
def test_they_compile():
    arguments = problem(EVERYTHING)
    assert_close(flat(ff.jit(all_of)(EVERYTHING, *arguments)), flat(all_of(EVERYTHING, *arguments)), 1e-12)


def test_hvp_on_each_engine(engine):
    model = ff.mlp((3, 4, 2), "tanh", dropout=0.3)
    for seed in (0, 1):  # the second call must reuse nothing but the code
        (params, x, y, vector), weights = problem(model, seed=seed), np.arange(5.0) + seed
        got = ff.hvp(model, params, x, y, vector, weights, key=seed, engine=engine)
        assert_close(flat(got), flat(hvp(model, params, x, y, vector, weights, key=seed)), 1e-12)
        assert all(leaf.flags.writeable for leaf in ff.tree_leaves(got))


def test_hvp_never_freezes_a_users_piece():
    @dataclass
    class Wave:  # it can change, and has no hash
        frequency: float

        def __call__(self, z):
            return np.sin(self.frequency * z)

    model = ff.mlp((3, 4, 2), ff.Activation(wave := Wave(2.0)))
    arguments = problem(model)
    ff.hvp(model, *arguments)
    wave.frequency = 1.0
    assert_close(flat(ff.hvp(model, *arguments)), flat(hvp(ff.mlp((3, 4, 2), "sin"), *arguments)), 1e-12)


def test_bad_input():
    params, x, y, vector = problem(model := EVERYTHING)
    for call, error, message in [
        (lambda: hvp(model, params, x, y, vector[:2]), ValueError, "^vector"),
        (lambda: hvp(model, params, x, y, flat(vector)), ValueError, "^vector"),
        (lambda: hvp(model, params, x, y, ff.tree_map(np.transpose, vector)), ValueError, r"^vector.*\(3, 4\)"),
        (lambda: hvp(model, params, x, y[:2], vector), ValueError, "^y"),
        (lambda: ff.hvp(model, params, x, y, vector, engine="fast"), ValueError, "^engine.*numpy"),
        (lambda: ff.per_example_grads(model, params, x, 2 * y), ValueError, "^y"),
        (lambda: ff.per_example_grads(model, params, x, y, -np.ones(5)), ValueError, "^weights"),
        (lambda: ff.jacobian(model, params, x, wrt="x"), ValueError, "^wrt.*inputs, params"),
        (lambda: ff.jacobian(model, params[1:], x), ValueError, "^params"),
        (lambda: ff.ntk(model, params, x[:0]), ValueError, "^x1"),
        (lambda: ff.ntk(model, params, x, x.T), ValueError, "^x2"),
        (lambda: ff.ntk(params, model, x), TypeError, "^model"),
    ]:
        with pytest.raises(error, match=message):
            call()


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_result_too_large_is_refused_before_any_work(monkeypatch):
    monkeypatch.setattr(memory, "total_memory", lambda: 1e8)
    model = ff.mlp((9, 10))
    params, x, y = ff.init(model), np.broadcast_to(0, (200_000, 9)), np.broadcast_to(0, (200_000, 10))
    for call, size in [
        (lambda: ff.per_example_grads(model, params, x, y), "160.0 MB"),
        (lambda: ff.jacobian(model, params, x), "144.0 MB"),
        (lambda: ff.jacobian(model, params, x, "params"), "1.6 GB"),
        (lambda: ff.ntk(model, params, x), "320.0 GB"),
    ]:
        assert peak_bytes(lambda call=call, size=size: pytest.raises(MemoryError, call).match(size)) < 1e6


def test_the_limit_is_this_machines():
    model = ff.mlp((1, 1))
    with pytest.raises(MemoryError, match="800.0 TB"):
        ff.ntk(model, ff.init(model), np.broadcast_to(0.0, (10**7, 1)))


def test_memory_stays_near_the_results_size():
    model = ff.mlp((100, 100, 100, 3), "tanh")
    params, x, y, _ = problem(model, rows=100)
    per_row = 8 * flat(params).size
    assert peak_bytes(lambda: ff.ntk(model, params, x)) < 0.15 * len(x) * 3 * per_row
    assert peak_bytes(lambda: ff.per_example_grads(model, params, x, y)) < 1.1 * len(x) * per_row
    for model in (ff.mlp((2, 3, 3, 2)), ff.mlp((2, 3, 3, 2), layer_norm=True)):
        params, x, _, _ = problem(model, rows=700)
        assert peak_bytes(partial(ff.ntk, model, params, x)) < 3.3 * 8 * 700**2


@pytest.mark.parametrize("hashable", [True, False])
def test_hvp_sees_a_users_pieces_as_they_are_now(engine, hashable, scaled):
    model = ff.mlp((3, 4, 2), ff.Activation((lambda z: scaled(z)) if hashable else scaled))
    arguments = problem(model)
    for scaled.factor in (1.0, 2.0):
        assert_allclose(ff.ravel(ff.hvp(model, *arguments, engine=engine))[0], ff.ravel(hvp(model, *arguments))[0])


def test_hvp_ignores_how_a_model_is_initialised(scaled):
    model = ff.mlp((3, 4, 2))
    arguments = problem(model)
    np.testing.assert_equal(ff.hvp(replace(model, init=scaled), *arguments), ff.hvp(model, *arguments))
