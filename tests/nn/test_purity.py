"""Nothing changes its arguments or their flags, or depends on anything else."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fnn_functional as ff
from fnn_functional.nn.activations import ACTIVATIONS
from fnn_functional.nn.losses import LOSSES

models = st.builds(
    ff.mlp,
    st.sampled_from([(3, 2), (3, 3, 2), (3, 4, 4, 2)]),
    st.sampled_from(list(ACTIVATIONS)),
    loss=st.sampled_from(list(LOSSES)),
    l1=st.sampled_from([0, 0.1]),
    l2=st.sampled_from([0, 0.1]),
    dropout=st.sampled_from([0, 0.5]),
    layer_norm=st.booleans(),
    residual=st.booleans(),
)
OPTIMIZERS = [
    *(make(0.01) for make in (ff.sgd, ff.adam, ff.adamw, ff.rmsprop, ff.adagrad, ff.lion)),
    ff.chain(ff.clip_by_value(1), ff.clip_by_global_norm(1), ff.accumulate(ff.sgd(0.01, 0.9, True), 2)),
    ff.chain(),
]


def snapshot(tree):
    return [(np.asarray(leaf).tobytes(), np.shape(leaf), str(np.asarray(leaf).flags)) for leaf in ff.tree_leaves(tree)]


def writable_arguments(model, optimizer, dtype="float64"):
    params = ff.tree_map(np.array, ff.init(model, dtype=dtype))
    y = np.eye(2, dtype=dtype)[[0, 1, 1, 0], : 1 if model.loss.name == "gaussian_nll" else 2].copy()
    batch = ff.normal(0, np.zeros((4, 3), dtype)), y, np.ones(4, dtype)
    return ff.State(params, optimizer.init(params), 0, 0), batch


def call_everything(model, optimizer, state, batch):
    params, x = state.params, batch[0]
    out, pullback = ff.vjp(model, params, x, key=1)
    return {
        "outputs": (ff.forward(model, params, x), ff.cost(model, params, *batch), pullback(out)),
        "gradients": (ff.grad(model, params, *batch, key=1), ff.value_and_grad(model, params, *batch, key=1)),
        "params": (ff.step(model, optimizer, state, batch).params, ff.apply_gradients(optimizer, state, params).params),
    }


def assert_pure(function, *arguments):
    before, global_randomness = snapshot(arguments), pickle.dumps(np.random.get_state())  # noqa: NPY002
    results = function(*arguments)
    kept = snapshot(results)
    assert snapshot(function(*arguments)) == kept
    assert snapshot(arguments) == before and pickle.dumps(np.random.get_state()) == global_randomness  # noqa: NPY002
    for leaf in ff.tree_leaves(arguments):
        if isinstance(leaf, np.ndarray):
            leaf[...] = 0.5
    function(*arguments)
    assert snapshot(results) == kept, "a result shares memory with an argument or with a later call"
    assert not any(leaf.flags.writeable for leaf in ff.tree_leaves(results["params"]))


@given(models, st.sampled_from(OPTIMIZERS), st.sampled_from(["float32", "float64"]))
def test_the_toolkit_is_pure(model, optimizer, dtype):
    def call(state, batch):
        return call_everything(model, optimizer, state, batch)

    assert_pure(call, *writable_arguments(model, optimizer, dtype))


def test_it_is_pure_on_both_engines(on):
    model, optimizer = ff.mlp((3, 3, 2), dropout=0.5), ff.adam(0.01)
    call = on(lambda state, batch: call_everything(model, optimizer, state, batch))
    assert_pure(call, *writable_arguments(model, optimizer))


def test_start_copies_and_locks_the_parameters():
    assert_pure(lambda params: {"params": ff.start(ff.adam(0.1), params).params}, {"w": np.zeros((2, 2))})


@given(models)
def test_init_gives_separate_read_only_arrays(model):
    leaves = ff.tree_leaves(ff.init(model))
    assert all(leaf.flags.owndata and not leaf.flags.writeable for leaf in leaves)
    assert len(set(map(id, leaves))) == len(leaves)


@pytest.mark.parametrize("output", ["linear", "sigmoid"])
def test_a_pullback_ignores_later_changes_to_the_input_and_the_output(output):
    model, x = ff.mlp((3, 2), output=output), np.ones((4, 3))
    out, pullback = ff.vjp(model, ff.init(model), x)
    before = snapshot(pullback(np.ones((4, 2))))
    x[...] = out[...] = 9
    assert snapshot(pullback(np.ones((4, 2)))) == before


def test_the_source_has_no_deepcopy_and_no_global_state():
    forbidden = re.compile(r"deepcopy\(|import .*deepcopy|^\s*global \w+$|random\.seed\(|np\.seterr\(", re.MULTILINE)
    sources = list(Path(ff.__file__).parent.rglob("*.py"))
    assert len(sources) > 20
    assert [path.name for path in sources if forbidden.search(path.read_text(encoding="utf-8"))] == []
