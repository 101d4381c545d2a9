"""Pure functions for feedforward networks, in plain NumPy, with a training fold that compiles to machine code."""

from fnn_functional.analysis import *  # noqa: F403
from fnn_functional.checks import *  # noqa: F403
from fnn_functional.compiler.jit import jit
from fnn_functional.core.dual import jvp
from fnn_functional.core.errors import TraceError
from fnn_functional.core.keys import normal, subkey, uniform
from fnn_functional.core.standin import choose, require
from fnn_functional.core.trees import ravel, tree_leaves, tree_map
from fnn_functional.data.batches import Batches, batches
from fnn_functional.loops.fnn import fnn
from fnn_functional.loops.fold import fold, scan, states
from fnn_functional.loops.run import DivergedError, Run
from fnn_functional.loops.state import State, apply_gradients, start, step
from fnn_functional.loops.storage import *  # noqa: F403
from fnn_functional.loops.sweep import *  # noqa: F403
from fnn_functional.loops.train import train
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
