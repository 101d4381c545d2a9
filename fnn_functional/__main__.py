"""`python -m fnn_functional` trains two classic examples, XOR and handwritten digits, and checks their gradients."""

import sys
import time
from typing import Any

import numpy as np

import fnn_functional as ff
from fnn_functional.core.errors import import_extra

RATE = 0.9


def xor() -> bool:
    """The smallest problem that needs a hidden layer."""
    X, Y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    model = ff.mlp((2, 2, 1), "sigmoid", "sigmoid", "bce")
    print(f"XOR: {model}")
    began = time.perf_counter()
    prediction, cost, _ = ff.fnn(X, Y, [2], RATE, "sigmoid", "sigmoid", "bce")
    seconds = time.perf_counter() - began
    # `fnn` returns no run. The engine depends on the pieces alone, so a run of no epochs with the same ones names it.
    engine = ff.train(model, ff.sgd(RATE), ff.init(model), X, Y, epochs=0).engine
    result = f"predicts {', '.join(f'{p:.2f}' for p in prediction)} for 0, 1, 1, 0; cost {cost:.4f}"
    return report(result, seconds, engine, ff.check_model(model, ff.init(model), X, Y))


def digits() -> bool:
    """Ten classes of 8 × 8 pictures, from raw pixels by full-batch gradient descent."""
    try:
        x, labels = import_extra("sklearn.datasets", "sklearn").load_digits(return_X_y=True)
    except ModuleNotFoundError as error:
        print(f"Digits: skipped. {error}")
        return True
    from sklearn.model_selection import train_test_split

    x, x_test, labels, labels_test = train_test_split(x, labels, test_size=0.2, stratify=labels, random_state=0)
    model, y = ff.mlp((64, 20, 10, 10), "sigmoid", "softmax", "ce"), np.eye(10)[labels]
    print(f"Digits: {model}", flush=True)
    began = time.perf_counter()
    run = ff.train(model, ff.sgd(RATE), ff.init(model), x, y, epochs=10_000)
    seconds = time.perf_counter() - began
    accuracy = ff.accuracy(ff.forward(model, run.params, x_test), labels_test)
    result = f"test accuracy {accuracy:.1%} on {len(x_test)} pictures, after {run.epochs:,} steps on {len(x):,}"
    return report(result, seconds, run.engine, ff.check_model(model, ff.init(model), x[:32], y[:32]))


def report(result: str, seconds: float, engine: str, check: Any) -> bool:
    """Print an example's outcome, and return whether its gradient check passed."""
    print(f"  result:         {result}")
    print(f"  time:           {seconds:.2f} s{', with compiling' if engine == 'compiled' else ''}")
    print(f"  engine:         {engine}")
    print(f"  gradient check: {'passed' if check else f'FAILED: {check}'}\n", flush=True)
    return bool(check)


def main() -> int:
    """Run both examples. The exit status is 1 if a gradient check fails."""
    return 0 if all([xor(), digits()]) else 1


if __name__ == "__main__":
    sys.exit(main())
