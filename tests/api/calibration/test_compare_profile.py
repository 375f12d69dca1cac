import json

import attrs
import numpy as np
import pytest
from click.testing import CliRunner

import cubesim as cs
from cubesim.cli.main import main
from tests.support.profile_files import KERNEL_DETAILS_COLUMNS, make_profile_row, write_profile

X, W, Y = "2,4,28,28,16 NC1HWC0", "36,8,16,16 FRACTAL_Z", "2,8,14,14,16 NC1HWC0"
STRIDED_CONV = {
    "input_shape": (2, 64, 28, 28),
    "weight_shape": (128, 64, 3, 3),
    "stride": 2,
    "padding": 1,
}
X3, W3 = "1,4,2,16,16,16 NDC1HWC0 DT_BF16", "54,4,16,16 FRACTAL_Z_3D DT_BF16"
Y3 = "1,4,4,16,16,16 NDC1HWC0 DT_BF16"
CONV_3D = {"input_shape": (1, 32, 4, 16, 16), "weight_shape": (64, 32, 3, 3, 3), "padding": 1}
SIZES = "4 ND INT32"
MATMUL = make_profile_row("MatMulV2", "64,256;256,128", "64,128", block_count=4)
# AlexNet's first layer, whose padding may be 2 or 3.
STEM = make_profile_row(
    "Conv2D",
    "2,1,224,224,8 NC1HWC0 FLOAT;121,4,16,8 FRACTAL_Z FLOAT;64 ND FLOAT",
    "2,8,55,55,8 NC1HWC0 FLOAT",
    counters=("YES", "N/A", "N/A", "N/A"),
)


@pytest.mark.parametrize(
    ("operator", "inputs", "outputs", "problem"),
    [
        ("Conv2D", f"{X};{W}", Y, cs.Conv3d(**STRIDED_CONV)),
        ("Conv2D", f"{X};{W}; NULL DT_UNDEFINED", Y, cs.Conv3d(**STRIDED_CONV)),
        (
            "Conv2DV2",
            "2,28,28,64 NHWC;3,3,64,128 HWCN",
            "2,14,14,128 NHWC",
            cs.Conv3d(**STRIDED_CONV),
        ),
        ("Conv2DBackpropInput", f"{SIZES};{W};{Y}", X, cs.Conv3dBackpropInput(**STRIDED_CONV)),
        ("Conv2DTransposeD", f"{Y};{W}", X, cs.Conv3dBackpropInput(**STRIDED_CONV)),
        (
            "Conv2DBackpropFilter",
            f"{X};{SIZES};{Y}",
            f"{W} FLOAT",
            cs.Conv3dBackpropFilter(**STRIDED_CONV),
        ),
        ("Conv2DBackpropFilter", f"{Y};{X}", f"{W} FLOAT", cs.Conv3dBackpropFilter(**STRIDED_CONV)),
        (
            "Conv3DBackpropInputV2",
            f"5 ND INT32;{W3};{Y3}",
            "1,32,4,16,16 NCDHW DT_BF16",
            cs.Conv3dBackpropInput(**CONV_3D, dtype="bfloat16"),
        ),
        (
            "Conv3DBackpropFilterV2",
            f"{X3};5 ND INT32;{Y3}",
            "54,4,16,16 FRACTAL_Z_3D FLOAT",
            cs.Conv3dBackpropFilter(**CONV_3D, dtype="bfloat16"),
        ),
        (
            "Conv3DV2",  # 512 taps, which are not 8x8x8
            "1,4,1,64,64,16 NDC1HWC0;512,2,16,16 FRACTAL_Z_3D",
            "1,2,2,4,4,16 NDC1HWC0",
            None,
        ),
        (
            "Conv2D",
            f"{X};36,1,16,16 FRACTAL_Z:64",
            X,
            cs.Conv3d(
                input_shape=(2, 64, 28, 28), weight_shape=(64, 1, 3, 3), padding=1, groups=64
            ),
        ),
        (
            "MatMulV3",
            "32,512 FORMAT_ND;1000,512 FORMAT_ND;1000",
            "32,1000",
            cs.Matmul(m=32, n=1000, k=512, transpose_b=True, bias=True),
        ),
        ("MatMul", "32,100;32,48", "100,48", cs.Matmul(m=100, n=48, k=32, transpose_a=True)),
        (
            "MatMul",
            "32,2,16,16 FRACTAL_NZ;32,63,16,16 FRACTAL_NZ",
            "63,2,16,16 FRACTAL_NZ FLOAT",
            cs.Matmul(
                m=32,
                n=1008,
                k=512,
                transpose_b=True,
                format_a="NZ",
                format_b="NZ",
                out_dtype="fp32",
            ),
        ),
        (
            "MatMulV2",
            "30,500;63,32,16,16 FRACTAL_NZ",
            "30,1000",
            cs.Matmul(m=30, n=1000, k=500, format_b="NZ"),
        ),
        ("BatchMatMulV2", "2,3,64,32;2,3,32,48", "2,3,64,48", cs.Matmul(m=64, n=48, k=32, batch=6)),
        ("BatchMatMul", "6,64,32;32,48", "6,64,48", cs.Matmul(m=384, n=48, k=32)),
        ("Mul", "8,1000;", "8,1000", cs.Mul(input0_shape=(8, 1000), input1_shape=())),
        ("Relu", "8,64", "8,64", cs.Relu(shape=(8, 64))),
        ("ReluGrad", "8,64;8,64", "8,64", cs.ReluGrad(shape=(8, 64))),
        ("GeluV2", "8,64", "8,64", cs.Gelu(shape=(8, 64))),
        ("GeluGrad", "8,64;8,64;8,64", "8,64", cs.GeluGrad(shape=(8, 64))),
        ("Swish", "8,64", "8,64", cs.Silu(shape=(8, 64))),
        ("SiluGrad", "8,64;8,64", "8,64", cs.SiluGrad(shape=(8, 64))),
        ("Cast", "100 ND FLOAT", "100", cs.Cast(shape=100, dtype="float32", out_dtype="float16")),
        ("SoftmaxV2", "8,64", "8,64", cs.Softmax(shape=(8, 64))),
        ("Add", ";", "", cs.Add(input0_shape=(), input1_shape=())),
        (
            "MaximumGrad",
            "8,64;8,64;64",
            "8,64;64",
            cs.MaximumGrad(input0_shape=(8, 64), input1_shape=(64,)),
        ),
    ],
)
def test_compare_profile_infers_problem_from_row(compare_rows, operator, inputs, outputs, problem):
    comparison = compare_rows(make_profile_row(operator, inputs, outputs))
    if problem is None:
        assert "weight_shape=32x16x2x16x16 stride=2x16x16" in comparison.left_out[0].reason
    else:
        assert [profile_row.case.problem for profile_row in comparison.rows] == [problem], (
            comparison
        )


def test_compare_profile_never_infers_wrong_geometry(compare_rows):
    """Each row is either left out or correct, and `layers` resolves it."""
    rng, layers = np.random.default_rng(0), {}
    for _ in range(40):
        taps, stride, size, in_channels, out_channels = map(
            rng.choice, ([1, 3, 5, 7], [1, 2], [7, 8, 15, 28], [3, 16, 40], [16, 24])
        )
        layer = cs.Conv3d(
            input_shape=(1, in_channels, size, size),
            weight_shape=(out_channels, in_channels, taps, taps),
            stride=stride,
            padding=taps // 2 * rng.integers(2),
        )
        x, y = (
            ",".join(map(str, np.delete(cs.to_ndc1hwc0(np.zeros(shape, "f2")).shape, 1)))
            for shape in (layer.input_shape, layer.output_shape)
        )
        fractals = cs.to_fractal_z_3d(np.zeros(layer.weight_shape, "f2")).size // 256
        columns = -(-out_channels // 16)
        w = f"{fractals // columns},{columns},16,16"
        cells = make_profile_row("Conv2D", f"{x} NC1HWC0;{w} FRACTAL_Z", f"{y} NC1HWC0")
        layers[layer] = cells
    inferred_count = 0
    for layer, cells in layers.items():
        for profile_row in compare_rows(cells).rows:
            # With one output position, every stride computes the same values.
            is_patch = (
                layer.input_shape[2:] == layer.weight_shape[2:] and layer.output_shape[2] == 1
            )
            expected = attrs.evolve(layer, stride=layer.weight_shape[2:]) if is_patch else layer
            assert profile_row.case.problem.axes == expected.axes
            inferred_count += 1
        assert compare_rows(cells, layers=[layer]).rows[0].case.problem == layer
    assert len(layers) / 2 < inferred_count < len(layers)


def test_compare_profile_resolves_ambiguous_padding_from_layer_file(compare_rows, tmp_path):
    (left_out,) = compare_rows(STEM).left_out
    assert "do not determine" in left_out.reason
    assert (
        "stride=4x4 padding=2x2; weight_shape=64x8x11x11 stride=4x4 padding=3x3" in left_out.reason
    )
    layers = tmp_path / "layers.csv"
    layers.write_text("input_shape,weight_shape,stride,padding\n32x3x224x224,64x3x11x11,4,2\n")
    (profile_row,) = compare_rows(STEM, layers=layers).rows
    assert profile_row.case.problem == cs.Conv3d(
        input_shape=(2, 3, 224, 224),
        weight_shape=(64, 3, 11, 11),
        stride=4,
        padding=2,
        dtype="float32",
        hf32=True,
    )
    assert profile_row.assumed == ("a zero-cost bias",)


def test_compare_profile_prefers_given_layer_and_rejects_two_matches(compare_rows):
    cells, undilated = make_profile_row("Conv2D", f"{X};{W}", Y), cs.Conv3d(**STRIDED_CONV)
    dilated = attrs.evolve(undilated, dilation=2, padding=2)
    assert compare_rows(cells, layers=[dilated]).rows[0].case.problem == dilated
    assert (
        "several of the layers"
        in compare_rows(cells, layers=[undilated, dilated]).left_out[0].reason
    )


@pytest.mark.parametrize(
    ("cells", "reason"),
    [
        (make_profile_row("Sort", "8", "8"), "no such operator"),
        (make_profile_row("N/A", "8", "8"), "no operator type"),
        (make_profile_row("Cast", "8 ND INT32", "8"), "only for float16"),
        (make_profile_row("Gelu", "8 ND FLOAT", "8"), "mixed dtypes (float32 and float16)"),
        (make_profile_row("Mul", "4,8;8 ND FLOAT", "4,8 ND FLOAT"), "mixed dtypes (float16 and"),
        (make_profile_row("MatMul", "8,16;16,64 ND INT8", "8,64"), "(float16 and int8)"),
        (make_profile_row("SoftmaxV2", *["2,1,16,16 FRACTAL_NZ"] * 2), "on FRACTAL_NZ"),
        (make_profile_row("Add", "8;8", "8", core_type="AI_CPU"), "ran on AI_CPU"),
        (make_profile_row("Add", "-1,8;8", "-1,8"), "known sizes"),
        (make_profile_row("Add", "8 ND DOUBLE;8 ND DOUBLE", "8 ND DOUBLE"), "double"),
        (make_profile_row("Add", "8;8", "8", time_us="N/A"), "no duration"),
        (make_profile_row("Add", "8;8", "8")[:5], "gives no tensors"),
        (make_profile_row("MatMul", "8,16;32,64", "8,64"), "not those of a matrix product"),
        (make_profile_row("Conv2D", f"{X};{W};{Y}", Y), "fused"),
        (make_profile_row("Conv2D", f"{X};36,1,16,16 FRACTAL_Z", X), "dilation and groups"),
        (make_profile_row("Conv2D", f"{X};13,8,16,16 FRACTAL_Z_C04", Y), "FRACTAL_Z_C04"),
    ],
)
def test_compare_profile_reports_reason_for_left_out_row(compare_rows, cells, reason):
    comparison = compare_rows(MATMUL, cells)
    (left_out,) = comparison.left_out
    assert (len(comparison.rows), left_out.lines) == (1, (3,))
    assert reason in left_out.reason
    assert f"{left_out.operator} (line 3)" in str(comparison)


def test_compare_profile_assumes_zero_cost_bias_only_without_bias_table(compare_rows):
    cells = make_profile_row("MatMulV2", "32,64;64,48;48", "32,48", block_count=1)
    (fused,), (plain,) = (
        compare_rows(cells, platform=name).rows for name in ("Ascend910B1", "Ascend910A")
    )
    assert (fused.case.problem.bias, fused.assumed) == (True, ())
    assert (plain.case.problem.bias, plain.assumed) == (False, ("a zero-cost bias",))


def test_compare_profile_gives_mixed_dtypes_their_gm_traffic(compare_rows):
    cells = make_profile_row("Add", "6,1024 ND FLOAT;6,1024 ND DT_BF16", "6,1024 ND FLOAT")
    comparison = compare_rows(cells)
    traffic = comparison.rows[0].case.estimate().traffic_bytes
    assert traffic["GM->UB"] + traffic["UB->GM"] == 6 * 1024 * (4 + 2 + 4)
    assert "mixed dtypes (float32 and bfloat16)" in str(comparison)


def test_compare_profile_infers_patch_embedding_over_entire_image(compare_rows):
    cells = make_profile_row(
        "Conv3DV2", "4,3,2,14,14 NCDHW;32,3,2,14,14 NCDHW", "4,32,1,1,1 NCDHW", block_count=1
    )
    assert compare_rows(cells).rows[0].case.problem == cs.Conv3d(
        input_shape=(4, 3, 2, 14, 14), weight_shape=(32, 3, 2, 14, 14), stride=(2, 14, 14)
    )


def test_compare_profile_reports_coverage_of_ai_core_time(compare_rows):
    comparison = compare_rows(
        make_profile_row("hcom_allReduce_", "8", "8", 900, core_type="COMMUNICATION"),
        make_profile_row("Unique", "8", "8", 70, core_type="AI_CPU"),
        make_profile_row("Sort", "8", "8", 25),
        make_profile_row("RmsNorm", "8", "8", 20, core_type="AI_VECTOR_CORE"),
        make_profile_row("RmsNorm", "16", "16", 15, core_type="MIX_AIV"),
        make_profile_row("Add", "8;8", "8", 40),
    )
    assert comparison.coverage == 0.4
    assert list(comparison.missing_operators) == ["RmsNorm", "Sort"]
    assert comparison.missing_operators == pytest.approx({"RmsNorm": 0.35, "Sort": 0.25})
    assert "40% of the AI-core time, in 1 of its 4 rows" in str(comparison)
    assert "RmsNorm 35.0%, Sort 25.0%" in str(comparison)


@pytest.mark.parametrize("operator", ["N/A", "MatMulV2"])
def test_compare_command_rejects_profile_without_shapes(tmp_path, operator):
    path = write_profile(tmp_path / "p.csv", [["fc", operator, "N/A", 5.0, 4, *["N/A"] * 6]])
    outcome = CliRunner().invoke(main, ["compare", str(path)])
    assert outcome.exit_code == 2
    assert "profile with shapes" in outcome.stderr


def test_compare_command_fails_if_no_kernel_is_simulated(tmp_path):
    path = write_profile(tmp_path / "p.csv", [make_profile_row("Sort", "8", "8")])
    outcome = CliRunner().invoke(main, ["compare", str(path)])
    assert (outcome.exit_code, "Sort 100.0%" in outcome.stdout) == (1, True)


def test_compare_profile_merges_repeated_runs(compare_rows):
    runs = [
        make_profile_row(
            "MatMulV2",
            "512,256;256,128",
            "512,128",
            time_us,
            4,
            counters=("NO", "N/A", "N/A", mac_us),
        )
        for time_us, mac_us in ((90, 1), (8, 3), (10, 2))
    ]
    (profile_row,) = compare_rows(*runs, platform="Ascend910B3", l2="cold").rows
    problem, tiling = cs.Matmul(m=512, n=128, k=256), profile_row.case.tiling
    assert (tiling.base_m, tiling.base_n) == (128, 128)  # one tile for each block
    expected = cs.estimate(problem, tiling, platform="Ascend910B3", cores=4).time_us
    assert (profile_row.lines, profile_row.measured_us, profile_row.total_us) == (
        (2, 3, 4),
        10,
        108,
    )
    assert profile_row.measured_busy_us == {"CUBE": 2}
    assert profile_row.error == pytest.approx(expected / 10 - 1)


def test_compare_profile_reads_alternative_columns_and_separator(compare_rows, tmp_path):
    rows = [MATMUL, STEM, make_profile_row("Sort", "8", "8")]
    other = write_profile(tmp_path / "other.csv", rows, KERNEL_DETAILS_COLUMNS, separator=";")
    other.write_text("\ufeff" + other.read_text().replace("Input Shapes", " input_shapes"), "utf-8")
    assert cs.compare_profile(other).to_dict() == compare_rows(*rows).to_dict()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("10.0", '"10,500"', r"line 2: Task Duration\(us\) is '10,500'"),
        ("10.0", "-1", "no sign"),
        ("Input Shapes", "Input Shaeps", "did you mean 'Input Shapes'"),
        ("Block Num", "Blok Num", "did you mean 'Block Num'"),
        ("Input Shapes", "Context ID", "profile with shapes"),
        ("Task ID", "Duration(us)", "two columns"),
    ],
)
def test_compare_profile_rejects_invalid_file(tmp_path, old, new, message):
    path = write_profile(tmp_path / "p.csv", [MATMUL])
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(cs.ProblemError, match=message):
        cs.compare_profile(path)


def test_compare_profile_detects_clock_mismatch(compare_rows):
    rows = [
        make_profile_row(
            "MatMul", f"{m},64;64,32", f"{m},32", block_count=2, counters=("NO", m, m * 2 * 1650, 1)
        )
        for m in (16, 48, 80)
    ]
    assert "1,650 MHz" in str(compare_rows(*rows))
    matching = attrs.evolve(cs.platform("Ascend910B4"), clock_mhz=1650)
    assert compare_rows(*rows, platform=matching).other_clock_mhz is None


def test_compare_command_prints_json(tmp_path):
    path = write_profile(tmp_path / "p.csv", [MATMUL, STEM])
    printed = json.loads(CliRunner().invoke(main, ["compare", str(path), "--json"]).stdout)
    assert printed["rows"][0]["problem"]["k"] == 256
    assert printed["left_out"][0]["lines"] == [3]
    rejected = CliRunner().invoke(main, ["compare", str(path), "--cores", "2"])
    assert (rejected.exit_code, "not --cores" in rejected.stderr) == (2, True)
