import tracemalloc
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

from fnn_functional.core.arrays import as_numbers, check_finite, slabs
from fnn_functional.core.errors import boolean, import_extra, positive_number, real_number, whole_number


def test_a_plain_array_is_not_copied():
    array = np.zeros((4, 4), np.uint8)[::2].T
    assert as_numbers("x", array) is array


def test_python_numbers_of_every_real_kind_are_converted():
    row = [Fraction(1, 4), Decimal("0.5"), True, np.True_, np.float32(2), 10**20, None]
    np.testing.assert_array_equal(as_numbers("x", [row]), [[0.25, 0.5, 1, 1, 2, 1e20, np.nan]])


@pytest.mark.parametrize(
    "value, error, message",
    [
        ([[1, 2], [3]], ValueError, "one length"),
        ([10**400], ValueError, "too large"),
        ([None, "1"], TypeError, "text: '1'"),
        ([None, 1j], TypeError, "complex"),
        (np.array([b"1"]), TypeError, "text"),
        (["red", "white"], TypeError, "text.*np.unique"),
        (np.array([[1, 2, "red"]], object), TypeError, "text: .red., in column 2.*np.unique"),
        (np.array(["2020"], "datetime64[Y]"), TypeError, "datetime"),
        (None, TypeError, "NoneType"),
        ({"a": 1}, TypeError, "dict"),
        (iter([1]), TypeError, "iterator"),
    ],
)
def test_other_things_are_refused(value, error, message):
    with pytest.raises(error, match=f"^x: .*{message}"):
        as_numbers("x", value)


def test_a_sparse_matrix_is_refused_with_the_fix():
    sparse = pytest.importorskip("scipy.sparse")
    with pytest.raises(TypeError, match=r"x\.toarray"):
        as_numbers("x", sparse.csr_array(np.eye(2)))


@pytest.mark.parametrize("shape", [(1,), (600_000,), (1000, 700), (3, 300_000), (5, 0)])
def test_slabs_cover_each_row_once(shape):
    rows = np.arange(shape[0])
    np.testing.assert_array_equal(np.concatenate([rows[slab] for slab in slabs(np.broadcast_to(0, shape))]), rows)


def test_check_finite_finds_a_late_entry_without_copying_the_array():
    x = np.zeros((2_000_000, 4), np.float16)
    x[1_999_998, 2] = -np.inf
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="x: -inf at row 1999998, column 2"):
            check_finite("x", x)
        assert tracemalloc.get_traced_memory()[1] < x.nbytes / 4
    finally:
        tracemalloc.stop()


def test_check_finite_sees_a_number_that_the_dtype_cannot_hold():
    with pytest.raises(ValueError, match="too large for float32, at row 1"):
        check_finite("x", np.array([1.0, 1e300]), np.float32)


def test_numpy_scalars_become_python_ones():
    values = whole_number("n", np.uint8(3)), real_number("r", np.array(0.5, np.float32)), boolean("b", np.True_)
    assert [(type(value), value) for value in values] == [(int, 3), (float, 0.5), (bool, True)]


@pytest.mark.parametrize(
    "check, error, values",
    [
        (whole_number, TypeError, [1.0, "1", True, None]),
        (whole_number, ValueError, [-1]),
        (real_number, TypeError, ["1", True, None, 1j, np.ones(1)]),
        (real_number, ValueError, [-0.1, np.nan, np.inf]),
        (positive_number, ValueError, [0, -1, np.nan, np.inf]),
        (boolean, TypeError, ["False", None, 2, 0.5, np.ones(2, bool)]),
    ],
)
def test_bad_plain_arguments_are_named(check, error, values):
    for value in values:
        with pytest.raises(error, match="^size: "):
            check("size", value)


def test_a_missing_extra_is_named_with_its_command():
    with pytest.raises(ModuleNotFoundError, match=r'pip install "\.\[plot\]"'):
        import_extra("a_module_that_is_not_installed", "plot")
