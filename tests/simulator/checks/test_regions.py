"""The fast race check of a tensor that a kernel carves into several operands."""

import random

import pytest

import cubesim as cs
from cubesim import kernel as ck
from cubesim.kernel import MTE2, VECTOR
from cubesim.simulator.engine import hazard_pass
from tests.simulator.checks.test_pipe_order import (
    draw_program,
    has_race,
    make_program_kernel,
    make_vector_kernel,
)
from tests.support.user_kernels import emit_flag_pair


def passes_fast_check(kernel, is_carved=True):
    program = kernel.build_program(cs.platform("Ascend910B1"))
    if is_carved:
        program.layout.carved_tensor_ids = {program.layout.names.index(name) for name in "at"}
    fast_pass = hazard_pass.HazardPass(program, is_exact=False)
    fast_pass.states["is_unread"] = False  # report races between writes at once
    return all(fast_pass.check_batch(0, batch) for batch in fast_pass.iterate_batches(0))


@pytest.mark.parametrize("region_limit", [1, 128])
def test_fast_check_with_regions_misses_no_race(region_limit, monkeypatch):
    monkeypatch.setattr(hazard_pass, "_MAX_ADDED_REGIONS", region_limit)
    programs = [draw_program(random.Random(seed)) for seed in range(300)]
    racy_programs = [rows for rows in programs if has_race(rows, ())]
    assert len(racy_programs) > 30
    assert not any(passes_fast_check(make_program_kernel(rows)) for rows in racy_programs)


def test_fast_check_with_regions_accepts_double_buffering():
    def emit(builder, x, a, t):
        for step in range(4):
            half = 128 * (step % 2)
            if step >= 2:
                ck.wait_flag(builder, VECTOR, MTE2, step % 2)
            ck.data_copy(builder, a + half, x, 128)
            emit_flag_pair(builder, MTE2, VECTOR)
            ck.adds(builder, t + 64 * step, a + half, 1.0, 64)
            if step < 2:
                ck.set_flag(builder, VECTOR, MTE2, step)

    assert passes_fast_check(make_vector_kernel(emit))
    assert not passes_fast_check(make_vector_kernel(emit), is_carved=False)
