"""What is timed: six named workloads, and random ones that nothing was tuned to."""

import math
from dataclasses import dataclass, field

import numpy as np

import fnn_functional as ff
from fnn_functional.nn.activations import ACTIVATIONS

NOISE, CLIP, AVERAGING = 0.01, 1.0, 0.01  # for a step of the user's own


@dataclass(frozen=True)
class Workload:
    name: str
    sizes: tuple[int, ...]
    hidden: str
    loss: str
    rows: int
    batch: int | None  # None for full batch
    dtype: str
    optimizer: str
    rate: float
    epochs: int
    options: dict = field(default_factory=dict)

    @property
    def steps(self):
        return self.epochs * math.ceil(self.rows / (self.batch or self.rows))

    @property
    def flops(self):
        """Of one step's products. The first layer needs no gradient for its input."""
        weights = [a * b for a, b in zip(self.sizes, self.sizes[1:], strict=False)]
        return 2 * self.rows * self.epochs / self.steps * (3 * sum(weights) - weights[0])

    def model(self):
        return ff.mlp(self.sizes, self.hidden, loss=self.loss, **self.options)

    def params(self):
        return ff.init(self.model(), dtype=self.dtype)

    def data(self):
        """Rows, and targets that depend on them, one-hot for ce."""
        if self.name == "xor":
            return np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]]), np.array([[0.0], [1], [1], [0]])
        rng = np.random.default_rng(0)
        x = rng.standard_normal((self.rows, self.sizes[0]), np.float32)
        scores = x @ rng.normal(size=(self.sizes[0], self.sizes[-1])) / self.sizes[0] ** 0.5
        scores += 0.5 * rng.normal(size=scores.shape)
        y = {"ce": scores == scores.max(axis=1, keepdims=True), "bce": scores > 0}.get(self.loss, np.sin(scores))
        return x.astype(self.dtype), y.astype(self.dtype)

    def orders(self):
        """The rows in the order that `train` takes them, as (epochs, rows). None for full batch."""
        plan = ff.batches(np.arange(self.rows, dtype="int32"), size=self.rows, epochs=self.epochs)
        return self.batch and np.stack([rows for (rows,) in plan])

    def trainer(self, **options):
        """A function that calls `train` as a user would, and gives the last epoch's cost."""
        job = self.model(), getattr(ff, self.optimizer)(self.rate), self.params(), *self.data()
        options = {"epochs": self.epochs, "batch_size": self.batch, "progress": False, **options}
        return lambda: ff.train(*job, **options).history["cost"][-1]

    def own_trainer(self):
        """The same with input noise, clipping and a moving average of the weights, under `scan` and `jit`."""
        model, params, (x, y) = self.model(), self.params(), self.data()
        optimizer = ff.chain(ff.clip_by_global_norm(CLIP), getattr(ff, self.optimizer)(self.rate))

        def step(carry, batch):
            (state, average), (x, y) = carry, batch
            noisy = x + NOISE * ff.normal(state.key, x)
            cost, grads = ff.value_and_grad(model, state.params, noisy, y, key=state.key)
            state = ff.apply_gradients(optimizer, state, grads)
            average = ff.tree_map(lambda a, p: a + AVERAGING * (p - a), average, state.params)
            return (state, average), cost * (len(x) / self.rows)

        def run():
            data = ff.batches(x, y, size=self.batch, epochs=self.epochs)
            return ff.scan(ff.jit(step), (ff.start(optimizer, params), params), data)[1][-data.per_epoch :].sum()

        return run

    def __str__(self):
        rows = f"{self.batch} of {self.rows}" if self.batch else f"all {self.rows}"
        options = "".join(f", {name}" for name in self.options)
        network = f"{'-'.join(map(str, self.sizes))} {self.hidden} {self.loss}{options}"
        return f"{network}; {rows}, {self.dtype}, {self.optimizer}"


NAMED = {
    workload.name: workload
    for workload in [
        Workload("xor", (2, 2, 1), "sigmoid", "bce", 4, None, "float64", "sgd", 0.9, 2_000_000),
        Workload("digits", (64, 20, 10, 10), "sigmoid", "ce", 1437, None, "float64", "sgd", 0.9, 3000),
        Workload("tiny", (4, 32, 16, 4), "tanh", "mse", 4096, 32, "float32", "adam", 1e-3, 800),
        Workload("tabular", (32, 64, 64, 1), "relu", "mse", 16384, 64, "float32", "adam", 1e-3, 100),
        Workload("mnist", (784, 256, 128, 10), "relu", "ce", 12800, 128, "float32", "adam", 1e-3, 16),
        Workload("wide", (1024, 1024, 1024, 10), "relu", "ce", 4096, 512, "float32", "adam", 1e-3, 8),
    ]
}


def random_workload(seed):
    """1 to 8 layers, widths of 1 to 512 and batches of 1 to 50,000, each spread evenly on a log scale."""
    rng = np.random.default_rng(seed)

    def spread(high):
        return int((high + 1) ** rng.random())

    def pick(*options):
        return options[rng.integers(len(options))]

    layers, width, loss = int(rng.integers(1, 9)), spread(512), pick("mse", "ce", "bce")
    hidden = [spread(512) for _ in range(layers - 1)] if rng.random() < 0.5 else [width] * (layers - 1)
    sizes = (spread(512), *hidden, max(spread(32), 2 if loss == "ce" else 1))
    offered = {"l1": 1e-5, "l2": 1e-4, "dropout": 0.1, "layer_norm": True, "residual": True}
    options = {
        name: value for name, value in offered.items() if rng.random() < 0.2 and (hidden or name in ("l1", "l2"))
    }
    size = spread(50_000)
    batch, rows = (None, size) if size > 4096 or rng.random() < 0.2 else (size, int(size * rng.uniform(4, 8)) + 1000)
    settings = (pick(*ACTIVATIONS), loss, rows, batch, pick("float32", "float64"), pick("sgd", "adam", "adam"), 1e-3)
    one_epoch = Workload(f"random {seed}", sizes, *settings, 1, options)
    # Enough epochs for a few tenths of a second, by a rough guess from the shapes alone.
    weights = sum(a * b for a, b in zip(sizes, sizes[1:], strict=False))
    guess = one_epoch.steps * (one_epoch.flops / 1e11 + 1e-9 * size * sum(sizes) + 3e-10 * weights + 1e-7 * layers)
    return Workload(f"random {seed}", sizes, *settings, max(2, round(0.3 / guess)), options)
