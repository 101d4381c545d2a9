"""A model to and from a PyTorch `Sequential` of stock modules. What would change the outputs is refused by name."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fnn_functional.core.errors import import_extra
from fnn_functional.core.trees import frozen_copy
from fnn_functional.interop.built_ins import built_in_activations
from fnn_functional.nn.activations import ACTIVATION_MAKERS, Activation, activation
from fnn_functional.nn.losses import Loss
from fnn_functional.nn.model import Model, Params, mlp
from fnn_functional.nn.options import LAYER_NORM_EPS
from fnn_functional.nn.params import as_params

if TYPE_CHECKING:
    from torch.nn import Sequential

__all__ = ["from_torch", "to_torch"]

# For each activation: its class in torch.nn, and the settings under which that computes the same.
_MODULES: dict[str, tuple[str, dict[str, Any]]] = {
    "sigmoid": ("Sigmoid", {}),
    "tanh": ("Tanh", {}),
    "selu": ("SELU", {}),
    "relu": ("ReLU", {}),
    "leaky_relu": ("LeakyReLU", {}),
    "elu": ("ELU", {}),
    "gelu": ("GELU", {"approximate": "tanh"}),
    "silu": ("SiLU", {}),
    "softplus": ("Softplus", {"threshold": 40.0}),  # above it torch gives z, which from 40 is right in float64 too
    "softmax": ("Softmax", {"dim": -1}),
}
_CONSTANTS = {"leaky_relu": "negative_slope", "elu": "alpha"}
_NAMES = {kind: name for name, (kind, _) in _MODULES.items()}
_KINDS = ("Sequential", "Linear", "LayerNorm", *_NAMES, "Dropout", "Flatten", "Identity")
_ORDER = ("Linear", "LayerNorm", "activation", "Dropout")


def to_torch(model: Model, params: Params, *, logits: bool = False) -> "Sequential":
    """Return a `Sequential` that computes `forward`, on the CPU and in eval mode, with a copy of the parameters.

    `logits=True` leaves out the output activation, as `CrossEntropyLoss` and `BCEWithLogitsLoss` expect.

    >>> import fnn_functional as ff
    >>> model = ff.mlp((2, 8, 3), loss="ce", dropout=0.1)
    >>> [type(module).__name__ for module in to_torch(model, ff.init(model))]
    ['Linear', 'ReLU', 'Dropout', 'Linear', 'Softmax']
    """
    params, nn, modules = as_params(model, params), _torch().nn, []
    if any(map(model.skips, range(len(model.hidden)))):
        raise ValueError("model: a Sequential of stock modules cannot hold the sums of residual=True. ONNX can.")
    for layer, (name, constants) in enumerate(built_in_activations(model, logits)):
        weight, bias, *norm = params[layer]
        # On the meta device a new module draws no random numbers.
        modules.append(_holding(nn.Linear(*weight.shape, device="meta"), weight.T, bias))
        if norm:
            modules.append(_holding(nn.LayerNorm(len(bias), LAYER_NORM_EPS, device="meta"), *norm))
        if name in _MODULES:
            kind, settings = _MODULES[name]
            modules.append(getattr(nn, kind)(*constants, **settings))
        elif name != "linear":
            raise ValueError(f"model: torch.nn has no module for the activation {name}. ONNX can hold it.")
        if model.dropout and layer < len(model.hidden):
            modules.append(nn.Dropout(model.dropout))
    return nn.Sequential(*modules).eval()


def from_torch(sequential: "Sequential", *, loss: str | Loss | None = None) -> tuple[Model, Params]:
    """Return a model, and a copy of the parameters, whose `forward` is the `Sequential`'s in eval mode.

    Each layer is a Linear, then any of LayerNorm, an activation and Dropout, in that order.
    `loss=None` is ce after a Softmax, bce after a Sigmoid, and otherwise mse. If the Sequential ends in logits,
    `loss="ce"` or `"bce"` adds that loss's output activation; `forward(..., logits=True)` then gives the logits.

    >>> from torch import nn
    >>> from_torch(nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 1), nn.Sigmoid()))[0]
    Model(2-8-1, hidden=tanh, output=sigmoid, loss=bce)
    """
    nn = _torch().nn
    if not isinstance(sequential, nn.Sequential):
        raise TypeError(f"sequential: expected a torch.nn.Sequential; got {type(sequential).__name__}.")
    if nn.modules.module._global_forward_hooks or nn.modules.module._global_forward_pre_hooks:
        raise ValueError("sequential: a global forward hook may change its outputs. Remove the hook.")
    *hidden, last = layers = _layers(sequential)
    _check_options(hidden, last)
    params = _params(layers)
    output = _activation(last["activation"]) if "activation" in last else None
    if loss is None:
        loss = {"softmax": "ce", "sigmoid": "bce"}.get(getattr(output, "name", ""), "mse")
    model = mlp(
        [len(params[0][0]), *(layer[0].shape[1] for layer in params)],
        [_activation(layer["activation"]) if "activation" in layer else "linear" for layer in hidden],
        output,
        loss,
        dropout=_rate(layers[0]),
        layer_norm="LayerNorm" in layers[0],
    )
    return model, frozen_copy(as_params(model, params))


def _torch() -> Any:
    return import_extra("torch", "torch")


def _holding(module: Any, weight: np.ndarray, bias: np.ndarray) -> Any:
    torch = _torch()
    module.weight, module.bias = (torch.nn.Parameter(torch.from_numpy(np.array(a, order="C"))) for a in (weight, bias))
    return module


class _Part(NamedTuple):
    """A module, and the code that reaches it."""

    place: str
    module: Any

    @property
    def kind(self) -> str:
        return type(self.module).__name__

    def refused(self, reason: str) -> ValueError:
        return ValueError(f"{self.place}, {self.kind}: {reason}")


_Layer = dict[str, _Part]  # by the roles in _ORDER


def _parts(part: _Part) -> Iterator[_Part]:
    """The modules that do something to rows, in the order in which they run."""
    nn, module = _torch().nn, part.module
    if type(module) not in [getattr(nn, kind) for kind in _KINDS]:
        if bases := [kind for kind in _KINDS if isinstance(module, getattr(nn, kind))]:
            raise part.refused(f"a subclass may compute anything. Use torch.nn.{bases[0]} itself.")
        raise part.refused(f"has no equal here. The known modules are torch.nn's {', '.join(_KINDS)}.")
    if module._forward_hooks or module._forward_pre_hooks:
        raise part.refused("a forward hook, such as pruning and weight_norm add, may change its outputs. Remove it.")
    if "forward" in vars(module):
        raise part.refused("its forward method has been replaced.")
    if part.kind == "Sequential":
        for index, child in enumerate(module):
            yield from _parts(_Part(f"{part.place}[{index}]", child))
    elif part.kind == "Flatten":
        if module.start_dim not in (1, -1) or module.end_dim not in (1, -1):
            raise part.refused(f"start_dim={module.start_dim} and end_dim={module.end_dim} would not keep the rows.")
    elif part.kind != "Identity" and not (part.kind == "Dropout" and module.p == 0):
        yield part


def _layers(sequential: Any) -> list[_Layer]:
    layers: list[_Layer] = []
    for part in _parts(_Part("sequential", sequential)):
        role = "activation" if part.kind in _NAMES else part.kind
        if role == "Linear":
            layers.append({})
        # Dropout scales each unit by a number that is not negative, so it may as well come before these two.
        later = ["activation"] if part.kind in ("ReLU", "LeakyReLU") else _ORDER[_ORDER.index(role) :]
        if not layers or layers[-1].keys() & later:
            raise part.refused(
                "is out of order. A layer is Linear, then at most one LayerNorm, activation and Dropout."
            )
        layers[-1][role] = part
    if not layers:
        raise ValueError("sequential: has no Linear module.")
    return layers


def _rate(layer: _Layer) -> float:
    return layer["Dropout"].module.p if "Dropout" in layer else 0


def _check_options(hidden: list[_Layer], last: _Layer) -> None:
    """A model has one setting of layer norm and of dropout, for all of its hidden layers."""
    for role in ("LayerNorm", "Dropout"):
        if role in last:
            raise last[role].refused("only hidden layers may have one, and this follows the last Linear.")
        having = [layer[role] for layer in hidden if role in layer]
        if having and (without := [layer["Linear"] for layer in hidden if role not in layer]):
            raise having[0].refused(f"all hidden layers need one, or none; the layer of {without[0].place} has none.")
    for layer in hidden:
        if _rate(layer) != _rate(hidden[0]) or _rate(layer) == 1:
            raise layer["Dropout"].refused(f"all hidden layers need the same rate, below 1; got p={_rate(layer)}.")
        if "activation" in layer and layer["activation"].kind == "Softmax":
            raise layer["activation"].refused("is for the output only.")


def _activation(part: _Part) -> Activation:
    name, module = _NAMES[part.kind], part.module
    if name == "gelu" and module.approximate != "tanh":
        raise part.refused('the exact form differs from ours by up to 5e-4. To accept that, set approximate="tanh".')
    if name == "softplus" and (module.beta != 1 or module.threshold < 20):
        raise part.refused(f"needs beta=1 and a threshold of 20 or more; got {module.extra_repr()}.")
    if name == "softmax" and module.dim not in (1, -1, None):
        raise part.refused(f"needs dim=1 or dim=-1, to work along each row; got dim={module.dim}.")
    try:
        return ACTIVATION_MAKERS[name](getattr(module, _CONSTANTS[name])) if name in _CONSTANTS else activation(name)
    except ValueError as error:
        raise part.refused(str(error)) from None


def _params(layers: list[_Layer]) -> Params:
    params: list[tuple[np.ndarray, ...]] = []
    dtype = layers[0]["Linear"].module.weight.dtype
    for layer in layers:
        linear, norm = layer["Linear"], layer.get("LayerNorm")
        weight = _array(linear, "weight", dtype).T
        if params and len(weight) != len(params[-1][1]):
            raise linear.refused(f"takes {len(weight)} features, but the layer before gives {len(params[-1][1])}.")
        zeros = np.zeros(weight.shape[1], weight.dtype)
        leaves = [weight, _array(linear, "bias", dtype, zeros)]
        if norm:
            if norm.module.eps != LAYER_NORM_EPS or tuple(norm.module.normalized_shape) != zeros.shape:
                raise norm.refused(f"needs shape {zeros.shape} and eps={LAYER_NORM_EPS}; got {norm.module}.")
            leaves += [_array(norm, "weight", dtype, zeros + 1), _array(norm, "bias", dtype, zeros)]
        params.append(tuple(leaves))
    return tuple(params)


def _array(part: _Part, name: str, dtype: Any, absent: Any = None) -> np.ndarray:
    torch, tensor = _torch(), getattr(part.module, name)
    if tensor is None:
        return absent
    if type(tensor) not in (torch.nn.Parameter, torch.Tensor) or tensor.layout != torch.strided or tensor.is_meta:
        raise part.refused(f"its {name} must be a plain dense tensor: not a subclass, sparse, or on the meta device.")
    if tensor.dtype != dtype or dtype not in (torch.float32, torch.float64):
        raise part.refused(f"its {name} is {tensor.dtype}, and all must be float32 or all float64. Call .float().")
    return tensor.numpy(force=True)
