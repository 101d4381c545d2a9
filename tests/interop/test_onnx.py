import itertools
import os
import sys
from dataclasses import replace

import numpy as np
import pytest

import fnn_functional as ff
from fnn_functional.interop.onnx import export
from fnn_functional.nn.activations import ACTIVATIONS

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

EVERY = [*ACTIVATIONS.values(), ff.leaky_relu(0.3), ff.leaky_relu(-2.1), ff.leaky_relu(0), ff.elu(0.7), ff.elu(0)]
MODEL = ff.mlp((3, 4, 2))


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    return np.dtype(request.param)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def exported(path, model, params, **options):
    """The checked file as a function, with the runtime's graph rewrites on, as they are by default."""
    export(path, model, params, **options)
    onnx.checker.check_model(path, full_check=True)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
    return lambda x: session.run(["y"], {"x": x})[0]


def noisy_params(model, dtype):
    """Biases, gains and shifts start at 0 or 1, which would hide a mix-up."""
    params = ff.init(model, dtype=dtype)
    return ff.tree_map(lambda p, noise: p + 0.3 * noise, params, ff.normal(1, params))


def assert_matches(path, model, dtype, **options):
    params = noisy_params(model, dtype)
    run, tolerance = exported(path, model, params, **options), 200 * np.finfo(dtype).eps
    for rows in (1, 37):
        x = ff.normal(rows, np.empty((rows, model.sizes[0]), dtype))
        np.testing.assert_allclose(run(x), ff.forward(model, params, x, **options), tolerance, tolerance, strict=True)
    assert run(x[:0]).shape == (0, model.sizes[-1])


@pytest.mark.parametrize("activation", EVERY, ids=repr)
def test_each_activation_in_a_network(path, dtype, activation, capfd):
    assert_matches(path, ff.mlp((3, 5, 5, 2), activation, activation), dtype)
    assert not capfd.readouterr().err  # the runtime's own warnings


@pytest.mark.parametrize("activation", EVERY, ids=repr)
def test_each_activation_keeps_its_digits_on_extreme_inputs(path, dtype, activation):
    limits = np.finfo(dtype)
    sizes = np.r_[0, np.geomspace(1e-30, 1e30, 241), np.linspace(0.1, 110, 300), 700, 750, limits.max, np.inf, np.nan]
    x = np.r_[sizes, -sizes].astype(dtype)[:, None]
    model, params = ff.mlp((1, 1), output=activation), ((np.ones((1, 1), dtype), np.zeros(1, dtype)),)
    with np.errstate(all="ignore"):
        expected = ff.forward(model, params, x)
    # Near its zeros, the runtime's own Sin is right to a few roundings of 1, not of its result.
    floor = 4 * limits.eps if activation.name == "sin" else 200 * limits.tiny
    np.testing.assert_allclose(exported(path, model, params)(x), expected, 10 * limits.eps, floor)


def test_softmax_on_extreme_logits(path, dtype):
    model, params = ff.mlp((2, 2), loss="ce"), ((np.eye(2, dtype=dtype), np.zeros(2, dtype)),)
    x = np.array([[0, 1], [1000, 1001], [900, -900], [-3e38, 3e38], [0, -60], [np.nan, 0]], dtype)
    limits = np.finfo(dtype)
    np.testing.assert_allclose(exported(path, model, params)(x), ff.forward(model, params, x), 10 * limits.eps, 1e-37)


@pytest.mark.parametrize(("layer_norm", "residual", "logits"), list(itertools.product((False, True), repeat=3)))
def test_each_option(path, dtype, layer_norm, residual, logits):
    options = {"layer_norm": layer_norm, "residual": residual, "dropout": 0.5, "l1": 0.1, "l2": 0.1}
    model = ff.mlp((4, 4, 6, 6, 6), ("gelu", "linear", "silu"), loss="ce", init="orthogonal", **options)
    assert_matches(path, model, dtype, logits=logits)


@pytest.mark.parametrize("scale", [0, 1e-20, 1e-3, 1e15])
def test_layer_norm_of_flat_tiny_and_huge_rows(path, dtype, scale):
    model = ff.mlp((3, 8, 2), "linear", layer_norm=True)
    params, x = ff.init(model, dtype=dtype), scale * ff.normal(0, np.empty((5, 3), dtype))
    expected = ff.forward(model, params, x)
    tolerance = 100 * np.finfo(dtype).eps * np.abs(expected).max()
    np.testing.assert_allclose(exported(path, model, params)(x), expected, 0, tolerance)


def test_parameters_as_users_hold_them_give_the_same_file(path):
    params = noisy_params(MODEL, "float64")
    export(path, MODEL, params)
    clean = path.read_bytes()
    for held in (np.asfortranarray, np.ndarray.tolist, lambda leaf: np.repeat(leaf, 2, axis=0)[::2]):
        export(str(path), MODEL, ff.tree_map(held, params))
        assert path.read_bytes() == clean


def test_the_function_counts_and_not_its_name(path, dtype):
    disguised = replace(ff.leaky_relu(0.3), name="elu", constant=5.0)
    own_loss = ff.Loss(lambda prediction, y: prediction.sum(axis=1))
    assert_matches(path, ff.mlp((3, 4, 2), disguised, ff.Activation(np.tanh, name="relu"), own_loss), dtype)


class Doubled(ff.Activation):
    def forward(self, z):
        return 2 * super().forward(z)


@pytest.mark.parametrize(
    "own",
    [
        ff.Activation(np.cos),
        ff.Activation(np.abs, name="relu"),
        replace(ff.activation("elu"), value=np.exp),
        Doubled(np.tanh, name="tanh"),
    ],
    ids=repr,
)
def test_an_activation_of_ones_own_is_refused_by_name(path, own):
    path.write_bytes(b"earlier")
    for place, model in [
        (r"hidden\[1\]", ff.mlp((2, 2, 2, 2), ("relu", own))),
        ("output", ff.mlp((2, 2), output=own)),
    ]:
        with pytest.raises(ValueError, match=f"model.{place}: '{own.name or 'cos'}.* of your own"):
            export(path, model, ff.init(model))
    assert path.read_bytes() == b"earlier"
    assert_matches(path, model, np.dtype("float64"), logits=True)


def test_a_write_that_fails_leaves_the_earlier_file(path):
    resource = pytest.importorskip("resource")
    path.write_bytes(b"earlier")
    model, limits = ff.mlp((600, 600)), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            export(path, model, ff.init(model))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == b"earlier" and os.listdir(path.parent) == [path.name]


def test_a_private_file_stays_private_and_a_link_stays_a_link(path):
    path.touch(0o600)
    link = path.with_name("latest.json")  # onnx.save would write text for this ending
    link.symlink_to(path)
    export(link, MODEL, ff.init(MODEL))
    onnx.checker.check_model(path)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600


def test_bad_arguments_write_nothing(path):
    params, huge = ff.init(MODEL), (np.broadcast_to(0.0, (2**14, 2**14)), np.zeros(2**14))
    for arguments, error, message in [
        ((MODEL, params, path), TypeError, "path: "),
        ((path, MODEL, params[:1]), ValueError, "params: "),
        ((path, ff.mlp(huge[0].shape), (huge,)), ValueError, "under 2 GiB"),
        ((path / "missing.onnx", MODEL, params), FileNotFoundError, "path: "),
        ((path.parent, MODEL, params), IsADirectoryError, "path: "),
    ]:
        with pytest.raises(error, match=message):
            export(*arguments)
    assert not os.listdir(path.parent)


def test_a_missing_extra_gives_the_install_command(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ModuleNotFoundError, match=r'pip install "\.\[onnx\]"'):
        export(path, MODEL, ff.init(MODEL))


def test_layer_norm_of_rows_whose_squares_overflow(path, dtype):
    model = ff.mlp((3, 6, 2), "tanh", layer_norm=True)
    params, tolerance = noisy_params(model, dtype), 200 * np.finfo(dtype).eps
    x = ff.normal(0, np.zeros((2, 3), dtype)) * np.array([[np.finfo(dtype).max ** 0.8], [1]], dtype)
    np.testing.assert_allclose(exported(path, model, params)(x), ff.forward(model, params, x), tolerance, tolerance)
