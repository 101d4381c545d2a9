"""A model describes a network and holds no arrays."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

from fnn_functional.core.errors import boolean, look_up, real_number, whole_number
from fnn_functional.core.trees import Array
from fnn_functional.nn import losses
from fnn_functional.nn.activations import Activation, Softmax, as_activation
from fnn_functional.nn.losses import Loss
from fnn_functional.nn.pieces import label
from fnn_functional.nn.schemes import SCHEMES

Params = tuple[tuple[Array, ...], ...]
Scheme = Callable[[Any, tuple[int, int]], Array]

_OUTPUT_FOR_TARGETS = {"classes": "softmax", "binary": "sigmoid"}


@dataclass(frozen=True, repr=False)
class Model:
    """An immutable, hashable description of a network. Make one with `mlp`."""

    sizes: tuple[int, ...]
    hidden: tuple[Activation, ...]  # one for each hidden layer
    output: Activation
    loss: Loss
    init: str | Scheme | None
    l1: float
    l2: float
    dropout: float
    layer_norm: bool
    residual: bool

    @cached_property
    def shapes(self) -> tuple[tuple[tuple[int, ...], ...], ...]:
        """For each layer, the shapes of (weight, bias), or of (weight, bias, gain, shift) with layer norm."""
        return tuple(
            ((inputs, outputs), *[(outputs,)] * (3 if self.layer_norm and layer < len(self.hidden) else 1))
            for layer, (inputs, outputs) in enumerate(pairwise(self.sizes))
        )

    @cached_property
    def leaf_shapes(self) -> list[tuple[int, ...]]:
        return [shape for layer in self.shapes for shape in layer]

    def skips(self, layer: int) -> bool:
        """Tell whether a hidden layer adds its input to its output."""
        return self.residual and self.sizes[layer] == self.sizes[layer + 1]

    def __repr__(self) -> str:
        hidden = [label(activation) for activation in self.hidden]
        parts = ["-".join(map(str, self.sizes))]
        if hidden:
            parts.append(f"hidden={hidden[0] if len(set(hidden)) == 1 else '/'.join(hidden)}")
        parts += [f"output={label(self.output)}", f"loss={label(self.loss)}"]
        for option in ("init", "l1", "l2", "dropout", "layer_norm", "residual"):
            if value := getattr(self, option):
                parts.append(f"{option}={getattr(value, '__name__', value)}")
        return f"Model({', '.join(parts)})"


def mlp(
    sizes: Iterable[int],
    hidden: str | Activation | Sequence[str | Activation] = "relu",
    output: str | Activation | None = None,
    loss: str | Loss = "mse",
    *,
    init: str | Scheme | None = None,
    l1: float = 0,
    l2: float = 0,
    dropout: float = 0,
    layer_norm: bool = False,
    residual: bool = False,
) -> Model:
    """Describe a network with `sizes` = (inputs, *hidden widths, outputs).

    `hidden` is one activation, or one for each hidden layer. `output=None` is softmax for ce, sigmoid for bce, and
    otherwise linear. A hidden layer is: affine, layer norm, activation, dropout, then the residual sum where its two
    widths match. The penalties add l1 Σ|W| + l2 ΣW² / 2 to the cost.

    >>> mlp((64, 20, 10), hidden="tanh", loss="ce", dropout=0.1)
    Model(64-20-10, hidden=tanh, output=softmax, loss=ce, dropout=0.1)
    """
    if not isinstance(sizes, Iterable) or isinstance(sizes, (str, set, frozenset)):
        raise TypeError(f"sizes: expected a sequence such as (inputs, hidden, outputs); got {sizes!r}.")
    widths = tuple(whole_number("sizes", size, least=1) for size in sizes)
    if len(widths) < 2:
        raise ValueError(f"sizes: needs at least the inputs and the outputs; got {widths}.")
    if init is not None and not callable(init):
        look_up("init", init, SCHEMES)
    loss = losses.loss(loss)
    return Model(
        widths,
        _hidden_activations(hidden, len(widths) - 2),
        _output_activation(output, loss, widths[-1]),
        loss,
        init,
        real_number("l1", l1),
        real_number("l2", l2),
        real_number("dropout", dropout, below=1),
        boolean("layer_norm", layer_norm),
        boolean("residual", residual),
    )


def _hidden_activations(hidden: Any, layers: int) -> tuple[Activation, ...]:
    one_each = isinstance(hidden, (tuple, list))
    if one_each and len(hidden) != layers:
        raise ValueError(f"hidden: expected one activation for each of {layers} hidden layers; got {len(hidden)}.")
    activations = tuple(as_activation("hidden", name) for name in (hidden if one_each else [hidden]))
    if any(isinstance(activation, Softmax) for activation in activations):
        raise ValueError("hidden: softmax is for the output only.")
    return activations if one_each else activations * layers


def _output_activation(output: Any, loss: Loss, outputs: int) -> Activation:
    needed = _OUTPUT_FOR_TARGETS.get(loss.targets)
    activation = as_activation("output", (needed or "linear") if output is None else output)
    if needed and activation.value is not as_activation("output", needed).value:
        raise ValueError(f"output: the loss {label(loss)} needs {needed}; got {label(activation)}.")
    if isinstance(activation, Softmax) and outputs == 1:
        raise ValueError("output: softmax over one output is always 1. Use sigmoid with bce, or two outputs.")
    if loss.targets == "means" and outputs % 2:
        raise ValueError(
            f"sizes: {label(loss)} needs a mean and a log variance for each target; got {outputs} outputs."
        )
    return activation
