"""Ascend C's scalar utilities, tensor lists, custom pools and debugging calls."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import cubesim as cs
from cubesim import ascendc

FLOATS = np.float32([0.5, 1.5, 2.5, -0.5, -2.5, 0, 1.0001, -3.7, 2049, 7e4, 1e-9, 1024])
INTEGERS = np.int64([0, -1, 0x0100000000000020, -256, 1])
TENSOR_LIST = [ascendc.Input("floats", (3, 4), "float32"), ascendc.Input("integers", 5, "int64")]


def run_case(selector, tensor_list=TENSOR_LIST):
    kernel = ascendc.load_kernel(
        Path(__file__).with_name("scalar.cpp"),
        entry="run_case",
        block_count=1,
        arguments=[tensor_list, ascendc.InOut("out", 84, "int64"), selector],
    )
    inputs = {"floats": FLOATS.reshape(3, 4), "integers": INTEGERS, "out": np.zeros(84, np.int64)}
    return cs.simulate(kernel, inputs=inputs).outputs["out"]


def test_scalar_conversions_match_numpy():
    magnitudes = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    truncated = np.searchsorted(magnitudes, abs(FLOATS), "right") - 1
    expected = [
        np.rint(FLOATS),
        np.floor(FLOATS),
        np.ceil(FLOATS),
        np.copysign(np.floor(abs(FLOATS) + 0.5), FLOATS),
        truncated | (magnitudes[truncated] != abs(FLOATS)) | (FLOATS < 0) << 15,
        FLOATS.astype(ml_dtypes.bfloat16).view(np.uint16),
        np.sqrt(abs(FLOATS)).view(np.int32),
    ]
    np.testing.assert_array_equal(run_case(0).reshape(12, 7).T, expected)


def test_bit_operations_match_the_manual():
    expected = [[64, 64, -1, -1], [0, 0, 0, -1], [7, 62, 5, 6], [0, 8, 8, 55], [63, 63, 0, 62]]
    assert run_case(1)[:20].reshape(5, 4).tolist() == expected


def test_tensor_list_gives_each_shape():
    assert run_case(2)[:6].tolist() == [2, 3, 4, 1, 5, 0]


def test_tensor_list_rejects_a_number():
    with pytest.raises(cs.ProblemError, match=r"arguments\[0\] .* only tensors, got 3"):
        run_case(2, [*TENSOR_LIST, 3])


def test_custom_pool_places_each_slot():
    assert run_case(3)[:3].tolist() == [0, 64, 0]


def test_printf_and_dump_tensor_print_in_order(capsys):
    run_case(4)
    assert capsys.readouterr().out.splitlines() == [
        "5 1.5 text",
        "DumpTensor: core=0, desc=9, addr=64, data_type=float32, position=UB, dump_size=2",
        "[0.5, 1.5]",
        "done",
    ]


@pytest.mark.parametrize(
    ("selector", "message"),
    [(5, "`selector != 5` fails: selector is 5"), (6, "calls Trap"), (7, "saturation mode")],
)
def test_failure_names_its_line(selector, message):
    with pytest.raises(cs.ProblemError, match=rf"scalar.cpp:\d+\n.*{message}"):
        run_case(selector)


def test_get_system_cycle_warns_that_it_is_no_time():
    with pytest.warns(UserWarning, match="GetSystemCycle returns the number of its calls"):
        assert run_case(8)[:2].tolist() == [1, 1]  # CTRL[48] is 1 without saturation
