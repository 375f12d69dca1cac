"""The L2 states and filter shapes that `compare_profile` infers from neighbouring rows."""

import attrs
import pytest

import cubesim as cs
from tests.support.profile_files import make_profile_row, write_profile

IMAGE, FRACTALS = "1,2,17,17,16 NC1HWC0", "14,2,16,16 FRACTAL_Z"
FORWARD = make_profile_row("Conv2D", f"{IMAGE};{FRACTALS}", IMAGE, block_count=1)
WGRAD = make_profile_row("Conv2DBackpropFilter", f"{IMAGE};{IMAGE}", f"{FRACTALS} FLOAT", 9, 1)
LAYERS = [
    cs.Conv3d(input_shape=(1, 32, 17, 17), weight_shape=(32, 32, *taps), padding=padding)
    for taps, padding in [((1, 7), (0, 3)), ((7, 1), (3, 0))]
]
PRODUCER = make_profile_row("RmsNorm", "16,256", "16,256")  # 8 KiB in, and 8 KiB out
ADD = make_profile_row("Add", "4096;", "4096")
DECODE = make_profile_row("MatMul", "16,256;256,256", "16,256")
SMALL_L2 = attrs.evolve(cs.platform("Ascend910B1"), l2_bytes=1 << 20)


def make_weight_conversion(taps, is_gradient=False):
    tensors = f"32,32,{taps} NCHW", FRACTALS
    return make_profile_row("TransData", *tensors[:: -1 if is_gradient else 1])


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([ADD], "cold"),
        ([PRODUCER, ADD], "warm"),
        ([ADD, PRODUCER], "cold"),
        ([PRODUCER, make_profile_row("Sort", "131072", "131072"), ADD], "warm"),  # 0.5 MiB
        ([PRODUCER, make_profile_row("Sort", "262144", "262144"), ADD], "cold"),  # 1 MiB
        ([PRODUCER, make_profile_row("Add", "4096;4096", "4096")], "cold"),  # one of two inputs
        ([PRODUCER, PRODUCER, make_profile_row("Add", "4096;4096", "4096")], "warm"),
        ([PRODUCER, DECODE, DECODE, DECODE], "cold"),  # Each layer has its own weights.
    ],
)
def test_l2_state_is_warm_if_most_input_bytes_were_recently_written(compare_rows, rows, expected):
    (row,) = compare_rows(*rows, platform=SMALL_L2).rows
    assert row.case.l2 == expected
    dirty = attrs.evolve(row.case.platform, write_back_share=0)
    isolated_us = attrs.evolve(row.case, l2=expected, platform=dirty).estimate().time_us
    launch_us = row.case.cores * dirty.model_launch_us_per_core * (row.operator == "Add")
    assert row.predicted_us == pytest.approx(isolated_us + launch_us)


def test_l2_argument_overrides_inferred_state(compare_rows):
    assert compare_rows(PRODUCER, ADD, l2="cold").rows[0].case.l2 == "cold"
    assert compare_rows(DECODE, l2="warm").rows[0].case.l2 == "warm"


def test_l2_state_follows_start_times_in_reordered_file(tmp_path):
    path = write_profile(tmp_path / "p.csv", [PRODUCER, ADD])
    header, *lines = path.read_text().splitlines()
    path.write_text("\n".join([header, *reversed(lines)]))
    assert cs.compare_profile(path).rows[0].case.l2 == "warm"


@pytest.mark.parametrize("layers", [(), LAYERS])
def test_filter_shape_comes_from_preceding_conversion(compare_rows, layers):
    rows = [
        row for taps in ("1,7", "7,1", "1,7") for row in (make_weight_conversion(taps), FORWARD)
    ]
    comparison = compare_rows(*rows, layers=layers)
    assert [row.case.problem for row in comparison.rows] == LAYERS
    assert [row.lines for row in comparison.rows] == [(3, 7), (5,)]


def test_filter_gradient_shape_comes_from_following_conversion(compare_rows):
    rows = [row for taps in ("7,1", "1,7") for row in (WGRAD, make_weight_conversion(taps, True))]
    shapes = [row.case.problem.weight_shape for row in compare_rows(*rows).rows]
    assert shapes == [(32, 32, 7, 1), (32, 32, 1, 7)]


def test_filter_shape_stays_ambiguous_if_conversions_disagree(compare_rows):
    conversions = map(make_weight_conversion, ("1,7", "7,1"))
    comparison = compare_rows(*conversions, FORWARD, FORWARD)
    assert (comparison.rows, comparison.left_out[-1].lines) == ((), (4, 5))
