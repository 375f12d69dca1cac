"""DataCopy and DataCopyPad on a vector core."""

from enum import IntEnum
from pathlib import Path

import numpy as np
import pytest

import cubesim as cs
from cubesim import ascendc

Case = IntEnum(
    "Case",
    "COUNT GAPS PAD PAD_REGISTER ND_TO_NZ NZ_TO_ND SLICE ATOMIC MISALIGNED "
    "UNCACHED ODD_LENGTH TO_L1 UNDEFINED_TAIL OVERWRITE OVERWRITE_AND_READ",
    start=0,
)
X = np.arange(1024, dtype=np.float16)
INITIAL = 8


def load_case(case, role=ascendc.InOut):
    tensors = ascendc.Input("x", X.shape, "float16"), role("y", (256,), "float16")
    path = Path(__file__).with_name("copies.cpp")
    return ascendc.load_kernel(
        path, entry="run_copy", block_count=1, arguments=[*tensors, int(case)]
    )


def run_case(case):
    inputs = {"x": X, "y": np.full(256, INITIAL, np.float16)}
    return cs.simulate(load_case(case), inputs=inputs).outputs["y"]


def join_rows(*rows):
    return np.concatenate([np.ravel(row) for row in rows])


def convert_to_nz(first):
    matrix = np.pad(X[first : first + 120].reshape(3, 40)[:, :24], ((0, 0), (0, 8)))
    return matrix.reshape(3, 2, 16).transpose(1, 0, 2)


def convert_to_nd(first):
    return X[first : first + 160].reshape(2, 5, 16)[:, :4].transpose(1, 0, 2)


EXPECTED_PREFIXES = {
    Case.COUNT: X[3:35],  # 47 elements round down to two blocks
    Case.GAPS: join_rows(X[:32], X[48:64], [INITIAL] * 16, X[64:80], X[96:128]),
    Case.PAD: join_rows([-1.5] * 2, X[:11], [-1.5] * 5, X[14:25], [-1.5] * 3),
    Case.PAD_REGISTER: join_rows(X[:10], [7] * 6),
    Case.ND_TO_NZ: join_rows(convert_to_nz(0), convert_to_nz(200)),
    Case.NZ_TO_ND: join_rows(convert_to_nd(0), convert_to_nd(256)),
    Case.SLICE: X[:400].reshape(2, 4, 50)[:, 1::2, np.r_[3:19, 24:40]].ravel(),
    Case.ATOMIC: join_rows(
        X[:5] + INITIAL,
        [INITIAL] * 11,
        np.maximum(X[:16], INITIAL),
        np.minimum(X[:16], INITIAL),
        X[:16],
    ),
    Case.MISALIGNED: X.view(np.uint8)[1:33].view(np.float16),
}


@pytest.mark.parametrize("case", EXPECTED_PREFIXES, ids=lambda case: case.name)
def test_copy_writes_exactly_the_expected_elements(case):
    prefix = EXPECTED_PREFIXES[case]
    expected = np.pad(prefix, (0, 256 - len(prefix)), constant_values=INITIAL)
    np.testing.assert_array_equal(run_case(case), expected)


def test_copy_with_disabled_cache_misses_again():
    cached, uncached = (
        cs.estimate(load_case(case), l2="cold") for case in (Case.COUNT, Case.UNCACHED)
    )
    assert uncached.cycles > cached.cycles


def test_unordered_copies_race_only_if_their_buffer_is_read():
    cs.estimate(load_case(Case.OVERWRITE))
    with pytest.raises(cs.HazardError, match="write-after-write race on UB ub"):
        cs.estimate(load_case(Case.OVERWRITE_AND_READ))


def test_copy_of_undefined_blocks_is_allowed_only_to_a_workspace():
    cs.estimate(load_case(Case.UNDEFINED_TAIL, ascendc.Workspace))
    with pytest.raises(cs.HazardError, match="undefined data"):
        cs.estimate(load_case(Case.UNDEFINED_TAIL))


@pytest.mark.parametrize(
    ("case", "message"),
    [(Case.ODD_LENGTH, "multiple of the element size 2, got 7"), (Case.TO_L1, "from UB to L1")],
)
def test_unsupported_copy_is_refused_with_its_line(case, message):
    with pytest.raises(cs.KernelBodyError, match=message) as error:
        run_case(case)
    assert "copies.cpp:" in str(error.value)
