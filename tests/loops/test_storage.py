import io
import json
import os
import pickle
import stat
import struct
import tracemalloc
import zipfile
from collections import namedtuple
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import fnn_functional as ff
from fnn_functional.nn.activations import ACTIVATIONS
from fnn_functional.nn.losses import LOSSES
from tests.loops.jobs import LINE, MODEL, OPTIMIZER, PARAMS, ROOT, assert_close, bits, fit, line


class Pair(NamedTuple):
    left: object
    right: object


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved"


def round_trip(path, model, value):
    ff.save(path, model, value)
    return ff.load(path)


@pytest.mark.parametrize("value", [PARAMS, ff.start(OPTIMIZER, PARAMS, 2**63 - 1), fit(tol=0), fit(epochs=0)])
def test_params_states_and_runs_come_back_the_same_and_read_only(value, path):
    model, loaded = round_trip(path, MODEL, value)
    assert (model, bits(loaded)) == (MODEL, bits(value))
    assert not any(leaf.flags.writeable for leaf in ff.tree_leaves(getattr(loaded, "params", loaded)))


DTYPES = st.sampled_from(["bool", "uint8", "int64", "uint64", "float16", "float32", "float64", "complex64"])
KEYS = st.one_of(st.text(), st.sampled_from(["array", "dict"]), st.integers(), st.none(), st.tuples(st.integers()))
TREES = st.recursive(
    st.one_of(
        *(st.none(), st.booleans(), st.integers(), st.floats(), st.text()),
        DTYPES.map(np.dtype).flatmap(npst.from_dtype).map(lambda number: np.array(number)[()]),
        npst.arrays(DTYPES, npst.array_shapes(min_dims=0, min_side=0, max_side=3)).map(np.transpose),
    ),
    lambda trees: st.one_of(
        st.lists(trees), st.lists(trees).map(tuple), st.dictionaries(KEYS, trees), st.builds(Pair, trees, trees)
    ),
    max_leaves=12,
)


@given(tree=TREES)
def test_any_tree_comes_back_the_same(tree, path):
    model, loaded = round_trip(path, None, tree)
    assert (model, bits(loaded)) == (None, bits(tree))


def test_each_kind_of_leaf_keeps_its_type(path):
    strided = np.arange(24.0).reshape(4, 6)[::-2, 1::2]
    leaves = [1, 1.0, True, 2**80, -0.0, np.nan, -np.inf, np.float64(1), np.int32(1), np.array(1), strided, '"\n\ud800']
    tree = {"z": leaves, 1: Pair((), []), "1": {"state": ff.start(OPTIMIZER, PARAMS), "run": fit()}}
    loaded = round_trip(path, MODEL, tree)[1]
    assert (bits(loaded), list(loaded)) == (bits(tree), list(tree))


def test_a_named_tuple_whose_class_is_gone_keeps_its_names(path):
    moments = namedtuple("Moments", ["mean", "count"])
    first, second = round_trip(path, None, [moments(0.5, 2), moments(1.5, 3)])[1]
    assert (type(first).__name__, first.mean, second.count, type(first)) == ("Moments", 0.5, 3, type(second))


@pytest.mark.parametrize(
    "model",
    [
        *[ff.mlp((2, 3, 2), name, name) for name in ACTIVATIONS],
        *[ff.mlp((2, 2), loss=name) for name in LOSSES],
        *[ff.mlp((2, 2), loss=loss) for loss in (ff.huber(0.3), ff.ce(0.1), ff.bce(1 / 3))],
        ff.mlp((2, 3, 3, 3, 1), (ff.leaky_relu(0.123456789), ff.leaky_relu(0), ff.elu(2))),
        ff.mlp((2, 2, 1), init="orthogonal", l1=0.1, l2=0.2, dropout=0.3, layer_norm=True, residual=True),
    ],
    ids=repr,
)
def test_built_in_models_need_no_code(model, path):
    assert round_trip(path, model, ff.init(model))[0] == model


@pytest.mark.parametrize(
    "pieces",
    [
        {"hidden": ff.Activation(lambda z: z * z)},
        {"hidden": ff.Activation(np.sin, np.cos, name="relu")},
        {"hidden": replace(ff.activation("relu"), derivative=np.ones_like)},
        {"output": replace(ff.leaky_relu(0.2), constant=0.3)},
        {"loss": ff.Loss(lambda p, y: (p - y).sum(axis=1), name="huber", constant=-1)},
        {"init": lambda key, shape: np.ones(shape)},
    ],
)
def test_a_users_pieces_are_passed_to_load(pieces, path):
    model = ff.mlp((2, 3, 1), **pieces)
    ff.save(path, model, ff.init(model))
    with pytest.raises(ValueError, match=r"pieces of your own.*model=model"):
        ff.load(path)
    assert bits(ff.load(path, model=model)) == bits((model, ff.init(model)))
    for other in (ff.mlp((2, 3, 1)), ff.mlp((2, 4, 1), **pieces), ff.mlp((2, 3, 1), l2=1, **pieces)):
        with pytest.raises(ValueError, match="but model= has"):
            ff.load(path, model=other)


def test_version_1_still_loads_and_trains():
    model, run = ff.load(ROOT / "tests/data/version-1.npz")
    assert model == ff.mlp((1, 1), output=ff.leaky_relu(0.25), loss=ff.huber(8.0))
    assert (run.epochs, run.best_epoch, run.stopped, run.state.step, run.state.seed) == (2, 1, "epochs", 2, 7)
    # Two steps of momentum 0.5 at rate 0.25 towards y = 5 at x = 1, from a weight of 1: the errors are -4, -2 and 0.
    assert bits(run.params) == bits(line(3, 2))
    assert {name: list(costs) for name, costs in run.history.items()} == {"cost": [8, 2], "validation_cost": [2, 0]}
    assert_close(ff.train(model, ff.sgd(0.25, 0.5), run, [[1]], [5], epochs=3, engine="numpy").params, line(3.5, 2.5))


def test_numpy_and_json_alone_can_read_a_file(path):
    ff.save(path, LINE, line(3, 2))
    with np.load(path, allow_pickle=False) as file:
        header = json.loads(file["header"].tobytes())
        assert (header["format"], file["0"].tolist(), file["1"].tolist()) == (1, [[3]], [2])
    assert header["value"] == {"tuple": [{"tuple": [{"array": 0}, {"array": 1}]}]}


# Writing


@pytest.mark.parametrize("name", ["plain", "net.ckpt", "a b é.npz", "n" * 250])
def test_the_path_is_used_as_given(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert round_trip(name, None, 1) == (None, 1)
    assert os.listdir() == [name]


@pytest.mark.skipif(os.name != "posix", reason="links and modes")
def test_links_and_permissions_are_kept_and_special_files_are_refused(path, tmp_path):
    ff.save(path, None, 1)
    path.chmod(0o600)
    (tmp_path / "link").symlink_to(path)
    ff.save(tmp_path / "link", None, 2)
    assert (ff.load(path)[1], stat.S_IMODE(path.stat().st_mode)) == (2, 0o600)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="not a plain file"):
        ff.save(tmp_path / "pipe", None, 1)


def nested(depth):
    return reduce(lambda tree, _: [tree], range(depth), 0)


@pytest.mark.parametrize(
    ("model", "value", "error", "message"),
    [
        (None, {"f": [len]}, TypeError, r"value\['f'\]\[0\]: only numbers"),
        (None, np.array([None]), TypeError, "ndarray of object"),
        (None, np.ma.masked_equal([1, 2], 1), TypeError, "MaskedArray"),
        (None, nested(65), ValueError, "nested more than 64"),
        (LINE, PARAMS, ValueError, "params: the model has 1 layers"),
        (LINE, ff.start(OPTIMIZER, PARAMS), ValueError, "params: the model has 1 layers"),
        (LINE, fit(), ValueError, "params: the model has 1 layers"),
        (PARAMS, MODEL, TypeError, "model: expected"),
        (None, ff.State(1.0, (), -1, 0), ValueError, "step and seed"),
        (None, replace(fit(), history={"cost": [1.0]}), ValueError, "do not fit"),
    ],
)
def test_what_could_not_be_loaded_is_not_saved(model, value, error, message, path):
    ff.save(path, None, nested(64))
    with pytest.raises(error, match=message):
        ff.save(path, model, value)
    assert ff.load(path)[1] == nested(64)


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_write_that_fails_leaves_the_earlier_file_and_nothing_else(error, path, monkeypatch):
    def fail(descriptor):
        raise error

    ff.save(path, None, 1)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(error)):
        ff.save(path, None, 2)
    assert (ff.load(path)[1], list(path.parent.iterdir())) == (1, [path])


def test_bad_paths(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        ff.load(tmp_path / "absent")
    with pytest.raises(FileNotFoundError, match="path: the folder"):
        ff.save(tmp_path / "absent/file", None, 1)
    for folder in (tmp_path, f"{tmp_path}/new/", ""):
        with pytest.raises(IsADirectoryError, match="path: "):
            ff.save(folder, None, 1)
    with pytest.raises(TypeError, match="path: "):
        ff.save(MODEL, PARAMS, "file")


# Bad files


def test_a_file_cut_off_anywhere_is_refused(path):
    ff.save(path, LINE, line(3, 2))
    for length in reversed(range(path.stat().st_size)):
        os.truncate(path, length)
        with pytest.raises(ValueError, match="cut off"):
            ff.load(path)


@pytest.mark.parametrize("flip", [0x01, 0xFF])
def test_no_changed_byte_gives_another_result(flip, path):
    ff.save(path, LINE, line(3, 2))
    whole, refused = path.read_bytes(), 0
    with path.open("r+b", buffering=0) as file:
        for place, byte in enumerate(whole):
            file.seek(0)
            file.write(whole[:place] + bytes([byte ^ flip]) + whole[place + 1 :])
            try:
                assert bits(ff.load(path)) == bits((LINE, line(3, 2)))  # a date, say, does not matter
            except ValueError as error:
                assert "cannot load" in str(error)
                refused += 1
    assert refused > len(whole) / 2


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def rewrite(path, header=lambda text: text, compression=zipfile.ZIP_STORED, **members):
    with zipfile.ZipFile(path) as archive:
        kept = {name.removesuffix(".npy"): archive.read(name) for name in archive.namelist()}
    text = header(np.load(io.BytesIO(kept["header"])).tobytes().decode())
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in {**kept, "header": npy(np.frombuffer(text.encode(), np.uint8)), **members}.items():
            archive.writestr(f"{name}.npy", content)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format":1', '"format":2', "newer format 2.*Upgrade"),
        ('"format":1', '"format":"1"', "not a file from ff.save"),
        ('"maker":"fnn_functional"', '"maker":"another"', "not a file from ff.save"),
        ('"value":', '"value"', "corrupt"),
        ('"value":', '"other":', "corrupt"),
        ('"sizes":[3,6,3]', '"sizes":[3,1000000000000,3]', "expected shapes"),
        ('"tanh"', '"swish"', "unknown name 'swish'"),
        ('{"array":0}', '{"array":-1}', "corrupt"),
        ('{"array":0}', '{"array":1000}', "corrupt"),
        ('{"array":0}', '{"pickle":0}', "corrupt"),
        ('"step":18', '"step":1e3', "step and seed"),
        ('"stopped":"epochs"', '"stopped":"bored"', "do not fit"),
        ('["cost",', '["price",', "do not fit"),
        pytest.param('{"array":0}', '{"list":[' * 70 + "]}" * 70, "nested too deeply", id="deep"),
        pytest.param('{"array":0}', "[" * 10**5 + "]" * 10**5, "nested too deeply", id="deeper"),
    ],
)
def test_a_bad_header_is_refused(old, new, message, path):
    ff.save(path, MODEL, fit())
    rewrite(path, lambda text: text.replace(old, new, 1))
    with pytest.raises(ValueError, match=f"path: cannot load .*saved.*{message}"):
        ff.load(path)


def test_any_wrong_entry_in_the_header_is_a_value_error_or_harmless(path):
    def variants(node):
        yield from (None, -1, "x", [[]], {})
        if isinstance(node, dict):
            yield from ({**node, key: new} for key in node for new in variants(node[key]))
        elif isinstance(node, list):
            yield from ([*node[:i], new, *node[i + 1 :]] for i in range(len(node)) for new in variants(node[i]))

    whole, refused = (ROOT / "tests/data/version-1.npz").read_bytes(), 0
    for header in variants(json.loads(np.load(io.BytesIO(whole))["header"].tobytes())):
        path.write_bytes(whole)
        rewrite(path, lambda text, header=header: json.dumps(header))
        try:
            repr(ff.load(path))
        except ValueError:
            refused += 1
    assert refused > 200


def test_absurd_sizes_are_refused_without_taking_the_memory(path):
    def huge_shape():
        shape = {"descr": "<f8", "fortran_order": False, "shape": (10**5, 10**4)}
        np.lib.format.write_array_header_1_0(buffer := io.BytesIO(), shape)
        rewrite(path, **{"0": buffer.getvalue() + bytes(8)})

    def huge_member():
        content = bytearray(path.read_bytes())
        struct.pack_into("<II", content, content.rindex(b"PK\x01\x02") + 20, 2**31, 2**31)
        path.write_bytes(content)

    def packed_zeros():
        rewrite(path, compression=zipfile.ZIP_DEFLATED, **{"0": npy(np.zeros(10**6))})

    for spoil, message in {
        huge_shape: "claims the shape",
        huge_member: "claims more",
        packed_zeros: "compressed",
    }.items():
        ff.save(path, None, np.ones(1))
        spoil()
        tracemalloc.start()
        try:
            with pytest.raises(ValueError, match=message):
                ff.load(path)
            assert tracemalloc.get_traced_memory()[1] < 10**6
        finally:
            tracemalloc.stop()


class Witness:
    def __reduce__(self):
        return pytest.fail, ("this was unpickled",)


def test_foreign_files_are_refused_and_nothing_is_unpickled(path):
    def archive(**arrays):
        np.savez(buffer := io.BytesIO(), **arrays)
        return buffer.getvalue()

    ff.save(path, None, np.ones(1))
    rewrite(path, **{"0": npy(np.array([Witness()]))})
    archives = [archive(w=np.ones(2)), archive(header=np.ones(2)), archive(header=np.array([Witness()]))]
    for content in (path.read_bytes(), b"a,b\n1,2\n", pickle.dumps(Witness()), npy(np.ones(2)), *archives):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a file from ff.save"):
            ff.load(path)


def test_a_named_tuple_cannot_name_a_function_to_call(path):
    ff.save(path, None, Pair("a", "b"))
    rewrite(path, lambda text: text.replace(f'"{Pair.__module__}","Pair"', '"pytest","fail"'))
    loaded = ff.load(path)[1]
    assert (type(loaded).__name__, loaded) == ("fail", ("a", "b"))
