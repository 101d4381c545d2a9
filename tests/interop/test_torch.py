import sys
from collections import OrderedDict

import numpy as np
import pytest

import fnn_functional as ff
from fnn_functional.interop.torch import from_torch, to_torch
from fnn_functional.nn.activations import ACTIVATIONS

torch = pytest.importorskip("torch")
prune = pytest.importorskip("torch.nn.utils.prune")
nn = torch.nn

EVERY = [*(ACTIVATIONS[name] for name in ACTIVATIONS if name != "sin"), ff.leaky_relu(-0.3), ff.elu(0.7)]
X = ff.normal(0, np.empty((9, 4))) * np.geomspace(0.1, 30, 9)[:, None]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    return request.param


def square():
    return nn.Linear(4, 4)


def around(*modules):
    return nn.Sequential(square(), *modules, square())


def noisy_params(model, dtype="float64"):
    params = ff.init(model, dtype=dtype)
    return ff.tree_map(lambda p, noise: p + 0.3 * noise, params, ff.normal(1, params))


def assert_same_outputs(sequential, model, params, **options):
    x = X.astype(params[0][0].dtype)
    expected = ff.forward(model, params, x, **options)
    tolerance = 100 * np.finfo(x.dtype).eps * np.abs(expected).max()
    np.testing.assert_allclose(sequential(torch.from_numpy(x)).detach().numpy(), expected, 0, tolerance, strict=True)


def assert_round_trip(model, dtype):
    params = noisy_params(model, dtype)
    sequential = to_torch(model, params)
    assert_same_outputs(sequential, model, params)
    model_again, params_again = from_torch(sequential)
    assert model_again == model
    ff.tree_map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), params_again, params)


@pytest.mark.parametrize("activation", EVERY, ids=repr)
def test_each_activation_goes_there_and_back(activation, dtype):
    loss = "bce" if activation.name == "sigmoid" else "mse"
    assert_round_trip(ff.mlp((4, 4, 5, 2), activation, activation, loss), dtype)


@pytest.mark.parametrize("layer_norm", [False, True])
@pytest.mark.parametrize("dropout", [0, 0.25])
def test_each_option_goes_there_and_back(layer_norm, dropout, dtype):
    hidden = ("gelu", "linear", "tanh")
    assert_round_trip(ff.mlp((4, 6, 5, 5, 3), hidden, loss="ce", layer_norm=layer_norm, dropout=dropout), dtype)


def test_logits_give_the_same_cost_and_gradient():
    model, y = ff.mlp((4, 6, 3), "silu", loss="ce", layer_norm=True, residual=True), np.arange(9) % 3
    params = noisy_params(model)
    sequential = to_torch(model, params, logits=True)  # no two widths match, so residual adds nothing
    cost = nn.CrossEntropyLoss()(sequential(torch.from_numpy(X)), torch.from_numpy(y))
    cost.backward()
    expected, grads = ff.value_and_grad(model, params, X, y)
    assert cost.item() == pytest.approx(expected, rel=1e-12)
    for parameter, grad in zip(sequential.parameters(), ff.tree_leaves(grads), strict=True):
        np.testing.assert_allclose(parameter.grad.numpy(), grad.T, atol=1e-12)
    assert_same_outputs(sequential, *from_torch(sequential))
    assert_same_outputs(sequential, *from_torch(sequential, loss="ce"), logits=True)
    assert from_torch(sequential, loss="ce")[0].output == model.output


ACCEPTED = {
    "one layer": lambda: nn.Sequential(nn.Linear(4, 1)),
    "no bias": lambda: nn.Sequential(nn.Linear(4, 3, bias=False), nn.ELU(0.5), nn.Linear(3, 2, bias=False)),
    "nested": lambda: nn.Sequential(nn.Sequential(square(), nn.Sequential()), nn.Sequential(nn.Tanh(), around())),
    "named": lambda: nn.Sequential(OrderedDict(z=square(), m=nn.ReLU(inplace=True), a=square())),
    "shared modules": lambda: nn.Sequential(*[square(), nn.SiLU()] * 3),
    "idle modules": lambda: nn.Sequential(nn.Flatten(), nn.Dropout(0), square(), nn.Identity(), nn.Softmax(1)),
    "plain layer norm": lambda: around(nn.LayerNorm(4, elementwise_affine=False), nn.SELU()),
    "layer norm with no shift": lambda: around(nn.LayerNorm(4, bias=False)),
    "dropout before relu": lambda: around(nn.Dropout(0.5), nn.ReLU()),
}


@pytest.mark.parametrize("name", ACCEPTED)
def test_sequentials_as_people_write_them(name, dtype):
    sequential = ACCEPTED[name]().to(getattr(torch, dtype))
    model, params = from_torch(sequential)
    assert sequential.training and params[0][0].dtype == dtype
    assert_same_outputs(sequential.eval(), model, params)


def test_torchs_default_softplus_is_as_close_as_the_docs_say():
    sequential = nn.Sequential(nn.Linear(1, 1, bias=False), nn.Softplus()).double()
    nn.init.ones_(sequential[0].weight)
    x = np.linspace(-50, 50, 10_001)[:, None]
    errors = sequential(torch.from_numpy(x)).detach().numpy() - ff.forward(*from_torch(sequential), x)
    assert 1e-9 < np.abs(errors).max() < 2.1e-9


def test_no_memory_is_shared_and_no_random_number_is_drawn():
    model = ff.mlp((4, 1, 1), layer_norm=True, dropout=0.5)  # the transpose of one column needs no copy
    params, random_state = noisy_params(model), torch.get_rng_state()
    sequential = to_torch(model, params)
    copies = ff.tree_leaves(from_torch(sequential)[1])
    assert torch.equal(torch.get_rng_state(), random_state)
    for parameter, *ours in zip(sequential.parameters(), ff.tree_leaves(params), copies, strict=True):
        assert parameter.requires_grad and parameter.is_contiguous()
        assert not any(np.shares_memory(parameter.detach().numpy(), leaf) for leaf in ours)
    assert all(leaf.flags.c_contiguous and not leaf.flags.writeable for leaf in copies)


class Linear(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


def changed(module, change):
    change(module)
    return module


def hooked(module):
    return changed(module, lambda module: module.register_forward_hook(lambda module, x, out: 2 * out))


REFUSED = [
    (lambda: around(nn.GELU()), r"sequential\[1\], GELU: the exact form"),
    (lambda: around(nn.Sequential(nn.Identity(), nn.Mish())), r"sequential\[1\]\[1\], Mish: has no equal"),
    (lambda: around(nn.BatchNorm1d(4)), "BatchNorm1d: has no equal"),
    (lambda: around(nn.ReLU6()), "ReLU6: has no equal"),
    (lambda: around(nn.AlphaDropout()), "AlphaDropout: has no equal"),
    (lambda: around(Linear(4, 4)), "Linear: a subclass"),
    (lambda: around(nn.LazyLinear(4)), "LazyLinear: a subclass"),
    (lambda: around(nn.utils.parametrizations.weight_norm(square())), "ParametrizedLinear: a subclass"),
    (lambda: around(Residual(square())), "Residual: a subclass"),
    (lambda: Residual(square()), "sequential, Residual: a subclass"),
    (lambda: hooked(around()), "sequential, Sequential: a forward hook"),
    (lambda: around(hooked(nn.Identity())), "Identity: a forward hook"),
    (lambda: around(prune.l1_unstructured(square(), "weight", 0.5)), "Linear: a forward hook"),
    (lambda: around(changed(nn.ReLU(), lambda m: setattr(m, "forward", torch.abs))), "ReLU: .* replaced"),
    (lambda: around(nn.Softplus(beta=2)), "Softplus: .*beta=2"),
    (lambda: around(nn.Softplus(threshold=5)), "Softplus: .*threshold=5"),
    (lambda: around(nn.ELU(-1)), "ELU: alpha"),
    (lambda: around(nn.Softmax(1)), "Softmax: is for the output"),
    (lambda: nn.Sequential(square(), nn.Softmax(0)), "Softmax: .*dim=0"),
    (lambda: around(nn.Flatten(0)), "Flatten: start_dim=0"),
    (lambda: around(nn.LayerNorm(4, eps=1e-6)), "LayerNorm: .*eps=1e-06"),
    (lambda: around(nn.LayerNorm((9, 4))), r"LayerNorm: needs shape \(4,\)"),
    (lambda: around(nn.ReLU(), nn.LayerNorm(4)), r"\[2\], LayerNorm: is out of order"),
    (lambda: around(nn.Dropout(), nn.LayerNorm(4)), "LayerNorm: is out of order"),
    (lambda: around(nn.Dropout(), nn.Tanh()), "Tanh: is out of order"),
    (lambda: around(nn.Tanh(), nn.ReLU()), "ReLU: is out of order"),
    (lambda: around(nn.Dropout(), nn.ReLU(), nn.Dropout()), r"\[3\], Dropout: is out of order"),
    (lambda: nn.Sequential(nn.Dropout(), square()), r"\[0\], Dropout: is out of order"),
    (lambda: nn.Sequential(square(), nn.LayerNorm(4)), "LayerNorm: only hidden"),
    (lambda: nn.Sequential(square(), nn.Dropout()), "Dropout: only hidden"),
    (lambda: around(square(), nn.LayerNorm(4)), r"LayerNorm: all hidden .*sequential\[0\] has none"),
    (lambda: around(nn.Dropout(), square()), r"Dropout: all hidden .*sequential\[2\] has none"),
    (lambda: around(nn.Dropout(0.5), square(), nn.Dropout(0.1)), "Dropout: .*same rate.*0.1"),
    (lambda: around(nn.Dropout(1)), "Dropout: .*below 1"),
    (lambda: around(nn.Linear(5, 4)), "Linear: takes 5 features"),
    (lambda: around().half(), "Linear: its weight is torch.float16"),
    (lambda: around().bfloat16(), "torch.bfloat16"),
    (lambda: around(square().double()), r"\[1\], Linear: its weight is torch.float64"),
    (lambda: around().to("meta"), "Linear: .*meta device"),
    (lambda: nn.Sequential(), "no Linear"),
]


@pytest.mark.parametrize(("make", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_what_would_differ_is_refused_by_name(make, message):
    sequential = make()
    with pytest.raises(ValueError, match=message):
        from_torch(sequential)


def test_a_global_hook_is_refused():
    hook = nn.modules.module.register_module_forward_hook(lambda module, x, out: 2 * out)
    with hook, pytest.raises(ValueError, match="global forward hook"):
        from_torch(around())


def test_bad_arguments():
    with pytest.raises(TypeError, match="sequential: .*got OrderedDict"):
        from_torch(around().state_dict())
    with pytest.raises(ValueError, match="ce needs softmax; got tanh"):
        from_torch(nn.Sequential(square(), nn.Tanh()), loss="ce")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hidden": "sin"}, "no module for the activation sin"),
        ({"residual": True}, "residual=True"),
        ({"hidden": ff.Activation(np.abs, name="relu")}, r"model.hidden\[0\]: 'relu' is an activation of your own"),
    ],
)
def test_what_stock_modules_cannot_hold_is_refused_by_name(options, message):
    model = ff.mlp((4, 4, 2), **options)
    with pytest.raises(ValueError, match=message):
        to_torch(model, ff.init(model))


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ModuleNotFoundError, match=r'pip install "\.\[torch\]"'):
        to_torch(ff.mlp((1, 1)), ff.init(ff.mlp((1, 1))))
