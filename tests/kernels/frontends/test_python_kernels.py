"""A user's kernel gets the same API, checks and reports as a built-in operator."""

import gc
import json
import re

import numpy as np
import pytest

import cubesim as cs
from cubesim import kernel as ck
from cubesim.simulator.jit.libraries import EntryPointLibrary
from tests.support.user_kernels import (
    REPOSITORY_ROOT,
    emit_flag_pair,
    find_source_location,
    load_example,
    make_integer_array,
    make_matmul_relu_kernel,
    make_scale_kernel,
)

INTERPRETED_AND_JITTED = pytest.mark.parametrize(
    "jit", [False, True], ids=["interpreted", "jitted"]
)


def test_matmul_example_is_exact_and_identical_when_jitted():
    kernel, a, b = (
        load_example("own_matmul")["kernel"],
        make_integer_array(512, 768),
        np.eye(1024, 768),
    )
    b += make_integer_array(1024, 768, seed=1)
    interpreted = cs.simulate(kernel, inputs={"a": a, "b": b})
    np.testing.assert_array_equal(interpreted.outputs["c"], a @ b.T)
    assert interpreted.cube_macs == interpreted.useful_macs == 512 * 1024 * 768
    assert interpreted.roofline.cycles == 512 * 1024 * 768 // (4096 * 8) < interpreted.cycles
    assert interpreted == cs.estimate(kernel)
    listing = list(cs.program(kernel).listing(7))
    kernel.jit = True
    assert list(cs.program(kernel).listing(7)) == listing
    assert cs.simulate(kernel) == interpreted


def test_broken_example_error_matches_manual():
    with pytest.raises(cs.HazardError) as error_info:
        cs.estimate(load_example("broken_matmul")["kernel"])
    message, script = str(error_info.value), REPOSITORY_ROOT / "examples" / "broken_matmul.py"
    assert find_source_location(script, "ck.load_3d(") in message
    assert find_source_location(script, "ck.copy_nd2nz(builder, a_l1") in message
    summary, *_, suggestion = message.splitlines()
    manual = (REPOSITORY_ROOT / "docs/guide/kernels.md").read_text()
    assert summary in manual
    assert suggestion in manual
    for location in re.findall(r"instruction \d+, \w+|examples/\w+\.py:\d+", message):
        assert location in manual


def test_result_prints_and_serializes():
    result = cs.simulate(
        make_scale_kernel(), inputs={"x": make_integer_array(2, 6, 64)}, timeline=True
    )
    assert str(result).startswith("Kernel on Ascend910B1")
    assert "name=emit_all_tiles" in str(result)
    assert "GM->UB 3.0 KiB" in str(result)
    stored = json.loads(result.to_json())
    assert stored == json.loads(json.dumps(result.to_dict()))
    assert (stored["operator"], stored["tiling"], stored["tiling_origin"]) == (
        "Kernel",
        None,
        "user",
    )
    assert (stored["problem"]["name"], stored["problem"]["vector_cores"]) == ("emit_all_tiles", 2)
    assert stored["cycles"] == result.cycles


@pytest.mark.parametrize("platform", ["Ascend910B1", "Ascend910A", "FT78NE"])
def test_vector_kernel_runs_on_any_platform(platform):
    x = make_integer_array(2, 6, 64)
    result = cs.simulate(make_scale_kernel(), platform=platform, inputs={"x": x})
    np.testing.assert_array_equal(result.outputs["y"], 2.5 * x)


@INTERPRETED_AND_JITTED
def test_units_emit_same_instructions_as_single_call(jit):
    unsplit, split = (
        cs.program(make_scale_kernel(1500)),
        cs.program(make_scale_kernel(1500, units=1500, jit=jit)),
    )
    assert list(split.instructions(1)) == list(unsplit.instructions(1))
    assert (len(list(split.iter_batches(1))) > 1) == jit


def test_oversized_jitted_body_error_suggests_units(monkeypatch):
    monkeypatch.setattr("cubesim.simulator.program.batches.MAX_BATCH_WORDS", 100_000)
    with pytest.raises(cs.ProblemError, match=r"user_kernels.py:\d+ emits more.*units="):
        cs.estimate(make_scale_kernel(2000, jit=True))


def test_sync_all_orders_cube_and_vector_cores():
    x, w = make_integer_array(16, 16), make_integer_array(16, 16, seed=1)
    result = cs.simulate(make_matmul_relu_kernel(), inputs={"x": x, "w": w})
    np.testing.assert_array_equal(result.outputs["y"], np.maximum(x @ w.T, 0))
    assert result == cs.estimate(result.problem)
    assert min(result.core_cycles[1:]) > result.core_cycles[0]


def test_listing_names_tensors_pipes_and_flag_slots():
    text = str(cs.program(make_scale_kernel()))
    for line in (
        r"UB +loads\[1\] +float32 +64 elements from byte 256",
        r"MTE2 +DataCopy\(dst=loads\[1\], src=x\+64, block_elements=64",
        r"VECTOR +WaitFlag\(MTE2->VECTOR #1\) +UB loads\[1\]",
        r"VECTOR +Mul\(dst=stores\[0\], a=loads\[0\], scalar=2.5, count=64\)",
    ):
        assert re.search(line, text)
    assert re.findall(r"core \d of 3", str(cs.program(make_matmul_relu_kernel()))) == [
        "core 0 of 3",
        "core 1 of 3",
    ]
    assert "listing(0) has the rest" in str(cs.program(make_scale_kernel(100)))


def make_kernel_with_buffer(jit=False):
    kernel = ck.Kernel(vector_cores=2, jit=jit)
    return kernel, kernel.buffer("ub", "UB", 64, "float32")


@INTERPRETED_AND_JITTED
def test_hazard_error_names_source_line(jit):
    kernel, ub = make_kernel_with_buffer(jit)

    @kernel.body
    def body(builder, core):
        ck.duplicate(builder, ub, 0.0, 64 + core)  # too long on core 1

    with pytest.raises(
        cs.HazardError, match=r"core 1 .* 260 of UB ub, which has 256"
    ) as error_info:
        cs.estimate(kernel)
    assert str(error_info.value).endswith(find_source_location(__file__, "# too long on core 1"))


@INTERPRETED_AND_JITTED
def test_python_error_names_source_line_and_caller(jit):
    kernel, ub = make_kernel_with_buffer(jit)

    def get_count(core):
        return [8][core]  # out of range on core 1

    @kernel.body
    def body(builder, core):
        ck.duplicate(builder, ub, 0.0, get_count(core))  # the caller

    with pytest.raises(cs.ProblemError, match="IndexError") as error_info:
        cs.estimate(kernel)
    inner, outer = (
        find_source_location(__file__, "# out of range"),
        find_source_location(__file__, "# the caller"),
    )
    assert f"core 1 fails at {inner}, called from {outer}" in str(error_info.value)


@INTERPRETED_AND_JITTED
def test_float_operand_is_rejected(jit):
    kernel, ub = make_kernel_with_buffer(jit)

    @kernel.body
    def body(builder, core):
        ck.duplicate(builder, ub, 0.0, 64 / 2)  # a float

    with pytest.raises(cs.ProblemError, match=r"count must be an integer.*32\.0") as error_info:
        cs.estimate(kernel)
    assert find_source_location(__file__, "# a float") in str(error_info.value)


@pytest.mark.parametrize(
    ("emit_call", "message"),
    [
        (lambda builder, ub, queue: ck.duplicate(ub, ub, 0.0, 8), "first argument is the builder"),
        (lambda builder, ub, queue: ck.duplicate(builder, ub[8], 0.0, 8), r"is tensor \+ 16"),
        (lambda builder, ub, queue: ck.duplicate(builder, ub, None, 8), "not 'NoneType'"),
        (lambda builder, ub, queue: ck.duplicate(builder, queue, 0.0, 8), "takes a tensor there"),
        (lambda builder, ub, queue: ck.adds(builder, ub, ub, ub, 8), "scalar must be a number"),
        (lambda builder, ub, queue: ck.duplicate(builder, ub, 0.0, 2**64), "up to 64 bits"),
        (lambda builder, ub, queue: ck.deque(builder, ub), "takes a queue there"),
        (lambda builder, ub, queue: ck.enque(builder, queue, ub), "not a slot of this queue"),
    ],
)
def test_invalid_builder_argument_is_rejected(emit_call, message):
    kernel, ub = make_kernel_with_buffer()
    queue = kernel.queue("loads", "VECIN", 8, "float32")
    kernel.body(lambda builder, core: emit_call(builder, ub, queue))
    with pytest.raises(cs.CubesimError, match=message):
        cs.estimate(kernel)


def test_numba_compile_error_names_source_line():
    kernel, ub = make_kernel_with_buffer(jit=True)

    @kernel.body
    def body(builder, core):
        ck.duplicate(builder, ub, 0.0, json.loads("8"))  # not for Numba

    with pytest.raises(cs.ProblemError, match=r"(?s)jit=True fails.*leave jit off") as error_info:
        cs.estimate(kernel)
    assert find_source_location(__file__, "# not for Numba") in str(error_info.value)


def test_jitted_body_recompiles_after_constant_changes():
    (kernel, ub), count = make_kernel_with_buffer(jit=True), 8

    @kernel.body
    def body(builder, core):
        ck.duplicate(builder, ub, 0.0, count)

    assert next(cs.program(kernel).instructions()).count == 8
    count = 16
    assert next(cs.program(kernel).instructions()).count == 16


def test_jitted_body_supports_lazy_imports_and_deferred_annotations():
    kernel, ub = make_kernel_with_buffer(jit=True)
    scope = {"kernel": kernel, "ub": ub, "__name__": "user_module"}
    source = """
lazy from cubesim import kernel as ck
lazy from cubesim.kernel import duplicate

def fill(builder, count=8):
    duplicate(builder, ub, 0.0, ck.round_up(count, 8))

@kernel.body
def body(builder: OnlyForTheTypeChecker, core):
    fill(builder)
    fill(builder, count=9)
"""
    exec(source, scope)
    assert [instruction.count for instruction in cs.program(kernel).instructions()] == [8, 16]


def test_flag_id_is_distinct_from_queue_flag_ids():
    kernel = ck.Kernel(vector_cores=1)
    kernel.queue("before", "VECIN", 8, "float32", slots=2)
    flag_id = kernel.flag_id("ready", ck.VECTOR, ck.MTE2)
    after = kernel.queue("after", "VECIN", 8, "float32")
    assert (flag_id, after.first_flag_id) == (2, 3)
    kernel.body(lambda builder, core: emit_flag_pair(builder, ck.VECTOR, ck.MTE2, flag_id))
    assert cs.estimate(kernel).instructions["SetFlag"] == 5


def test_unfreed_slot_deadlocks_next_allocation():
    kernel = ck.Kernel(vector_cores=1)
    queue = kernel.queue("loads", "VECIN", 8, "float32", slots=1)

    @kernel.body
    def body(builder, core):
        ck.alloc_tensor(builder, queue)
        ck.alloc_tensor(builder, queue)  # never returns

    with pytest.raises(cs.DeadlockError, match="it guards UB loads") as error_info:
        cs.estimate(kernel)
    assert find_source_location(__file__, "# never returns") in str(error_info.value)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda kernel: ck.Kernel(), "needs cube_cores or vector_cores"),
        (lambda kernel: kernel.buffer("t", "L1", 16, "float16"), "has no cube_cores"),
        (lambda kernel: kernel.buffer("t", "VECN", 16, "float16"), "VECIN"),
        (lambda kernel: kernel.buffer("t", "UB", 16 / 2, "float16"), "must be an integer"),
        (lambda kernel: kernel.buffer("t", "UB", 16, "float16", at_byte=1000), "multiple of 32"),
        (lambda kernel: kernel.input("ub", 16, "float16"), "declared twice"),
        (lambda kernel: kernel.input("t", (4, -1), "float16"), "shape of t"),
        (lambda kernel: kernel.input("t", 4, "float64"), "t's dtype"),
        (lambda kernel: kernel.flag_id("t", np.arange(2), ck.MTE2), "must be two of"),
        (lambda kernel: kernel.queue("t", "UB", 16, "float16"), "'VECIN' or 'VECOUT', or pipes"),
        (
            lambda kernel: kernel.queue("t", "VECIN", 16, "float16", unit_flag=True),
            "cannot have unit_flag",
        ),
        (lambda kernel: kernel.flag_id("t", ck.MTE1, ck.VECTOR), "must be two of"),
        (lambda kernel: kernel.body(lambda builder: None), r"function of \(builder, core\)"),
        (lambda kernel: cs.estimate(kernel), "has no body"),
        (
            lambda kernel: (kernel.body(lambda b, c: None), kernel.input("t", 4, "float16")),
            "declared after the body",
        ),
        (lambda kernel: cs.estimate(make_scale_kernel(), cores=1), "written for 2 cores"),
        (
            lambda kernel: cs.estimate(make_scale_kernel(), cs.ElementwiseTiling(tile_elements=8)),
            "no tiling",
        ),
        (lambda kernel: cs.estimate(make_matmul_relu_kernel(), platform="FT78NE"), "FT78NE has 0"),
        (
            lambda kernel: cs.estimate(
                ck.Kernel(cube_cores=8, vector_cores=1), platform="Ascend310P3"
            ),
            "9 cores in all",
        ),
        (lambda kernel: cs.simulate(make_scale_kernel(), inputs={"z": 1}), "unknown key 'z'"),
    ],
)
def test_invalid_kernel_usage_is_rejected(misuse, message):
    with pytest.raises(cs.CubesimError, match=message):
        misuse(make_kernel_with_buffer()[0])


def test_queue_exceeding_flag_ids_is_rejected():
    kernel = ck.Kernel(vector_cores=1)
    with pytest.raises(cs.TilingError, match=r"need 9 flag ids, .* and have 8"):
        kernel.queue("loads", "VECIN", 8, "float32", slots=9)


def test_jitted_kernel_is_freed_with_its_machine_code():
    def count_libraries():
        gc.collect()
        gc.collect()  # the first collection runs the finalizers that release the libraries
        libraries = (item for item in gc.get_objects() if type(item) is EntryPointLibrary)
        return sum(library.name.startswith("user_kernel") for library in libraries)

    initial_count, kernel = count_libraries(), ck.Kernel(vector_cores=1, jit=True)
    kernel.body(lambda builder, core: ck.pipe_barrier(builder, ck.VECTOR))
    cs.estimate(kernel)
    assert count_libraries() == initial_count + 1
    del kernel
    assert count_libraries() == initial_count
