"""Which built-in activations a model computes, for the bridges that must write them in another library's terms."""

from typing import NamedTuple

from fnn_functional.nn.activations import ACTIVATIONS, SOFTMAX, Activation, Softmax
from fnn_functional.nn.model import Model
from fnn_functional.nn.pieces import Bound, label


class BuiltIn(NamedTuple):
    name: str
    constants: tuple[float, ...] = ()


def built_in_activations(model: Model, logits: bool) -> list[BuiltIn]:
    """One for each layer; with `logits`, the last is linear. An activation of the user's own is refused."""
    hidden = [_built_in(f"model.hidden[{layer}]", activation) for layer, activation in enumerate(model.hidden)]
    return [*hidden, BuiltIn("linear") if logits else _built_in("model.output", model.output)]


def _built_in(place: str, activation: Activation) -> BuiltIn:
    """Go by the function that runs, since anyone may borrow a name."""
    value = activation.value
    if type(activation) in (Activation, Softmax):  # a subclass may compute anything
        for name, known in {**ACTIVATIONS, "softmax": SOFTMAX}.items():
            if type(value) is Bound and type(known.value) is Bound and value.function is known.value.function:
                return BuiltIn(name, (value.constant,))
            if value is known.value:
                return BuiltIn(name)
    raise ValueError(
        f"{place}: {label(activation)!r} is an activation of your own. Only built-in ones can be exported."
    )
