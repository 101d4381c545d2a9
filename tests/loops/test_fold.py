"""fold, scan and states mean the same on both engines."""

import _thread
import itertools
import threading
import time
import tracemalloc
from functools import partial

import numpy as np
import pytest

import fnn_functional as ff
from fnn_functional.compiler.jit import available

compiled_only = pytest.mark.skipif(not available(), reason="needs the extra 'fast'")

X = np.arange(33.0).reshape(11, 3)
BATCHES = ff.batches(X, np.arange(11), size=4, epochs=3, seed=1)
SOURCES = {
    "range": lambda: range(7),
    "falling range": lambda: range(10, -9, -3),
    "one item": lambda: range(5, 6),
    "array": lambda: X,
    "strided array": lambda: X.T[::-1, ::2],
    "vector of int8": lambda: np.arange(5, dtype=np.int8),
    "batches": lambda: BATCHES,
    "whole batches": lambda: ff.batches(X, epochs=4),
    "batches in order": lambda: ff.batches(X, size=5, epochs=2, shuffle=False),
    "batches larger than the data": lambda: ff.batches(X, size=50, epochs=2),
    "slice of batches": lambda: BATCHES[2:7],
    "every other batch": lambda: BATCHES[::2],
    "batches backwards": lambda: BATCHES[::-1],
    "list": lambda: [1, 2.5, np.float32(3), X],
    "generator": lambda: ({"rows": X[:count]} for count in (2, 5, 2, 2, 5)),
}


@pytest.fixture
def mark(engine):
    return ff.jit if engine == "compiled" else lambda function: function


def digest(state, item):
    """Exact, and changed by any other order of the items or of their rows."""
    for leaf in ff.tree_leaves(item):
        state = (3 * state + np.ravel(leaf) @ np.arange(1, np.size(leaf) + 1)) % 1009
    return state


def by_hand(step, state, data):
    return [state := step(state, item) for item in data]


def assert_same(got, expected):
    ff.tree_map(partial(np.testing.assert_array_equal, strict=True), got, expected)


@pytest.mark.parametrize("name", SOURCES)
def test_each_fold_sees_the_items_in_order(name, mark):
    data, first = SOURCES[name], np.float64(1)
    expected = by_hand(digest, first, data())
    assert ff.fold(mark(digest), first, data()) == expected[-1]
    assert list(ff.states(mark(digest), first, data(), every=3)) == [*expected[:-1][2::3], expected[-1]]
    scanned = ff.scan(mark(lambda state, item: (digest(state, item), {"before": state})), first, data())
    assert_same(scanned, (expected[-1], {"before": np.array([first, *expected[:-1]])}))


@pytest.mark.parametrize("data", [range(0), [], X[:0], BATCHES[4:4]], ids=["range", "list", "array", "batches"])
def test_no_items_leave_the_state_as_it_is(data, mark):
    never = mark(lambda state, item: 1 / 0)
    assert (ff.fold(never, 5, data), ff.scan(never, 5, data), list(ff.states(never, 5, data))) == (5, (5, None), [])


@pytest.mark.parametrize("data", [BATCHES[:2], BATCHES[4:5]], ids=["first epoch", "second epoch"])
def test_a_slice_of_full_batches_need_not_suit_the_short_one(data, mark):
    _, rows = ff.scan(mark(lambda state, batch: (state, batch[0])), None, data)
    assert_same(rows, np.stack([x for x, _ in data]))


def test_states_reads_no_further_than_it_must(mark):
    items = itertools.count()
    states = ff.states(mark(lambda total, item: total + item), 0, items, every=4)
    assert [next(items), next(states), next(states), next(items)] == [0, 10, 36, 9]


def test_an_endless_generator_takes_constant_memory(mark):
    states = ff.states(mark(np.add), np.zeros(50), (np.ones(50) for _ in itertools.count()), every=2000)
    next(states)
    tracemalloc.start()
    try:
        last, (_, peak) = next(states), tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert last[0] == 4000 and peak < 300_000  # 2,000 items take a million bytes


def test_a_generator_may_refill_one_buffer(mark):
    def refilled(buffer):
        for value in range(4):
            buffer[:] = value
            yield buffer

    total, doubles = ff.scan(mark(lambda total, item: (total + item, 2 * item)), np.zeros(2), refilled(np.zeros(2)))
    assert total.tolist() == [6, 6] and doubles[:, 0].tolist() == [0, 2, 4, 6]


@pytest.mark.parametrize("source", [lambda rows: rows, iter], ids=["counted", "streamed"])
@pytest.mark.parametrize("count", [1, 2, 6])
@pytest.mark.parametrize(
    "step, first",
    [
        (lambda total, row: total + row, 0.0),
        (lambda total, row: row if total is None else total + row, None),
        (lambda pair, row: (row, pair[0] + pair[1]), (0, 0)),
    ],
    ids=["number to array", "None to array", "in two steps"],
)
def test_the_first_steps_may_change_the_types_of_the_state(step, first, count, source, mark):
    rows = X[:count].astype(np.float32)
    expected = by_hand(step, first, rows)
    assert_same(list(ff.states(mark(step), first, source(rows))), expected)
    assert_same(ff.scan(mark(lambda state, row: (step(state, row), row)), first, source(rows)), (expected[-1], rows))


def test_python_numbers_stay_python_numbers(mark):
    last = ff.fold(mark(lambda s, i: (s[0] + i, s[1] / 2, s[0] > 3, s[3])), (0, 8.0, False, "name"), range(5))
    assert last == (10, 0.25, True, "name") and list(map(type, last)) == [int, float, bool, str]


def test_a_changed_closure_is_never_stale(mark):
    settings, table = {"rate": 1.0, "join": np.add}, np.ones(3)
    step = mark(lambda total, _: settings["join"](total, settings["rate"] * table.sum()))
    for change in ({}, {"rate": 2.0}, {}, {"join": np.subtract}):
        settings.update(change)
        table += 1
        assert ff.fold(step, np.float64(0), range(2)) == 2 * settings["join"](0, settings["rate"] * table.sum())


@compiled_only
def test_a_new_rate_seed_or_length_compiles_nothing():
    from fnn_functional.compiler.native import _compile

    model = ff.mlp((3, 5, 1), "tanh", dropout=0.25)

    def trained(rate, seed, epochs):
        optimizer, y = ff.adam(rate), ff.normal(seed, X[:, :1])
        step, state = partial(ff.step, model, optimizer), ff.start(optimizer, ff.init(model, seed=seed), seed=seed)
        data = ff.batches(X / 30, y, size=4, epochs=epochs, seed=seed)
        ff.tree_map(np.testing.assert_allclose, ff.fold(ff.jit(step), state, data), ff.fold(step, state, data))

    trained(0.01, 0, 2)
    compiles = _compile.cache_info().misses
    for settings in [(0.02, 0, 2), (0.1, 1, 5), (0.001, 2**40, 1), (1.0, 7, 3)]:
        trained(*settings)
        assert _compile.cache_info().misses == compiles, settings


TANGLED = {
    "swap": lambda a, b: (b, a),
    "swap and add": lambda a, b: (b, (a + b) % 7),
    "keep the previous value": lambda a, b: ((2 * a + 1) % 7, a),
    "one array twice": lambda a, b: ((a + b) % 7,) * 2,
    "w @ w": lambda a, b: (a @ a % 7, b @ a % 7),
    "transpose": lambda a, b: (a.T, (b + b.T) % 7),
    "reverse": lambda a, b: (a[::-1], b[:, ::-1] + 1),
    "shift": lambda a, b: (np.concatenate([b[:1], a[:-1]]), b - b[0]),
    "own sum": lambda a, b: ((a + a.sum(axis=0)) % 7, (b + a.max()) % 7),
}


@compiled_only
@pytest.mark.parametrize("size", [3, 70])
@pytest.mark.parametrize("name", TANGLED)
def test_a_step_reads_the_old_state_while_it_writes_the_new(name, size):
    first = tuple(np.random.default_rng(0).integers(7, size=(2, size, size)).astype(float))

    def step(state, _):
        return TANGLED[name](*state), state[0]

    assert_same(ff.scan(ff.jit(step), first, range(5)), ff.scan(step, first, range(5)))


def test_the_inputs_are_left_as_they_were(mark):
    first, rows = np.zeros(3), X.copy()
    assert_same(ff.fold(mark(np.add), first, rows), X.sum(axis=0))
    assert_same((first, rows), (np.zeros(3), X))
    assert first.flags.writeable and rows.flags.writeable


@compiled_only
@pytest.mark.parametrize("source", [lambda rows: rows, iter], ids=["counted", "streamed"])
@pytest.mark.parametrize("total", [np.zeros(3), 0.0], ids=["steady", "changing type"])
def test_compiled_results_are_read_only_and_share_no_memory(source, total):
    first, rows = (total, np.ones(3), np.ones(3), np.ones(3)), X[:3].copy()

    def step(state, row):
        return (state[0] + row,) * 2 + (row, state[3])

    states = list(ff.states(ff.jit(step), first, source(rows)))
    assert_same(states, by_hand(step, first, rows))
    leaves = ff.tree_leaves([states, ff.scan(ff.jit(lambda *args: (step(*args), args[1])), first, source(rows))])
    assert not any(leaf.flags.writeable for leaf in leaves)
    assert not any(np.shares_memory(a, b) for a, b in itertools.combinations([*leaves, *first, rows], 2))
    assert rows.flags.writeable and first[3].flags.writeable


def test_require_stops_the_loop_at_the_bad_item(mark):
    def step(total, item):
        ff.require(item != 5, KeyError("five"))
        return total + item

    seen = []
    with pytest.raises(KeyError, match="five"):
        seen.extend(ff.states(mark(step), 0, range(10**12), every=2))
    assert seen == [1, 6]


def test_a_long_scan_keeps_every_output(mark):
    count = 20_000
    total, outputs = ff.scan(mark(lambda total, i: (total + i, (i, i % 2 == 0))), 0, range(count))
    assert total == sum(range(count))
    assert_same(outputs, (np.arange(count), np.arange(count) % 2 == 0))


def test_a_fold_inside_a_step_is_unrolled(mark):
    def step(total, row):
        return ff.fold(mark(lambda total, entry: 2 * total + entry), total, row) % 101

    assert ff.fold(mark(step), np.float64(0), X) == by_hand(step, np.float64(0), X)[-1]


@compiled_only
def test_a_partial_of_a_jitted_function_runs_as_one_loop():
    traces = []
    step = ff.jit(lambda scale, total, item: traces.append(item) or total + scale * item)
    assert ff.fold(partial(step, 3), 0, range(10**7)) == 3 * sum(range(10**7)) and len(traces) == 1


@compiled_only
@pytest.mark.parametrize("size", [2, 300])
def test_ctrl_c_stops_a_compiled_loop(size):
    step, first = ff.jit(lambda w, _: np.tanh(w @ w)), np.eye(size)
    expected = ff.fold(step, first, range(3))
    began = time.monotonic()
    timer = threading.Timer(0.2, _thread.interrupt_main)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            ff.fold(step, first, range(10**15))
    finally:
        timer.cancel()
    assert time.monotonic() - began < 20  # the loop itself would take years
    assert_same(ff.fold(step, first, range(3)), expected)


def test_bad_arguments_are_named(mark):
    with pytest.raises(TypeError, match="f: expected a function"):
        ff.fold(0, np.add, range(3))
    with pytest.raises(TypeError, match="data: expected something to iterate"):
        ff.fold(mark(np.add), 0, 3)
    with pytest.raises(TypeError, match=r"must return a pair \(state, output\)"):
        ff.scan(mark(np.add), np.zeros(2), range(3))
    with pytest.raises(ValueError, match="every: must be at least 1"):
        ff.states(mark(np.add), 0, range(3), every=0)


@pytest.mark.parametrize(
    "data",
    [range(10**30), range(2**64, 2**64 + 3), range(-(2**63), 2**63 - 1, 2**62), range(5, 6, 10**30), range(10**18)],
)
def test_a_range_may_be_of_any_size(data, mark):
    got = itertools.islice(ff.states(mark(lambda total, item: total + item % 7), 0, data), 4)
    assert list(got) == list(itertools.accumulate(item % 7 for item in data[:4]))


def test_batches_may_be_endless_in_effect(mark):
    data = ff.batches(np.arange(3.0), size=2, epochs=10**30, shuffle=False)
    assert list(itertools.islice(ff.states(mark(lambda _, batch: batch[0].sum()), 0.0, data), 3)) == [1, 2, 1]


@pytest.mark.parametrize("rows", [1, 4, 300_000])
@pytest.mark.parametrize("size", [None, 300_000])
def test_states_sees_data_that_is_rewritten_between_them(rows, size, mark):
    x, means = np.ones(rows), []
    for mean in ff.states(mark(lambda _, batch: batch[0].mean()), np.float64(0), ff.batches(x, size=size, epochs=3)):
        means.append(mean)
        x *= 2
    assert means == [1, 2, 4]


@pytest.mark.parametrize("source", [range, lambda count: list(range(count))])
def test_a_step_may_reorder_a_dict(source, mark):
    def step(state, _):
        first, second = state.values()
        return {"b": state["b"] + 1, "a": first + 10 * second}

    assert list(ff.fold(mark(step), {"a": 1, "b": 2}, source(3)).items()) == [("b", 5), ("a", 2134)]


@compiled_only
def test_a_new_order_of_keys_costs_no_step_in_numpy_and_one_that_never_settles_is_refused():
    def step(state, _):
        assert not isinstance(state["a"], int)
        return {"b": state["b"] + 1, "a": state["a"] + 1}

    assert list(ff.fold(ff.jit(step), {"a": 1, "b": 2}, range(9)).items()) == [("b", 11), ("a", 10)]
    with pytest.raises(ff.TraceError, match="order of a dict"):
        ff.fold(ff.jit(lambda s, _: dict(zip(reversed(s), s.values(), strict=True))), {"a": 1, "b": 2}, range(9))


@pytest.mark.parametrize("data", [[1.0, None, 2.0], [None, 1.0], [(1.0, None), (1.0, 2.0)]])
def test_scan_drops_no_output(data, mark):
    with pytest.raises(ValueError, match="differ in structure"):
        ff.scan(mark(lambda state, item: (state, item)), 0, data)


@pytest.mark.parametrize(("output", "expected"), [(None, None), ((), ()), ({"a": None}, {"a": None}), ("a", ["a"] * 2)])
def test_scan_keeps_outputs_that_hold_no_numbers(output, expected, mark):
    got = ff.scan(mark(lambda state, _: (state, output)), 0, range(2))[1]
    assert (got.tolist() if isinstance(got, np.ndarray) else got) == expected


@compiled_only
def test_scan_refuses_outputs_beyond_memory_before_it_starts():
    def step(state, item):
        ff.require(item < 0, AssertionError("a step ran"))
        return state, item

    with pytest.raises(MemoryError):
        ff.scan(ff.jit(step), 0, range(10**18))


@pytest.mark.parametrize("data", [range(3), [0, 1, 2]])
def test_states_goes_on_from_a_state_that_the_caller_edits(data, mark):
    seen = []
    for state in ff.states(mark(lambda s, _: {**s, "w": s["w"] + s["rate"]}), {"w": 0.0, "rate": 1.0}, data):
        seen.append(state["w"])
        state["rate"] *= 2
    assert seen == [1, 3, 7]
