"""The loops of docs/own-loops.md learn, really compile, and agree with NumPy."""

import re
from pathlib import Path

import numpy as np
import pytest

import fnn_functional as ff

pytest.importorskip("llvmlite")

PAGE = (Path(__file__).parents[1] / "docs" / "own-loops.md").read_text(encoding="utf-8")
CODE = "".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL))
RESULTS = ["average", "noisy.params", "robust.params", "flat.params", "run.params", "best.params"]


def executed(code):
    namespace = {}
    exec(code, namespace)
    return namespace


@pytest.fixture(scope="module")
def compiled():
    return executed(CODE)


@pytest.fixture(scope="module")
def plain():
    return executed(CODE.replace("ff.jit(", "(").replace('"compiled"', '"numpy"'))


@pytest.mark.parametrize("result", RESULTS)
def test_each_loop_learns_the_same_on_both_engines(compiled, plain, result):
    params = eval(result, compiled)
    assert compiled["score"](params) > 0.95
    np.testing.assert_allclose(ff.ravel(params)[0], ff.ravel(eval(result, plain))[0], atol=1e-6)


def test_a_compiled_step_is_traced_rather_than_run(compiled):
    seen = []

    def watched(state, batch):
        seen.append(type(batch[0]))
        return compiled["adversarial_step"](state, batch)

    state = ff.fold(ff.jit(watched), compiled["first"], compiled["data"])
    assert state.step == 480 and len(seen) < 10 and np.ndarray not in seen
    assert compiled["run"].engine == "compiled"


def test_early_stopping_equals_patience(compiled):
    run = eval(
        "ff.train(model, optimizer, first.params, x, y, epochs=10_000, batch_size=32,"
        "validation=(x_held, y_held), patience=5)",
        compiled,
    )
    assert run.stopped == "patience"
    np.testing.assert_allclose(ff.ravel(compiled["best"].params)[0], ff.ravel(run.params)[0], atol=1e-6)


def test_the_step_with_an_if_is_told_what_to_write_and_the_fix_compiles(compiled, plain):
    def folded(wrap, namespace):
        return ff.fold(wrap(namespace["cautious_step"]), namespace["first"], namespace["data"][:40])

    with pytest.raises(ff.TraceError, match=r"np\.where"):
        folded(ff.jit, compiled)
    fixed = dict(compiled)
    exec(re.sub(r"stepped if better else state  # write: ", "", CODE[CODE.index("def cautious_step") :]), fixed)
    expected = folded(lambda step: step, plain)
    np.testing.assert_allclose(ff.ravel(folded(ff.jit, fixed).params)[0], ff.ravel(expected.params)[0], atol=1e-9)
