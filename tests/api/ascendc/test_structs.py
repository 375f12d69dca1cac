"""Conversion of structs to and from bytes, dicts and tilings, and known vendor defects."""

import copy
import pickle
import struct

import attrs
import pytest

from cubesim import ascendc, tune
from cubesim.ascendc import Conv3DBackpropFilterTilingData, Conv3DBackpropInputTilingData
from cubesim.platforms.support.errors import CubesimWarning, ProblemError, TilingError
from cubesim.tiling.cann.defects import find_known_defects
from cubesim.tiling.conv.problem import Conv3d, Conv3dBackpropFilter, Conv3dBackpropInput
from cubesim.tiling.conv.tiling import Conv3dBackpropFilterTiling, Conv3dBackpropInputTiling

LAYER = {
    "input_shape": (2, 40, 5, 17, 20),
    "weight_shape": (48, 40, 2, 3, 3),
    "stride": (1, 2, 1),
    "padding": ((1, 0), (0, 2), (2, 1)),
    "dilation": (1, 1, 2),
}
DGRAD = Conv3dBackpropInput(**LAYER)
LARGE_L1_PLATFORM = attrs.evolve(ascendc.PlatformAscendC().platform, l1_bytes=1 << 20)
WGRAD = Conv3dBackpropFilter(**LAYER)
DGRAD_TILING = Conv3dBackpropInputTiling(
    base_m=64, base_n=16, base_k=48, step_ka=3, step_kb=6, task_rows=4, task_n=32, order="m_outer"
)
WGRAD_TILING = Conv3dBackpropFilterTiling(
    base_m=16, base_n=48, base_k=32, step_ka=2, task_rows=5, task_m=32, bl1_elements=20000
)
PAIRS = [
    (DGRAD, DGRAD_TILING),
    (DGRAD, attrs.evolve(DGRAD_TILING, always_zero_output=True, al0_buffers=1, cl0_buffers=2)),
    (attrs.evolve(DGRAD, dtype="float32", hf32=True), attrs.evolve(DGRAD_TILING, base_k=24)),
    (WGRAD, WGRAD_TILING),
    (WGRAD, attrs.evolve(WGRAD_TILING, task_m=None, task_channels=16, bl1_elements=None)),
]


@pytest.mark.parametrize(("problem", "tiling"), PAIRS)
def test_struct_round_trips_through_bytes_dict_and_pickle(problem, tiling):
    data = ascendc.to_struct(problem, tiling)
    struct_type = type(data)
    for copied in (
        struct_type.from_bytes(data.to_bytes()),
        struct_type.from_dict(data.to_dict()),
        pickle.loads(pickle.dumps(data)),
        copy.deepcopy(data),
    ):
        assert ascendc.from_struct(copied, dtype=problem.dtype) == (problem, tiling)
        assert ascendc.struct_cores(copied) == 24


@pytest.mark.parametrize("cores", [1, 2, 24])
@pytest.mark.parametrize(("problem", "tiling"), [(DGRAD, DGRAD_TILING), (WGRAD, WGRAD_TILING)])
def test_to_struct_records_explicit_core_count(problem, tiling, cores):
    assert ascendc.struct_cores(ascendc.to_struct(problem, tiling, cores=cores)) == cores


def test_struct_cores_ignores_uninitialized_padding():
    raw = bytearray(ascendc.to_struct(WGRAD, WGRAD_TILING, cores=1).to_bytes())
    assert raw[4:8] == bytes(4)
    raw[4:8] = struct.pack("<I", 7)
    assert ascendc.struct_cores(Conv3DBackpropFilterTilingData.from_bytes(raw)) == 1


def test_struct_fields_have_vendor_offsets():
    raw = ascendc.to_struct(DGRAD, DGRAD_TILING).to_bytes()
    assert len(raw) == 280
    assert struct.unpack_from("<6I", raw, 88) == (1, 0, 0, 2, 2, 1)  # the padding
    assert struct.unpack_from("<3I", raw, 188) == (64, 48, 16)  # baseM, baseK, baseN
    assert struct.unpack_from("<3Q", raw, 256) == (1, 4 * 20, 32)
    raw = ascendc.to_struct(WGRAD, WGRAD_TILING, LARGE_L1_PLATFORM).to_bytes()
    assert len(raw) == 240
    assert struct.unpack_from("<I4x3I", raw) == (1 << 20, 2, 40, 48)
    assert struct.unpack_from("<3I", raw, 224) == (32, 48 * 9, 5 * 19)


def test_from_bytes_detects_dgrad_operator_dump_by_length():
    inner = ascendc.to_struct(DGRAD, DGRAD_TILING).to_bytes()
    data = Conv3DBackpropInputTilingData.from_bytes(struct.pack("<6IQ", *[1] * 6, 20) + inner)
    assert ascendc.struct_cores(data) == 20
    assert ascendc.from_struct(data, dtype="float16") == (DGRAD, DGRAD_TILING)
    assert Conv3DBackpropInputTilingData.from_dict(data.to_dict()) == data
    data.params.mDim = 20
    with pytest.warns(CubesimWarning, match="core grid or stream-K"):
        ascendc.from_struct(data, dtype="float16")


def test_from_struct_detects_folded_depth_in_wgrad_dump():
    inner = ascendc.to_struct(WGRAD, WGRAD_TILING).dwTiling
    inner.singleCoreCin = 2 * 48
    params = struct.pack("<Q6I", *[1] * 6, 524288)
    block = struct.pack("<4IQ2I", 1, 24, 32, 2 * 48 * 9, 5 * 19, 0, 0)
    data = Conv3DBackpropFilterTilingData.from_bytes(params + inner.to_bytes() + block)
    assert ascendc.struct_cores(data) == 24
    folded = attrs.evolve(WGRAD_TILING, fold_depth=True)
    assert ascendc.from_struct(data, dtype="float16") == (WGRAD, folded)


def test_struct_rejects_invalid_values_and_unknown_fields():
    fields = Conv3DBackpropInputTilingData().conv3DDxTiling
    fields.set_baseM(32)
    assert fields.get_baseM() == fields.baseM == 32
    for value in (-1, 2**32, 1.5, "16"):
        with pytest.raises(TilingError, match="baseM must be an integer in"):
            fields.baseM = value
    with pytest.raises(TilingError, match="did you mean 'baseM'"):
        fields.base_m = 16
    with pytest.raises(TilingError, match="did you mean 'singleCoreDk'"):
        Conv3DBackpropFilterTilingData.from_dict({"dwTiling": {"singleCoreDK": 1}})
    with pytest.raises(TilingError, match="280 or 312 bytes, got 240"):
        Conv3DBackpropInputTilingData.from_bytes(bytes(240))


@pytest.mark.parametrize(
    ("part", "name", "value", "message"),
    [
        ("conv3DDxTiling", "ho", 10, "ho=10 contradicts hi=17, hk=3, strideH=2.*expected 9"),
        ("conv3DDxTiling", "cin1", 2, "cin1=2 contradicts cin=40"),
        ("conv3DDxTiling", "backpropPadLeft", 0, "backpropPadLeft=0 contradicts.*expected 2"),
        ("conv3DDxTiling", "singleCoreM", 30, "singleCoreM=30 is not a multiple of wi=20"),
        ("conv3DDxTiling", "singleCoreCin", 16, "singleCoreCin1=2 contradicts singleCoreCin=16"),
        ("conv3DDxTiling", "hf32Flag", 1, "hf32Flag=1 contradicts dtype=float16"),
        ("conv3DDxTiling", "stepM", 2, "stepM=2"),
        ("conv3DDxTiling", "strideW", 0, "strideW must be at least 1"),
        ("conv3DDxTiling", "iterateOrder", 7, "iterateOrder=7"),
        ("conv3DDxTiling", "group", 3, "pass the layer's groups="),
        ("conv3DDxTiling", "hk", 30, "ho=9 contradicts.*no output"),
        ("dwTiling", "channelSize", 8, "channelSize=8 contradicts dtype=float16"),
        ("dwTiling", "bl1Bound", 16, "bl1Bound=16 contradicts stepKb=1"),
        ("dwTiling", "singleCoreCout", 16, "singleCoreM=32 contradicts singleCoreCout=16"),
        ("basicBlockTiling", "singleCoreK", 19, "singleCoreK=19 contradicts singleCoreHo=5"),
    ],
)
def test_from_struct_names_contradicting_fields(part, name, value, message):
    pair = (DGRAD, DGRAD_TILING) if part == "conv3DDxTiling" else (WGRAD, WGRAD_TILING)
    data = ascendc.to_struct(*pair)
    setattr(getattr(data, part), name, value)
    with pytest.raises(TilingError, match=message):
        ascendc.from_struct(data, dtype="float16")


def test_struct_conversion_rejects_wrong_dtype_operator_or_type():
    data = ascendc.to_struct(DGRAD, DGRAD_TILING)
    with pytest.raises(TilingError, match="c0=16 contradicts dtype=float32"):
        ascendc.from_struct(data, dtype=ascendc.ConvDtype.FLOAT32)
    with pytest.raises(TilingError, match="by this operator's tiler"):
        ascendc.from_struct(
            Conv3DBackpropFilterTilingData.from_bytes(data.to_bytes()), dtype="float16"
        )
    with pytest.raises(TilingError, match="from_bytes"):
        ascendc.from_struct(data.to_bytes(), dtype="float16")
    with pytest.raises(ProblemError, match="got a Conv3d and"):
        ascendc.to_struct(Conv3d(**LAYER), DGRAD_TILING)


@pytest.mark.parametrize(
    ("problem", "changes", "message"),
    [
        (DGRAD, {"base_k": 32, "step_ka": 9, "step_kb": 9}, "base_k=32 is neither"),
        (DGRAD, {"step_kb": 2}, r"step_kb \* base_k = 96 is not a multiple of 144"),
        (WGRAD, {"step_m": 2}, "unequal length"),  # 95 pixels in chunks of 64
        (WGRAD, {"bl1_elements": 16}, "bl1_elements=16 is below"),
        (WGRAD, {"task_channels": 24}, "task_channels=24"),
        (attrs.evolve(WGRAD, padding=(0, (3, 0), 0)), {}, r"padding \(3, 0\)"),
        (attrs.evolve(WGRAD, padding=(0, (0, 4), 0)), {}, r"padding \(0, 4\)"),
    ],
)
def test_to_struct_rejects_known_defect(problem, changes, message):
    tiling = attrs.evolve(DGRAD_TILING if problem is DGRAD else WGRAD_TILING, **changes)
    assert len(find_known_defects(problem, tiling)) == 1
    with pytest.raises(TilingError, match=message):
        ascendc.to_struct(problem, tiling)


def test_find_known_defects_accepts_boundary_cases():
    assert not find_known_defects(WGRAD, attrs.evolve(WGRAD_TILING, step_m=2, step_ka=3))
    assert not find_known_defects(WGRAD, attrs.evolve(WGRAD_TILING, step_m=2, al1_buffers=1))
    assert not find_known_defects(attrs.evolve(WGRAD, padding=3, dilation=3), WGRAD_TILING)


@pytest.mark.parametrize(
    ("problem", "tiling", "message"),
    [
        (WGRAD, attrs.evolve(WGRAD_TILING, fold_depth=True), "fold_depth=True"),
        (DGRAD, attrs.evolve(DGRAD_TILING, split_w=True), "split_w=True"),
        (DGRAD, attrs.evolve(DGRAD_TILING, taps_h=1), "taps_h=1"),
        (attrs.evolve(DGRAD, stride=3), DGRAD_TILING, "depth stride"),
        (
            Conv3dBackpropInput(input_shape=(1, 64, 8, 8), weight_shape=(64, 16, 3, 3), groups=4),
            DGRAD_TILING,
            "runs one group",
        ),
    ],
)
def test_to_struct_rejects_unsupported_features(problem, tiling, message):
    with pytest.raises(TilingError, match=message):
        ascendc.to_struct(problem, tiling)


def test_to_struct_accepts_platform_ascendc():
    problem = Conv3dBackpropFilter(input_shape=(1, 16, 8, 8), weight_shape=(16, 16, 3, 3))
    chip = ascendc.PlatformAscendC(LARGE_L1_PLATFORM)
    data = ascendc.to_struct(problem, tune(problem, budget=4).best_exportable.tiling, chip)
    assert data.params.totalL1Size == 1 << 20
