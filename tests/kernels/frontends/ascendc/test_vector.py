"""The basic vector API: its overloads, the mask register, and the registers that hold results."""

import re
from enum import IntEnum
from pathlib import Path

import numpy as np
import pytest

import cubesim as cs
from cubesim import ascendc

SOURCE = Path(__file__).with_name("vector.cpp")
Case = IntEnum(
    "Case", re.findall(r"\w+", SOURCE.read_text().split("enum Case")[1].split(";")[0]), start=0
)
# Multiples of 1/4, so that every sum is exact. Many are equal, which tests the order of ties.
X = (np.random.default_rng(0).integers(-40, 40, 1024) / 4).astype(np.float32)
A, B = X.reshape(2, -1)
ORDER = np.argsort(-A[:160], kind="stable")


def load_case(case, auto_sync=True):
    tensors = ascendc.Input("x", X.shape, "float32"), ascendc.Output("y", A.shape, "float32")
    arguments = [*tensors, int(case)]
    return ascendc.load_kernel(
        SOURCE, entry="run_vector", block_count=1, arguments=arguments, auto_sync=auto_sync
    )


def merge_until_exhausted():
    groups = np.sort(A[:96].reshape(3, 32))[:, ::-1].tolist()
    queues, counts, merged = [groups[0], groups[1][:20], groups[2]], [0] * 4, []
    while all(queues):
        index = max(range(3), key=lambda queue: queues[queue][0])
        merged.append(queues[index].pop(0))
        counts[index] += 1
    return {0: counts, 8: merged}


# For each case, the values that it writes from each index. The other elements stay -1.
EXPECTED_RANGES = {
    Case.OPERATORS: {0: A * B - A},
    Case.PERSISTENT_MASK: {
        0: (A + B)[:10],
        64: (A + B)[64:74],
        128: 2 * A[:10],
        192: abs(A[:3]),
        256: A[:64] + 1,  # the count form has reset the mask
    },
    Case.COUNTER_MODE: {0: (A - B)[:70], 128: np.maximum(A, B)[:100]},
    Case.BIT_MASK: dict.fromkeys((0, 2, 63, 64, 66, 127), (9,)),
    Case.REGISTER_SELECT: {
        0: np.where(np.tile(A[:64] > B[:64], 2), A[:128], B[:128]),
        128: np.minimum(A, B)[:64],
    },
    Case.ADDRESS_SELECT: {0: np.minimum(A, B)},
    Case.SCALAR_SELECT: {0: np.where(A >= 0, A, 7)},
    Case.RESULT_REGISTERS: {0: [A[:300].sum(), B.max(), B.argmax()]},
    Case.KEPT_COUNT: {0: [(A[:300] > 0).sum(), 96], 8: A[:300][A[:300] > 0]},
    Case.EXHAUSTED_MERGE: merge_until_exhausted(),
    Case.FULL_SORT: {0: A[ORDER], 160: ORDER},
    Case.INT4: {0: np.floor(A[:300]).clip(-8, 7)},
    Case.DEQ_SCALE: {0: np.trunc(A) / 4},
    Case.BLOCK_TRANSPOSE: {0: A[:128].reshape(16, 8).T.ravel()},
    Case.OLD_REDUCTIONS: {
        0: A.reshape(8, 64)[:4, :10].sum(1),
        8: A[:128].reshape(16, 8).min(1),
        32: A[:64].reshape(32, 2).sum(1),
        72: [A[:128].max()],
        **{64 + 2 * row: [A[8 * row :][:5].sum()] for row in range(3)},
    },
    Case.INTRINSICS: {0: np.floor(4 * A[:100]), 128: [A[:100].sum()] * 2},
    Case.CONSTANT_PATTERN: {0: A[:128:4], 32: [5] * 8},
}


@pytest.mark.parametrize("case", EXPECTED_RANGES, ids=lambda case: case.name)
def test_vector_call_writes_expected_elements(case):
    expected = np.full_like(A, -1)
    for start, values in EXPECTED_RANGES[case].items():
        expected[start : start + len(values)] = values
    output = cs.simulate(load_case(case), inputs={"x": X}).outputs["y"]
    np.testing.assert_array_equal(output, expected)


@pytest.mark.parametrize("case", [Case.REGISTER_SELECT, Case.SCALAR_SELECT, Case.CONSTANT_PATTERN])
def test_estimate_needs_no_input_for_registers_that_stay_in_the_vector_unit_or_are_constant(case):
    assert (
        cs.estimate(load_case(case)).cycles == cs.simulate(load_case(case), inputs={"x": X}).cycles
    )


def test_estimate_names_the_input_that_a_kept_count_depends_on():
    with pytest.raises(cs.ProblemError, match="depends on 'x'"):
        cs.estimate(load_case(Case.KEPT_COUNT))


def test_compare_mask_read_without_a_barrier_is_a_race():
    with pytest.raises(cs.HazardError, match="registers"):
        cs.estimate(load_case(Case.REGISTER_SELECT, auto_sync=False))


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (Case.MISSING_DEQ_SCALE, r"call SetDeqScale\(half scale\) first"),
        (Case.ODD_INT4_COUNT, "both int4 of each byte"),
        (Case.UNWRITTEN_REGISTER, "must follow a call of ReduceSum"),
    ],
)
def test_invalid_vector_call_reports_cause_and_line(case, message):
    with pytest.raises(cs.CubesimError, match=message) as error:
        cs.estimate(load_case(case))
    assert "vector.cpp:" in str(error.value)
