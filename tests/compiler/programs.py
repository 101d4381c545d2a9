"""Random NumPy programs whose results are exact, so that any order of summing must give the very same numbers.

Entries are small whole numbers, with NaN and infinities among the floats.
"""

import numpy as np

DTYPES = [np.float32] * 4 + [np.float64] * 4 + [np.int32, np.int64, np.uint8, np.bool]
BOUND = 90  # so that a sum of products is exact in float32


def random_array(rng, shape, dtype, wild=False):
    array = rng.integers(-2 if np.dtype(dtype).kind in "fi" else 0, 3, shape).astype(dtype)
    if wild and array.dtype.kind == "f" and array.size > 8:
        array.flat[rng.integers(array.size)] = rng.choice([np.nan, np.inf, -np.inf])
    return array


def pick(rng, options):
    return options[rng.integers(len(options))]


def random_slices(rng, shape):
    def one(size):
        low, high = sorted(rng.integers(size + 1, size=2).tolist())
        options = [slice(None)] * 4 + [slice(low, None), slice(low, high), slice(None, None, -1), slice(low, None, 2)]
        return pick(rng, [*options, low - 1])

    return (*map(one, shape), *[None] * (rng.random() < 0.2))


def random_operation(rng, a, b):
    """A function of two arrays, chosen for these two. It may not fit them."""
    axis = int(rng.integers(max(a.ndim, 1)))
    axes, keepdims = pick(rng, [axis, axis, None, (0, -1)]), bool(rng.integers(2))
    slices, order, dtype = random_slices(rng, a.shape), rng.permutation(a.ndim).tolist(), pick(rng, DTYPES)
    rows = rng.integers(-a.shape[axis], a.shape[axis], pick(rng, [3, 17, (2, 5)])) if a.size and a.ndim else 0
    constant = random_array(rng, a.shape[-2:], a.dtype)
    weight = random_array(rng, (*a.shape[-1:], min(pick(rng, b.shape or (1,)), 131)), a.dtype)
    groups = [
        [np.add, np.subtract, np.multiply, np.maximum, np.minimum, np.greater, np.equal],
        [lambda a, b: a + b.T, lambda a, b: np.where(a > 0, a, b), lambda a, b: a - b[..., None]],
        [lambda a, b: a @ b, lambda a, b: a.T @ b, lambda a, b: a @ b.T, lambda a, b: np.dot(a, weight)],
        [lambda a, b: a @ b, lambda a, b: np.sign(a.T @ b), lambda a, b: np.clip(a @ b.T, -2, 2), np.outer],
        [
            lambda a, b: -a,
            lambda a, b: abs(a) + 1,
            lambda a, b: a * constant,
            lambda a, b: np.sign(a),
            lambda a, b: np.where(np.isfinite(a), abs(a), 1).astype(dtype),
            lambda a, b: np.ones_like(a),
        ],
        [lambda a, b, f=f: f(a, axis=axes, keepdims=keepdims) for f in (np.sum, np.sum, np.max, np.min, np.any)],
        [
            lambda a, b: a[slices],
            lambda a, b: a.transpose(order),
            lambda a, b: a.reshape(-1),
            lambda a, b: a.reshape(a.shape[::-1]),
            lambda a, b: np.broadcast_to(a, (3, *a.shape)),
        ],
        [
            lambda a, b: np.take(a, rows, axis),
            lambda a, b: a[b.argmax(axis=0) % len(a)],
            lambda a, b: np.concatenate([a, b], axis),
            lambda a, b: np.concatenate([a[slices], a], -1),
            lambda a, b: np.stack([a, b, a], axis),
            lambda a, b: a.argmin(axis),
            lambda a, b: a.all(axis),
        ],
    ]
    return pick(rng, pick(rng, groups))


def is_exact(result):
    finite = np.abs(result[np.isfinite(result)].astype(float))
    return result.ndim <= 3 and result.size <= 60_000 and result.dtype != np.float16 and not (finite > BOUND).any()


def random_program(rng, sizes, length):
    """Returns (a function from inputs to the list of those and every later value, the inputs)."""
    dtype, wild = pick(rng, DTYPES[:8]), rng.random() < 0.3
    shapes = [[pick(rng, sizes) for _ in range(pick(rng, [0, 1, 1, 2, 2, 2, 2, 2]))] for _ in range(5)]
    inputs = [random_array(rng, shape, pick(rng, [dtype, dtype, pick(rng, DTYPES)]), wild) for shape in shapes]
    values, steps = list(inputs), []
    while len(steps) < length:
        operands = [len(values) - 1 - int(len(values) * rng.random() ** power) for power in (2, 1)]
        try:
            with np.errstate(all="ignore"):
                operation = random_operation(rng, *[values[n] for n in operands])
                if values[operands[0]].size * values[operands[1]].size > 10**6 and operation is np.outer:
                    continue
                result = np.asarray(operation(*[values[n] for n in operands]))
        except (ValueError, TypeError, IndexError):
            continue
        if is_exact(result):
            values.append(result)
            steps.append((operation, operands))

    def program(*inputs):
        values = list(inputs)
        with np.errstate(all="ignore"):
            for operation, operands in steps:
                values.append(operation(*[values[n] for n in operands]))
        return values

    return program, inputs


def random_function(rng, sizes, length):
    program, inputs = random_program(rng, sizes, length)
    wanted = [-1, -2, *rng.integers(len(inputs) + length, size=3)]
    return (
        lambda *inputs: [value for values in [program(*inputs)] for value in map(values.__getitem__, wanted)]
    ), inputs


def random_step(rng, sizes, length):
    """A step that makes each leaf of its carry from any value of that leaf's shape, other leaves included."""
    program, inputs = random_program(rng, sizes, length)
    values = program(*inputs)
    sources = [pick(rng, [n for n, a in enumerate(values) if np.shape(a) == leaf.shape]) for leaf in inputs]
    plain = rng.random(len(inputs)) < 0.7

    def step(carry, _):
        values = program(*carry)

        def new(leaf, source, as_it_is):
            value = values[source]
            if source < len(inputs) and value.dtype == leaf.dtype and as_it_is:
                return value
            return ((value > 0) + (value == 1).astype(np.int8)).astype(leaf.dtype)

        return list(map(new, carry, sources, plain)), values[-1]

    return step, inputs
