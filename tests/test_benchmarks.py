"""The benchmark's peers do the work that `train` does. Nothing is timed here."""

from dataclasses import replace

import pytest

from benchmarks import eager_peers, jax_peer
from benchmarks.workloads import NAMED, random_workload

SHORT = [replace(NAMED[name], epochs=3) for name in ("xor", "digits", "tiny")]


@pytest.mark.parametrize("workload", SHORT, ids=lambda workload: workload.name)
@pytest.mark.parametrize("peer, library", [(eager_peers.numpy_loop, "numpy"), (eager_peers.pytorch, "torch")])
def test_an_eager_peer_reaches_our_cost(workload, peer, library):
    pytest.importorskip(library)
    assert peer(workload)() == pytest.approx(workload.trainer(engine="numpy")(), rel=1e-4)


def test_jax_reaches_our_cost_with_options_and_a_short_last_batch():
    jax = pytest.importorskip("jax")
    pytest.importorskip("optax")
    options = {"l1": 1e-3, "l2": 1e-2, "layer_norm": True, "residual": True}
    workload = replace(NAMED["tiny"], sizes=(4, 8, 8, 2), rows=100, epochs=3, options=options)
    before = jax.config.jax_enable_x64
    try:
        assert jax_peer.compiled_run(workload, unroll=1)[0]() == pytest.approx(workload.trainer()(), rel=1e-4)
    finally:
        jax.config.update("jax_enable_x64", before)


def test_random_workloads_cover_the_stated_ranges():
    drawn = [random_workload(seed) for seed in range(300)]
    assert {len(workload.model().sizes) - 1 for workload in drawn} == set(range(1, 9))
    batches = [workload.batch or workload.rows for workload in drawn]
    assert min(batches) == 1 and 40_000 < max(batches) <= 50_000
