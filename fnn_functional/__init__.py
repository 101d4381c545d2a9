"""Pure functions for feedforward networks, in plain NumPy, with a training fold that compiles to machine code."""

import importlib as _importlib
import typing as _typing

from fnn_functional.compiler.jit import jit
from fnn_functional.core.dual import jvp
from fnn_functional.core.errors import TraceError
from fnn_functional.core.keys import normal, subkey, uniform
from fnn_functional.core.standin import choose, require
from fnn_functional.core.threads import importing as _importing
from fnn_functional.core.trees import ravel, tree_leaves, tree_map
from fnn_functional.data.batches import Batches, batches
from fnn_functional.loops.fold import fold, scan, states
from fnn_functional.loops.run import DivergedError, Run
from fnn_functional.loops.state import State, apply_gradients, start, step
from fnn_functional.nn.activations import Activation, activation, elu, leaky_relu
from fnn_functional.nn.losses import Loss, bce, ce, huber, loss
from fnn_functional.nn.metrics import accuracy, label_accuracy
from fnn_functional.nn.model import Model, mlp
from fnn_functional.nn.network import cost, forward, grad, value_and_grad, vjp
from fnn_functional.nn.params import init
from fnn_functional.optim.base import Optimizer, accumulate, chain, masked, stateless
from fnn_functional.optim.optimizers import adagrad, adam, adamw, lion, rmsprop, sgd
from fnn_functional.optim.parts import (
    clip_by_global_norm,
    clip_by_value,
    global_norm,
    momentum,
    scale_by_adagrad,
    scale_by_adam,
    scale_by_lion,
    scale_by_rate,
    scale_by_rms,
    weight_decay,
)
from fnn_functional.optim.schedules import cosine_decay, exponential_decay, step_decay, warmup

# These load on first use, which keeps `import fnn_functional` quick.
_ON_FIRST_USE = {
    "analysis": "hvp jacobian minimize ntk per_example_grads",
    "checks": "LeafReport Report check_activation check_grad check_loss check_model check_vjp numerical_grad",
    "loops.fnn": "fnn",
    "loops.storage": "load save",
    "loops.sweep": "SweepError sweep",
    "loops.train": "train",
}
_HOMES = {name: home for home, names in _ON_FIRST_USE.items() for name in names.split()}

if _typing.TYPE_CHECKING:
    from fnn_functional.analysis import *  # noqa: F403
    from fnn_functional.checks import *  # noqa: F403
    from fnn_functional.loops.fnn import fnn
    from fnn_functional.loops.storage import load, save
    from fnn_functional.loops.sweep import SweepError, sweep
    from fnn_functional.loops.train import train
else:
    __all__ = sorted([*_HOMES, *(name for name, value in globals().items() if callable(value))])

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        with _importing:
            globals()[name] = getattr(_importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
