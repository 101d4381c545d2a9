"""Export to ONNX, so that a model runs without Python.

ONNX Runtime has no float64 kernel for LeakyRelu, Elu, Selu or Softplus, its Sigmoid rounds small probabilities to 0,
and an attribute holds only float32. So these and layer norm are written out in operators that have no such limits.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fnn_functional.core.errors import import_extra
from fnn_functional.interop.built_ins import BuiltIn, built_in_activations
from fnn_functional.loops.archive import as_path, replacing
from fnn_functional.nn.activations import GELU_CUBIC, GELU_SCALE, SELU_ALPHA, SELU_SCALE
from fnn_functional.nn.model import Model, Params
from fnn_functional.nn.options import LAYER_NORM_EPS, squaring_limits
from fnn_functional.nn.params import as_params

__all__ = ["export"]

_OPSET, _IR_VERSION = 17, 8  # fixed, since the newest that onnx can write is often ahead of what runtimes can read
_MOST_BYTES = 2**31 - 2**24  # a file holds under 2 GiB; the rest is room for the graph


def export(path: str | os.PathLike[str], model: Model, params: Params, *, logits: bool = False) -> None:
    """Write `forward`, without dropout, as an ONNX file. If that fails, an earlier file at `path` is left whole.

    The input "x" is (rows, inputs) and the output "y" is (rows, outputs), in the parameters' dtype, for any number of
    rows. `logits=True` leaves out the output activation. Activations must be built in.

    >>> import onnx, tempfile, fnn_functional as ff
    >>> model = ff.mlp((2, 8, 3), loss="ce")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     export(f"{folder}/model.onnx", model, ff.init(model))
    ...     [node.op_type for node in onnx.load(f"{folder}/model.onnx").graph.node]
    ['Gemm', 'Relu', 'Gemm', 'Softmax']
    """
    target = as_path("path", path)
    params = as_params(model, params)
    activations = built_in_activations(model, logits)
    if (size := sum(leaf.nbytes for layer in params for leaf in layer)) > _MOST_BYTES:
        raise ValueError(f"params: an ONNX file holds under 2 GiB; these take {size / 2**30:.2f} GiB.")
    content = _serialized(model, _network(model, params, activations))
    with replacing(target) as file:
        file.write(content)


@dataclass
class _Graph:
    """A graph in the making. Its values are known by name."""

    dtype: np.dtype
    nodes: list[tuple[str, list[str], str, dict[str, Any]]] = field(default_factory=list)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)

    def array(self, name: str, value: Any) -> str:
        self.arrays[name] = np.asarray(value, self.dtype)
        return name

    def __call__(self, operator: str, *inputs: str | float, **attributes: Any) -> str:
        """Add a node, and return the name of its result."""
        names = [value if isinstance(value, str) else self.array(f"constant_{value}", value) for value in inputs]
        result = f"{operator.lower()}_{len(self.nodes)}"
        self.nodes.append((operator, names, result, attributes))
        return result


def _network(model: Model, params: Params, activations: list[BuiltIn]) -> _Graph:
    op, x = _Graph(params[0][0].dtype), "x"
    for layer, (leaves, (name, constants)) in enumerate(zip(params, activations, strict=True)):
        roles = zip(("weight", "bias", "gain", "shift"), leaves, strict=False)
        weight, bias, *norm = (op.array(f"{role}_{layer}", leaf) for role, leaf in roles)
        z = op("Gemm", x, weight, bias)
        out = _ACTIVATIONS[name](op, _layer_norm(op, z, *norm) if norm else z, *constants)
        x = op("Add", x, out) if layer < len(model.hidden) and model.skips(layer) else out
    return op


def _serialized(model: Model, graph: _Graph) -> bytes:
    onnx = import_extra("onnx", "onnx")
    helper, last = onnx.helper, graph.nodes[-1][2]
    nodes = [
        helper.make_node(operator, inputs, ["y" if result == last else result], name=result, **attributes)
        for operator, inputs, result, attributes in graph.nodes
    ]
    x, y = (
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(graph.dtype), ["rows", width])
        for name, width in (("x", model.sizes[0]), ("y", model.sizes[-1]))
    )
    arrays = [onnx.numpy_helper.from_array(array, name) for name, array in graph.arrays.items()]
    return helper.make_model(
        helper.make_graph(nodes, "mlp", [x], [y], arrays),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="fnn_functional",
        doc_string=repr(model),
    ).SerializeToString()


def _layer_norm(op: _Graph, z: str, gain: str, shift: str) -> str:
    centred = op("Sub", z, op("ReduceMean", z, axes=[1]))
    safe, shrink = squaring_limits(op.dtype)
    scale = op("Where", op("Greater", op("ReduceMax", op("Abs", centred), axes=[1]), safe), shrink, 1)
    scaled, eps = op("Mul", centred, scale), op("Mul", op("Mul", scale, LAYER_NORM_EPS), scale)
    variance = op("ReduceMean", op("Mul", scaled, scaled), axes=[1])
    normalized = op("Div", scaled, op("Sqrt", op("Add", variance, eps)))
    return op("Add", op("Mul", normalized, gain), shift)


def _sigmoid(op: _Graph, z: str) -> str:
    return op("Reciprocal", op("Add", op("Exp", op("Neg", z)), 1))


def _leaky_relu(op: _Graph, z: str, slope: float) -> str:
    return op("Where", op("Greater", z, 0), z, op("Mul", z, slope))


def _elu(op: _Graph, z: str, alpha: float) -> str:
    # ONNX has no expm1. exp(z) - 1 = tanh(z / 2) (exp(z) + 1), which keeps its digits near 0.
    expm1 = op("Mul", op("Tanh", op("Mul", z, 0.5)), op("Add", op("Exp", z), 1))
    return op("Where", op("Greater", z, 0), z, op("Mul", expm1, alpha))


def _gelu(op: _Graph, z: str) -> str:
    bend = op("Add", op("Mul", op("Mul", z, z), GELU_CUBIC), 1)
    return op("Mul", z, _sigmoid(op, op("Mul", op("Mul", z, GELU_SCALE), bend)))


def _softplus(op: _Graph, z: str) -> str:
    # ONNX has no log1p. Take the log of the rounded sum, less the share of it that rounding added.
    small = op("Exp", op("Neg", op("Abs", z)))
    total = op("Add", small, 1)
    rounding = op("Sub", op("Sub", total, 1), small)
    return op("Add", op("Relu", z), op("Sub", op("Log", total), op("Div", rounding, total)))


_ACTIVATIONS: dict[str, Callable[..., str]] = {
    "linear": lambda op, z: z,
    "sigmoid": _sigmoid,
    "tanh": lambda op, z: op("Tanh", z),
    "sin": lambda op, z: op("Sin", z),
    "selu": lambda op, z: op("Mul", _elu(op, z, SELU_ALPHA), SELU_SCALE),
    "relu": lambda op, z: op("Relu", z),
    "leaky_relu": _leaky_relu,
    "elu": _elu,
    "gelu": _gelu,
    "silu": lambda op, z: op("Mul", z, _sigmoid(op, z)),
    "softplus": _softplus,
    "softmax": lambda op, z: op("Softmax", z, axis=1),
}
