import json
import pickle
from functools import partial, reduce

import numpy as np
import pytest

import fnn_functional as ff
from fnn_functional.loops import epoch, stretches
from fnn_functional.loops.runners import NumPyRunner
from tests.loops.jobs import (
    LINE,
    MODEL,
    OPTIMIZER,
    PARAMS,
    ROOT,
    VALIDATION,
    WEIGHTS,
    X,
    Y,
    assert_close,
    bits,
    fit,
    line,
)

CASES = json.loads((ROOT / "tests/data/backprop.json").read_text())
ZEROS = np.zeros((2, 1))


def arrays(layers):
    return tuple(tuple(map(np.array, layer)) for layer in layers)


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['hidden']}-{case['output']}-{case['loss']}")
def test_reference_networks(case, engine):
    model = ff.mlp(case["sizes"], case["hidden"], case["output"], case["loss"])
    optimizer, params = ff.sgd(case["learn_rate"]), arrays(case["params"])
    run = ff.train(model, optimizer, params, case["x"], case["y"], epochs=case["steps"], engine=engine)
    assert_close(run.params, arrays(case["trained"]))
    assert run.history["cost"][0] == pytest.approx(case["cost"], rel=1e-12)
    assert (run.epochs, run.state.step, run.stopped, run.engine) == (case["steps"], case["steps"], "epochs", engine)


@pytest.mark.parametrize(("size", "shuffle"), [(8, True), (8, False), (None, True)])
def test_train_is_the_plain_fold(size, shuffle, engine):
    data = ff.batches(X, Y, WEIGHTS / WEIGHTS.mean(), size=size, epochs=6, seed=5, shuffle=shuffle)
    state = reduce(partial(ff.step, MODEL, OPTIMIZER), data, ff.start(OPTIMIZER, PARAMS, seed=5))
    run = fit(batch_size=size, shuffle=shuffle, seed=5, engine=engine)
    assert_close(run.state, state)
    assert type(run.state.step) is int
    if engine == "numpy":
        assert bits(run.state) == bits(state)


def test_train_is_pure(engine):
    given = ff.tree_map(np.array, {"start": PARAMS, "x": X, "y": Y, "weights": WEIGHTS, "validation": VALIDATION})
    before, random_state, errors = bits(given), bits(np.random.get_state()), np.geterr()  # noqa: NPY002
    run = fit(**given, engine=engine)
    assert bits(given) == before
    assert all(leaf.flags.writeable for leaf in ff.tree_leaves(given))
    assert (bits(np.random.get_state()), np.geterr()) == (random_state, errors)  # noqa: NPY002
    results = [leaf for leaf in ff.tree_leaves((run.params, run.state, run.history)) if isinstance(leaf, np.ndarray)]
    assert not any(leaf.flags.writeable for leaf in results)
    kept = bits(run)
    fit(run, epochs=9, engine=engine)
    assert bits(run) == kept == bits(fit(**given, engine=engine))


def test_the_seed_matters_and_defaults_to_0(engine):
    assert bits(fit(engine=engine)) == bits(fit(seed=0, engine=engine))
    assert bits(fit(engine=engine).params) != bits(fit(seed=1, engine=engine).params)


def test_no_epochs_give_a_copy_of_the_start(engine):
    params = ff.tree_map(np.array, PARAMS)
    run = fit(params, epochs=0, engine=engine)
    params[0][0][:] = 7
    assert (bits(run.params), run.epochs, run.best_epoch) == (bits(PARAMS), 0, None)
    assert bits(fit(run, engine=engine)) == bits(fit(engine=engine))


def test_float32_is_never_widened(engine):
    run = fit(ff.init(MODEL, dtype="float32"), optimizer=ff.adam(np.float64(0.01)), engine=engine)
    assert {leaf.dtype for leaf in ff.tree_leaves((run.params, run.state)) if np.ndim(leaf)} == {np.dtype("float32")}


def test_the_length_of_a_stretch_changes_nothing(engine, monkeypatch):
    whole = fit(engine=engine)
    monkeypatch.setattr(stretches, "_STRETCH_SECONDS", 0)
    assert bits(fit(engine=engine)) == bits(whole)


def test_stretches_stay_short_when_closing_an_epoch_is_the_slow_part(monkeypatch):
    clock, lengths, advance = [0.0], [], NumPyRunner.advance

    def slow_to_close(runner, carry, start, stop):
        lengths.append(1e-6 * (stop - start) + 0.1 * (stop // 3 - start // 3))
        clock[0] += lengths[-1]
        return advance(runner, carry, start, stop)

    monkeypatch.setattr(NumPyRunner, "advance", slow_to_close)
    monkeypatch.setattr(stretches.time, "perf_counter", lambda: clock[0])
    fit(epochs=30)
    assert max(lengths) < 0.5


# The history and the weights


def test_an_epochs_cost_is_the_mean_over_rows(engine):
    y = np.sqrt([1, 1, 1, 1, 6])
    run = ff.train(LINE, ff.sgd(0), line(0, 0), 0 * y[:, None], y, epochs=1, batch_size=4, shuffle=False, engine=engine)
    assert run.history["cost"] == pytest.approx([2])


def test_weights_count_across_batches(engine):
    train = partial(ff.train, LINE, ff.sgd(0.005), line(0, 0), ZEROS, [0, 10], batch_size=1, engine=engine)
    assert train(epochs=400, weights=[9, 1]).params[0][1] == pytest.approx([1], abs=0.05)
    assert_close(train(epochs=5, weights=[9e300, 1e300]).params, train(epochs=5, weights=[9, 1]).params)


def test_a_batch_with_no_weight_adds_no_gradient(engine):
    options = {"epochs": 1, "batch_size": 1, "weights": [0, 1], "engine": engine}
    run = ff.train(LINE, ff.sgd(0.1), line(0, 0), ZEROS, [1000, 1], **options)
    assert_close((run.params, run.history["cost"]), (line(0, 0.4), 1.0))


def test_weight_decay_spares_the_bias(engine):
    run = ff.train(LINE, ff.adamw(0.1, weight_decay=0.5), line(2, 2), [[1]], [4], epochs=1, engine=engine)
    assert_close(run.params, line(1.9, 2))


def test_validation_cost_is_the_cost_after_each_epoch_without_dropout(engine):
    expected = [ff.cost(MODEL, fit(epochs=n, engine=engine).state.params, *VALIDATION) for n in (1, 2, 3)]
    assert_close(fit(epochs=3, engine=engine).history["validation_cost"], expected)


def test_validation_in_slabs_takes_weights_and_counts_the_penalty_once(engine, monkeypatch):
    monkeypatch.setattr(epoch, "_SLAB_ENTRIES", 1)
    monkeypatch.setattr(epoch, "_LEAST_ROWS", 5)
    model = ff.mlp((3, 3), loss="ce", l2=0.5)
    run = fit(ff.init(model), model=model, validation=(X, Y, WEIGHTS), metrics=["accuracy"], engine=engine)
    params = run.state.params
    assert_close(run.history["validation_cost"][-1], ff.cost(model, params, X, Y, WEIGHTS / WEIGHTS.mean()))
    assert_close(run.history["accuracy"][-1], ff.accuracy(ff.forward(model, params, X), Y))


# Stopping


def walk(validation_costs, start=None, **options):
    """Train a lone bias along a path on which the validation costs are the given ones."""
    moves = np.resize(np.diff(np.sqrt([0, *validation_costs])), 8)

    def update(grads, count, params):
        return ((0 * grads[0][0], 0 * grads[0][1] + (moves * (np.arange(8) == count)).sum()),), count + 1

    options = {"epochs": len(validation_costs), "validation": (ZEROS, ZEROS), **options}
    return ff.train(LINE, ff.Optimizer(lambda params: 0, update), start or line(0, 0), ZEROS, ZEROS, **options)


@pytest.mark.parametrize(
    ("costs", "patience", "epochs", "best", "stopped"),
    [
        ([3, 1, 2], 5, 3, 1, "epochs"),
        ([3, 1, 2, 4, 0], 2, 4, 1, "patience"),
        ([3, 4, 2, 5, 1, 6, 7, 0], 2, 7, 4, "patience"),
        ([4, 4, 4], 1, 2, 0, "patience"),  # a tie is not better
    ],
)
def test_patience_keeps_the_best_epoch(costs, patience, epochs, best, stopped, engine):
    run = walk(costs, patience=patience, engine=engine)
    assert (run.epochs, run.best_epoch, run.stopped) == (epochs, best, stopped)
    assert_close(run.history["validation_cost"], costs[:epochs])
    assert_close((run.params, run.state.params), (line(0, costs[best] ** 0.5), line(0, costs[epochs - 1] ** 0.5)))


def test_without_patience_the_parameters_are_the_last():
    run = walk([3, 1, 4])
    assert run.best_epoch is None
    assert_close(run.params, line(0, 2))


def test_tol_stops_at_the_first_small_epoch(engine):
    # Each step halves the distance to the target, so epoch n moves the bias by 3 / 4**n.
    train = partial(ff.train, LINE, ff.sgd(0.25), x=ZEROS, y=[1, 1], batch_size=1, engine=engine)
    run = train(line(0, 0), epochs=10**30, tol=3 / 4**4)
    assert (run.epochs, run.stopped, run.moved) == (4, "tol", 3 / 4**4)
    assert bits(train(run, epochs=50, tol=3 / 4**4)) == bits(run)
    assert bits(train(run, epochs=50, tol=3 / 4**6)) == bits(train(line(0, 0), epochs=6, tol=3 / 4**6))
    assert train(line(0, 1), epochs=50, tol=0).epochs == 1


# Metrics


def test_metrics_are_measured_after_each_epoch(engine):
    metrics = {"right": "accuracy", "each": lambda p, y: p.argmax(axis=1) == y, "sure": lambda p, y: p.max()}
    run = fit(metrics=metrics, engine=engine)
    for prefix, (x, y) in {"": (X, Y), "validation_": VALIDATION}.items():
        prediction = ff.forward(MODEL, run.state.params, x)
        right = np.mean(prediction.argmax(axis=1) == y)
        assert_close([run.history[prefix + name][-1] for name in metrics], [right, right, prediction.max()])
    assert {figures.shape for figures in run.history.values()} == {(6,)}


def test_accuracy_for_bce_counts_each_label(engine):
    model, params = ff.mlp((1, 2), loss="bce"), ((np.zeros((1, 2)), np.ones(2)),)
    run = ff.train(model, ff.sgd(0), params, ZEROS, [[1, 1], [1, 0]], epochs=1, metrics="accuracy", engine=engine)
    assert run.history["accuracy"].tolist() == [0.75]


def test_under_auto_a_metric_may_be_any_python():
    seen = []
    run = fit(metrics={"calls": lambda p, y: seen.append(float(p[0, 0])) or len(seen)}, engine="auto")
    assert run.history["calls"].tolist() == [1, 3, 5, 7, 9, 11]
    assert run.engine == fit(engine="auto").engine


@pytest.mark.parametrize("metric", [lambda p, y: p, lambda p, y: None])
def test_a_metric_gives_one_number(metric, engine):
    with pytest.raises(ValueError, match=r"metrics\['bad'\]: must give one number"):
        fit(metrics={"bad": metric}, engine=engine)


# Resuming


@pytest.mark.parametrize("pause", [1, 4, 12])
def test_stop_save_load_and_go_on_gives_the_same_bits(pause, engine, tmp_path):
    ff.save(tmp_path / "run", MODEL, fit(epochs=pause, seed=3, engine=engine))
    model, run = ff.load(tmp_path / "run")
    assert bits(fit(run, model=model, epochs=12, engine=engine)) == bits(fit(epochs=12, seed=3, engine=engine))


@pytest.mark.parametrize("pause", range(1, 8))
def test_the_patience_count_survives_a_pause(pause, engine, tmp_path):
    go = partial(walk, [3, 4, 2, 5, 1, 6, 7, 0], patience=2, engine=engine)
    ff.save(tmp_path / "run", LINE, go(epochs=pause))
    assert bits(go(ff.load(tmp_path / "run")[1])) == bits(go())


def test_more_patience_goes_on_and_none_gives_the_last(engine):
    go = partial(walk, [3, 1, 2, 4, 0.25, 9], engine=engine)
    assert bits(go(go(patience=2), patience=3)) == bits(go(patience=3))
    assert bits(go(go(patience=2))) == bits(go())


def test_patience_added_later_counts_from_then():
    go = partial(walk, [1, 4, 9, 16, 25])
    run = go(go(epochs=2, validation=None), patience=2)
    assert (run.epochs, run.best_epoch) == (4, 1)
    np.testing.assert_allclose(run.history["validation_cost"], [np.nan, np.nan, 9, 16])


def test_new_validation_rows_void_the_old_best_cost():
    go = partial(walk, [1, 4, 9], patience=5)
    assert go(go(epochs=1), validation=(ZEROS, ZEROS + 100)).best_epoch == 2


def test_figures_that_were_not_measured_are_nan():
    run = fit(fit(fit(epochs=1), epochs=2, metrics=["accuracy"]), epochs=3)
    assert np.isnan(run.history["accuracy"]).tolist() == [True, False, True]


@pytest.mark.parametrize(("optimizer", "keeps"), [(ff.adam(0.5), True), (ff.lion(0.1), False), (ff.sgd(0.1), False)])
def test_an_optimizer_of_the_same_kind_keeps_its_state(optimizer, keeps):
    first = fit(epochs=2, weights=None)
    state = first.state if keeps else first.state._replace(opt_state=optimizer.init(first.state.params))
    state = reduce(partial(ff.step, MODEL, optimizer), ff.batches(X, Y, size=5, epochs=3)[10:], state)
    assert bits(fit(first, optimizer=optimizer, epochs=3, batch_size=5, weights=None).state) == bits(state)


def test_a_state_that_takes_shape_in_the_first_update_is_kept():
    def update(grads, last, params):
        mean = grads if last is None else ff.tree_map(lambda a, b: (a + b) / 2, last, grads)
        return ff.tree_map(lambda g: -0.1 * g, mean), mean

    go = partial(fit, optimizer=ff.Optimizer(lambda params: None, update))
    assert bits(go(go(epochs=2))) == bits(go())


def test_a_run_goes_on_with_the_other_engine(engine):
    assert_close(fit(fit(epochs=3, engine=engine)).state, fit().state)
    assert_close(fit(fit(epochs=3), engine=engine).state, fit().state)


def test_resuming_refuses_fewer_epochs_another_seed_and_another_model():
    run = fit(seed=2)
    with pytest.raises(ValueError, match="epochs: is the total.* 6; got 5"):
        fit(run, epochs=5)
    with pytest.raises(ValueError, match="seed: .* own, 2; got 0"):
        fit(run, seed=0)
    with pytest.raises(ValueError, match=r"params\[0\]"):
        fit(run, model=ff.mlp((3, 5, 3), loss="ce"))
    assert bits(fit(run, seed=2)) == bits(run)


# Divergence


@pytest.mark.parametrize(("rate", "size"), [(1.5, None), (40, None), (1e200, None), (1.5, 8), (3, 8), (1e200, 8)])
def test_divergence_names_the_exact_step_and_keeps_the_whole_epochs(rate, size, engine):
    model, optimizer = ff.mlp((3, 3, 1), ["linear"]), ff.sgd(rate)
    train = partial(ff.train, model, optimizer, ff.init(model), X, Y, batch_size=size, engine=engine)
    state, data = ff.start(optimizer, ff.init(model)), ff.batches(X, Y, size=size, epochs=500)
    with np.errstate(all="ignore"):
        for batch in data:
            cost, state = ff.cost(model, state.params, *batch), ff.step(model, optimizer, state, batch)
            if not np.isfinite(ff.ravel((cost, state.params))[0]).all():
                break
    whole = (state.step - 1) // data.per_epoch
    with pytest.raises(ff.DivergedError, match=f"at step {state.step}, in epoch {whole + 1}:") as caught:
        train(epochs=500)
    run, expected = caught.value.run, train(epochs=whole)
    assert run.stopped == "diverged"
    assert bits((run.state, run.history)) == bits((expected.state, expected.history))


def test_divergence_blames_the_rate_and_pickles(engine):
    model = ff.mlp((3, 8, 1), "relu")
    with pytest.raises(ff.DivergedError, match=r"step \d+.*learning rate") as caught:
        ff.train(model, ff.sgd(1e30), ff.init(model), X, Y, epochs=100, tol=0, engine=engine)
    assert "data" not in str(caught.value)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy), bits(copy.run)) == (ff.DivergedError, str(caught.value), bits(caught.value.run))


def test_divergence_late_in_a_long_stretch_keeps_the_best_epoch(engine):
    optimizer = ff.sgd(lambda step: np.where(step == 100, np.inf, 0.05))
    with pytest.raises(ff.DivergedError, match="step 101, in epoch 34") as caught:
        fit(optimizer=optimizer, epochs=10**6, engine=engine)
    expected = fit(optimizer=optimizer, epochs=33, engine=engine)
    assert bits(vars(caught.value.run)) == bits({**vars(expected), "stopped": "diverged"})


def test_a_validation_cost_that_overflows_is_divergence(engine):
    with pytest.raises(ff.DivergedError, match="step 1,"):
        walk([1, 2], validation=(ZEROS, ZEROS + 1e200), patience=5, engine=engine)


def test_a_run_of_no_epochs_goes_on_with_another_optimizer(engine):
    train = partial(ff.train, LINE, x=ZEROS, y=[1, 2], engine=engine)
    unstarted = train(ff.sgd(0.1), line(0, 0), epochs=0)
    assert_close(train(ff.adam(0.1), unstarted, epochs=2).params, train(ff.adam(0.1), line(0, 0), epochs=2).params)
