"""The effect of each matmul tiling field on the program, and invalid tilings and problems."""

import attrs
import pytest

import cubesim as cs
from cubesim.simulator.engine import timing_run
from cubesim.simulator.instructions import Fixpipe, Mmad, Nd2Nz
from cubesim.simulator.machine import get_element_offset

SMALL_TILING = cs.MatmulTiling(base_m=16, base_n=16, base_k=16)


def format_tile_order(problem, core=0, cores=1, **fields):
    program = cs.program(problem, attrs.evolve(SMALL_TILING, **fields), cores=cores)
    writes = (
        instruction
        for instruction in program.instructions(core)
        if isinstance(instruction, Fixpipe)
    )
    positions = (divmod(get_element_offset(write.dst), problem.n) for write in writes)
    return " ".join(f"{row // 16}{column // 16}" for row, column in positions)


def format_copy_order(problem, core=0, cores=1, **fields):
    """Format each copy as its operand and chunk index, each Mmad as *, and each Fixpipe as |."""
    program = cs.program(problem, attrs.evolve(SMALL_TILING, **fields), cores=cores)
    tokens = []
    for instruction in program.instructions(core):
        if isinstance(instruction, Nd2Nz):
            name = program.layout.describe_address(instruction.src)[0]
            tokens.append(f"{name}{get_element_offset(instruction.src) % problem.k // 16}")
        elif isinstance(instruction, Mmad | Fixpipe):
            tokens.append("*" if isinstance(instruction, Mmad) else "|")
    return " ".join(tokens)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, "00 10 20 01 11 21 02 12 22"),
        ({"swizzle": 2}, "00 10 01 11 02 12 20 21 22"),
        ({"swizzle": 2, "snake": True}, "00 10 01 11 02 12 22 21 20"),
        ({"swizzle": 2, "snake": True, "swizzle_axis": "n"}, "00 01 10 11 20 21 22 12 02"),
        ({"task_m": 32, "task_n": 32}, "00 01 10 11 20 21 02 12 22"),
        ({"task_m": 32, "task_n": 32, "order": "n_outer"}, "00 10 01 11 20 21 02 12 22"),
        ({"cores": 4, "core": 1}, "10 21"),
    ],
)
def test_tile_order_follows_tiling(fields, expected):
    assert format_tile_order(cs.Matmul(m=48, n=48, k=16), **fields) == expected


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, "a0 b0 * a1 b1 * | a0 b0 * a1 b1 * |"),
        ({"step_ka": 2, "b_first": True}, "b0 a0 * b1 * | b0 a0 * b1 * |"),
        ({"prefetch": "within_tile"}, "a0 b0 a1 b1 * * | a0 b0 a1 b1 * * |"),
        ({"prefetch": "across_tiles"}, "a0 b0 a1 b1 * a0 b0 * | a1 b1 * * |"),
        ({"resident": True, "task_n": 32}, "a0 b0 * a1 b1 * | b0 * b1 * |"),
        ({"k_stagger": True, "cores": 2, "core": 1}, "a1 b1 * a0 b0 * |"),
    ],
)
def test_copy_order_follows_tiling(fields, expected):
    assert format_copy_order(cs.Matmul(m=16, n=32, k=32, transpose_b=True), **fields) == expected


def test_split_k_traffic_includes_zeroing_and_atomic_adds():
    problem = cs.Matmul(m=30, n=50, k=4096, out_dtype="float32")
    result = cs.estimate(problem, attrs.evolve(SMALL_TILING, split_k=3))
    assert result.traffic_bytes["L0C->GM"] == (1 + 3) * 30 * 50 * 4
    assert result.instructions["SyncAll"] == 24


@pytest.mark.parametrize("fields", [{"unit_flag": True}, {"al1_buffers": 2, "bl1_buffers": 2}])
def test_overlap_options_reduce_cycles(fields):
    problem = cs.Matmul(m=512, n=512, k=256, out_dtype="float32")
    baseline = cs.MatmulTiling(base_m=128, base_n=256, base_k=64, al1_buffers=1, bl1_buffers=1)
    overlapped = attrs.evolve(baseline, **fields)
    assert cs.estimate(problem, overlapped).cycles < cs.estimate(problem, baseline).cycles


def test_row_beyond_pitch_field_needs_no_more_copies():
    tiling = cs.MatmulTiling(base_m=16, base_n=256, base_k=64)
    for n in (65_280, 65_536):
        instructions = cs.estimate(cs.Matmul(m=16, n=n, k=64), tiling).instructions
        assert instructions["Nd2Nz"] <= 2 * instructions["Mmad"] == 2 * n // 256


def test_large_k_is_emitted_in_small_batches():
    program = cs.program(cs.Matmul(m=1, n=1, k=2**31 - 1), SMALL_TILING)
    assert next(program.iter_batches(0)).words.nbytes < 1 << 20


@pytest.mark.parametrize(
    ("problem", "fields", "message"),
    [
        ({}, {"step_ka": 1000}, "L1 needs 1,025,024 bytes and has 524,288.*fit with step_ka=511"),
        ({}, {"al1_buffers": 5}, "L1 needs 7 flag ids and has 6.*al1_buffers=4"),
        ({}, {"base_m": 24}, "base_m=24 must be a multiple of 16, such as 16 or 32"),
        ({"dtype": "int8"}, {"base_k": 32}, "base_n=16 must be a multiple of 32"),
        ({"format_b": "NZ"}, {"task_n": 20}, "task_n=20 must be a multiple of 16"),
        ({}, {"split_k": 2}, "in float16 each would be rounded.*out_dtype='float32'"),
        ({}, {"paired_l1": True, "step_ka": 2}, "paired_l1 needs step_ka = step_kb"),
        ({}, {"resident": True}, "takes step_ka=4 or more with al1_buffers=2"),
    ],
)
def test_illegal_tiling_error_suggests_fix(problem, fields, message):
    with pytest.raises(cs.TilingError, match=message):
        cs.estimate(cs.Matmul(m=64, n=64, k=128, **problem), attrs.evolve(SMALL_TILING, **fields))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"k": 0}, r"k must be in \[1, "),
        ({"dtype": "int32"}, "dtype must be one of"),
        ({"dtype": "int8", "out_dtype": "float16"}, "out_dtype must be int32"),
        ({"hf32": True}, "float32' only"),
        ({"format_a": "ZN"}, "format_a must be 'ND' or 'NZ'"),
        (dict.fromkeys(("m", "n", "k", "batch"), 2**31 - 1), "GM needs"),
    ],
)
def test_invalid_problem_is_rejected(fields, message):
    with pytest.raises(cs.ProblemError, match=message):
        cs.estimate(cs.Matmul(**{"m": 4, "n": 4, "k": 4} | fields))


@pytest.mark.parametrize(
    "problem",
    [
        cs.Matmul(m=2048, n=2048, k=2048),
        cs.Matmul(m=1, n=8192, k=4096, transpose_b=True),
        cs.Matmul(m=16, n=64, k=200_000, out_dtype="float32"),
        cs.Matmul(m=128, n=64, k=128, batch=384),
    ],
)
def test_default_tiling_nears_roofline(problem):
    # The roofline excludes the costs of L2 misses, ND-to-NZ conversion and repeated L2 reads.
    ideal = attrs.evolve(cs.platform(), miss_cycles_per_kib=0, nd2nz_row_cycles=0, l2_gb_per_s=9999)
    result = cs.estimate(problem, platform=ideal)
    assert result.cycles < 1.4 * result.roofline.cycles


@pytest.mark.parametrize("platform", ["Ascend910B1", "Ascend910A"])
@pytest.mark.parametrize("field", ["step_ka", "step_kb", "al1_buffers", "bl1_buffers"])
def test_default_tiling_allows_changing_one_l1_field(platform, field):
    problem = cs.Matmul(m=512, n=512, k=2048)
    default = cs.default_tiling(problem, platform)
    other = 1 if getattr(default, field) > 1 else 2
    default_bytes, changed_bytes = (
        cs.estimate(problem, tiling, platform=platform).buffers["L1"].reserved_bytes
        for tiling in (default, attrs.evolve(default, **{field: other}))
    )
    assert changed_bytes < default_bytes if other == 1 else changed_bytes > default_bytes


@pytest.mark.parametrize("cores", [1, 24])
def test_long_run_is_independent_of_prefetching(cores, monkeypatch):
    problem, results = cs.Matmul(m=512, n=512, k=512), []
    for thread_count in (1, 2):
        monkeypatch.setattr(timing_run, "get_default_thread_count", lambda n=thread_count: n)
        result = cs.estimate(problem, SMALL_TILING, cores=cores)
        results.append((result.cycles, result.pipes, result.instructions, result.traffic_bytes))
    assert results[0] == results[1]
    assert results[0][2]["Mmad"] == 32**3
