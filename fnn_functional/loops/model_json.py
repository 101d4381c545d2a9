"""A model as JSON. Built-in pieces are stored by name and constant; a user's own are code, which is never stored."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any

from fnn_functional.core.errors import look_up
from fnn_functional.nn.activations import ACTIVATION_MAKERS, ACTIVATIONS, SOFTMAX, Activation
from fnn_functional.nn.losses import LOSS_MAKERS, LOSSES, Loss
from fnn_functional.nn.model import Model, mlp
from fnn_functional.nn.pieces import label

_TABLES: dict[type, tuple[Mapping[str, Any], Mapping[str, Callable[[float], Any]]]] = {
    Activation: ({**ACTIVATIONS, "softmax": SOFTMAX}, ACTIVATION_MAKERS),
    Loss: (LOSSES, LOSS_MAKERS),
}


def describe(model: Model) -> dict[str, Any]:
    return {field.name: _described(getattr(model, field.name)) for field in fields(Model)}


def _described(part: Any) -> Any:
    if isinstance(part, tuple):
        return [_described(item) for item in part]
    if isinstance(part, (Activation, Loss)):
        entry = {"name": part.name, "constant": part.constant}
        try:  # a name alone proves nothing, since a user's piece may borrow it
            if _rebuilt(Loss if isinstance(part, Loss) else Activation, entry) == part:
                return entry
        except (TypeError, ValueError):
            pass
        return {"own": label(part)}
    return {"own": getattr(part, "__name__", type(part).__name__)} if callable(part) else part


def _rebuilt(kind: type, entry: Mapping[str, Any]) -> Any:
    plain, makers = _TABLES[kind]
    name, constant, argument = entry["name"], entry["constant"], kind.__name__.lower()
    return look_up(argument, name, plain) if constant is None else look_up(argument, name, makers)(constant)


def _is_own(entry: Any) -> bool:
    return isinstance(entry, dict) and "own" in entry


def rebuild(description: Mapping[str, Any]) -> Model:
    pieces = [*description["hidden"], description["output"], description["loss"], description["init"]]
    if own := dict.fromkeys(f"{piece['own']!r:.40}" for piece in pieces if _is_own(piece)):
        raise ValueError(
            "Its model has pieces of your own, and a file holds no code. Build the model again, and call "
            f"ff.load(path, model=model). The pieces: {', '.join(own)}."
        )
    arguments = {
        **description,
        "hidden": [_rebuilt(Activation, entry) for entry in description["hidden"]],
        "output": _rebuilt(Activation, description["output"]),
        "loss": _rebuilt(Loss, description["loss"]),
    }
    return mlp(**arguments)


def check_matches(model: Model, description: Mapping[str, Any]) -> None:
    """A user's own piece matches any other of theirs, so that renaming a function locks nobody out of a file."""

    def unnamed(entry: Any) -> Any:
        return [unnamed(item) for item in entry] if isinstance(entry, list) else "own" if _is_own(entry) else entry

    for name, given in describe(model).items():
        if unnamed(given) != unnamed(description[name]):
            raise ValueError(f"Its model has {name}={description[name]!r:.100}, but model= has {given!r:.100}.")
