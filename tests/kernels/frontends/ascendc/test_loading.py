"""`load_kernel`: host code, arguments, tiling keys, diagnostics and the cache."""

import pickle
import struct

import numpy as np
import pytest

import cubesim as cs
from cubesim import ascendc
from cubesim.kernels.frontends.ascendc import toolchain
from cubesim.kernels.frontends.ascendc.pruning import (
    remove_declarations,
    select_declarations,
    split_declarations,
)

OUTPUT = ascendc.Output("y", 4, "float32")
STRUCTS = """
#include <iostream>
#include <vector>
#include "acl/acl.h"
#include "kernel_operator.h"
#include "factor.h"
namespace tiling {
struct Inner { half scale; int16_t offsets[2]; };
struct Data { uint8_t count; Inner inner; uint32_t unused; };
}
static std::vector<int> host_table = {1, 2};
__global__ __aicore__ void copy_fields(__gm__ float* y, tiling::Data value, GM_ADDR address) {
    GET_TILING_DATA(data, address);
    if (TILING_KEY_IS(1)) y[0] = value.count;
    if (TILING_KEY_IS(20)) y[0] = -value.count;
    y[1] = value.inner.offsets[1] * FACTOR;
    y[2] = data.inner.scale;
    y[3] = ((__gm__ tiling::Data*)address)->count;
}
int main() {
    aclrtStream stream = nullptr;
    aclrtCreateStream(&stream);
    copy_fields<<<1, nullptr, stream>>>(nullptr, {}, nullptr);
    std::cout << host_table[0];
}
"""
FIELDS = {"count": 7, "inner": {"scale": 0.1, "offsets": [1, -3]}}


@pytest.fixture
def directory(tmp_path):
    (directory := tmp_path / 'my "kernels" é').mkdir()
    (directory / "factor.h").write_text("#define FACTOR 2\n")
    (directory / "kernel.asc").write_text(STRUCTS)
    return directory


def load_structs(directory, value=FIELDS, data=FIELDS, tiling_key=1):
    return ascendc.load_kernel(
        directory / "kernel.asc",
        entry="copy_fields",
        block_count=1,
        arguments=[OUTPUT, value, data],
        tiling_key=tiling_key,
    )


def load_body(tmp_path, body, arguments=(OUTPUT,), entry="kernel", types="", **options):
    source = f'#include "kernel_operator.h"\n{types}__global__ void kernel(__gm__ float* y{body}\n'
    (tmp_path / "kernel.cpp").write_text(source)
    options = {"block_count": 1, "arguments": list(arguments)} | options
    return ascendc.load_kernel(tmp_path / "kernel.cpp", entry, **options)


def get_output(kernel):
    return cs.simulate(kernel, inputs={}).outputs["y"].tolist()


def test_file_with_host_code_takes_structs_by_fields_or_bytes(directory):
    assert get_output(load_structs(directory)) == [7, -6, np.float16(0.1), 7]
    packed = struct.pack("BehhI", 9, 0.0, 0, 5, 0)
    assert get_output(load_structs(directory, value=packed)) == [9, 10, np.float16(0.1), 7]


def test_tiling_key_selects_the_branch_and_is_required(directory):
    assert get_output(load_structs(directory, tiling_key=20))[0] == -7
    with pytest.raises(cs.ProblemError, match=r"\(1, 20\); pass tiling_key"):
        load_structs(directory, tiling_key=None)


def test_tiling_key_that_selects_no_branch_is_refused(directory):
    with pytest.raises(cs.ProblemError, match=r"keys \(1, 20\), got 2$"):
        load_structs(directory, tiling_key=2)


def test_damaged_library_in_the_cache_is_compiled_again(tmp_path, monkeypatch):
    monkeypatch.setattr(toolchain, "get_cache_directory", lambda: tmp_path)
    kernel = load_body(tmp_path, ") { y[0] = y[1] = y[2] = y[3] = 1; }")
    (library,) = tmp_path.glob("*.so")
    library.write_bytes(library.read_bytes()[:1000])
    assert get_output(kernel) == [1] * 4


def test_only_a_changed_source_or_header_is_compiled_again(directory, monkeypatch):
    load_structs(directory)
    commands, run_compiler = [], toolchain.run_compiler
    monkeypatch.setattr(
        toolchain,
        "run_compiler",
        lambda arguments, path: commands.append(arguments[0]) or run_compiler(arguments, path),
    )
    assert get_output(load_structs(directory, FIELDS | {"count": 200}))[0] == 200
    assert commands == []
    (directory / "factor.h").write_text("#define FACTOR 5\n")
    assert get_output(load_structs(directory))[1] == -15


def test_kernel_can_be_sent_to_another_process(directory):
    assert get_output(pickle.loads(pickle.dumps(load_structs(directory))))[0] == 7


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"cuont": 7, "inner": FIELDS["inner"]}, "has no field cuont; did you mean 'count'"),
        ({"count": 7}, r"arguments\[1\] lacks inner"),
        (FIELDS | {"count": 256}, r"count must be an integer in \[0, 255\], got 256"),
        (FIELDS | {"count": 1.5}, "must be an integer"),
        (FIELDS | {"inner": 3}, "must be a dict or a list"),
        (FIELDS | {"inner": {"scale": 1e6}}, "overflows float16"),
        (b"123", "must have 12 bytes, got 3"),
        (OUTPUT, "is a struct or an array"),
    ],
)
def test_invalid_struct_is_refused_by_field(directory, value, message):
    with pytest.raises(cs.ProblemError, match=message):
        cs.estimate(load_structs(directory, value))


def test_undeclared_tiling_struct_is_generated_from_the_fields(tmp_path):
    body = """, GM_ADDR address) { GET_TILING_DATA(data, address);
        y[0] = data.size, y[1] = data.scale, y[2] = data.shape[1], y[3] = sizeof(data.wide); }"""
    fields = {"size": 3, "scale": 0.5, "shape": [1, -2], "wide": np.int64(0)}
    assert get_output(load_body(tmp_path, body, [OUTPUT, fields])) == [3, 0.5, -2, 8]


def test_struct_is_the_one_that_the_pointer_is_cast_to(tmp_path):
    types = """
        struct Pair { int16_t a, b; };
        namespace v2 { struct Pair { int64_t b, a; }; }
        class Methods { public: int64_t c, d; __aicore__ int64_t Sum() { return c + d; } };
        template <typename T> struct Generic { T e, f; };
        struct Base { int64_t g; };
        struct Derived : Base { int8_t h; };
        using Address = __gm__ uint8_t*;"""
    body = """, GM_ADDR p, GM_ADDR q, GM_ADDR r, Address s) {
        y[0] = ((__gm__ v2::Pair*)p)->a, y[1] = reinterpret_cast<__gm__ Methods*>(q)->Sum();
        y[2] = ((const Generic<int8_t>*)r)->f, y[3] = ((Derived*)s)->g - ((Derived*)s)->h; }"""
    structs = [{"a": 1, "b": 2}, {"c": 3, "d": 4}, {"e": 5, "f": 6}, {"g": 9, "h": 1}]
    assert get_output(load_body(tmp_path, body, [OUTPUT, *structs], types=types)) == [1, 7, 6, 8]


def test_tiling_bytes_have_the_declared_type_and_follow_the_parameters(tmp_path):
    body = """, GM_ADDR address) { GET_TILING_DATA(data, address);
        GM_ADDR* base = (GM_ADDR*)get_para_base();
        y[0] = data.size, y[1] = data.scale, y[2] = ((ScaleTiling*)(base + 2))->scale;
        ((__gm__ float*)base[0])[3] = 9; }"""
    types = "struct ScaleTiling { int64_t size; float scale; };"
    kernel = load_body(tmp_path, body, [OUTPUT, struct.pack("qf4x", 3, 0.5)], types=types)
    assert get_output(kernel) == [3, 0.5, 0.5, 9]


def test_blocks_beyond_the_core_count_run_in_waves(tmp_path):
    body = """) { using namespace AscendC;
        TPipe pipe; TBuf<> buffer; GlobalTensor<float> yGm;
        pipe.InitBuffer(buffer, 32), yGm.SetGlobalBuffer(y + 8 * GetBlockIdx());
        Duplicate(buffer.Get<float>(), float(GetBlockIdx() + GetBlockNum() * ++call_count), 8);
        PipeBarrier<PIPE_ALL>(), DataCopy(yGm, buffer.Get<float>(), 8); }"""
    output, types = ascendc.Output("y", (100, 8), "float32"), "__BLOCK_LOCAL__ int call_count;"
    kernel = load_body(tmp_path, body, [output], types=types, block_count=100)
    result = cs.simulate(kernel, inputs={}, platform="Ascend910B1")
    assert result.outputs["y"].tolist() == [[100 + block] * 8 for block in range(100)]
    assert len(result.core_cycles) == 48
    assert min(result.core_cycles[:4]) > max(result.core_cycles[4:])  # three blocks against two


def test_undefined_function_is_named_without_a_traceback(tmp_path, capsys):
    types = "namespace util { __aicore__ float GetScale(int); }"
    with pytest.raises(cs.ProblemError, match="uses util::GetScale, which is declared and not"):
        get_output(load_body(tmp_path, ") { *y = util::GetScale(1); }", types=types))
    assert capsys.readouterr().out == ""


def test_tiling_header_declares_the_structs_that_the_build_generates(tmp_path):
    (header := tmp_path / "host.h").write_text("""
        #include "absent/log.h"
        namespace optiling {
        constexpr int RANK = 2;
        BEGIN_TILING_DATA_DEF(Shape)
        TILING_DATA_FIELD_DEF_ARR(int16_t, RANK, extents);
        END_TILING_DATA_DEF;
        REGISTER_TILING_DATA_CLASS(Operator, Shape)
        }""")
    body = """, GM_ADDR address) { GET_TILING_DATA(data, address); const Shape& shape = data;
        y[0] = shape.extents[0], y[1] = shape.extents[1], y[2] = y[3] = sizeof(data); }"""
    kernel = load_body(tmp_path, body, [OUTPUT, {"extents": [5, -6]}], tiling_header=header)
    assert get_output(kernel) == [5, -6, 4, 4]


def test_half_and_bfloat16_scalars_round_as_numpy_does(tmp_path):
    values = np.float32([0.1, 2049, 2051, 65519, 65520, 3e-8, 2.9e-8, 6.1e-5, -1 / 3, np.inf])
    body = """, __gm__ float* x) { for (int i = 0; i < 10; ++i) {
        y[i] = half(x[i]), y[10 + i] = bfloat16_t(x[i]); } }"""
    tensors = [ascendc.Output("y", (2, 10), "float32"), ascendc.Input("x", 10, "float32")]
    result = cs.simulate(load_body(tmp_path, body, tensors), inputs={"x": values})
    with np.errstate(over="ignore"):
        expected = [values.astype(dtype).astype(np.float32) for dtype in ("float16", "bfloat16")]
    np.testing.assert_array_equal(result.outputs["y"], expected)


@pytest.mark.parametrize(
    ("body", "options", "message"),
    [
        (") {\nAscendC::AllReduce(y); }", {}, r"(?s)AllReduce is not declared.*kernel.cpp:3: "),
        (") {\n\nint x = ; }", {}, "kernel.cpp:4: error: expected expression"),
        (') {}\n#include "absent.h"', {}, 'kernel.cpp:3 includes "absent.h"'),
        (") {}", {"entry": "kernal"}, "did you mean 'kernel'"),
        (", int n) {}", {}, r"1 arguments does not match `void kernel\( ?float\* y, int n\)`"),
        (") {}", {"entry": "kernel(); int x"}, "entry must be a function name"),
        (") {}", {"defines": {"A": "1\n#error"}}, "one line of text"),
        (") {}", {"arguments": ["x"]}, r"arguments\[0\] must be an Input"),
        (") { if (y) {}", {}, "semicolon is missing in or before kernel, at .*kernel.cpp:2"),
        (") {}", {"arguments": [np.zeros(4)]}, r"arguments\[0\] is an array; declare"),
        (", GM_ADDR t) { *y = *t; }", {"arguments": [OUTPUT, {"a": 1}]}, "types are unknown"),
        (
            ", GM_ADDR t) { GET_TILING_DATA(data, t); *y = data.size; }",
            {"arguments": [OUTPUT, {"szie": 1}]},
            r"arguments\[1\] lacks size",
        ),
        (") {}", {"core_type": "aiv"}, "core_type must be"),
    ],
)
def test_invalid_source_or_option_raises_problem_error(tmp_path, body, options, message):
    with pytest.raises(cs.ProblemError, match=message):
        load_body(tmp_path, body, **options)


def test_pruning_keeps_exactly_what_the_entry_uses():
    kept = [
        "constexpr int A = 1 << 3, B = A > 2;",
        "enum class Mode : int { FIRST, SECOND };",
        "typedef struct { int x; } Plain;",
        "template <typename T = Plain, int N = (1 > 0)> struct Op { Op(); int a; void Run(); };",
        'template <typename T, int N> Op<T, N>::Op() : a{B} { const char* text = "};"; }',
        "template <typename T, int N> CUBESIM_DEVICE void Op<T, N>::Run() { Mode::SECOND; }",
        "using Alias = Op<>;",
        "CUBESIM_DEVICE void entry() { Alias().Run(); }",
    ]
    dropped = [
        "static void Run() { aclInit(nullptr); }",
        "struct Unused { int y; };",
        "using namespace host_library;",
        "int main() { if (1) { entry<<<1, 0, 0>>>(); } }",
    ]
    text = "namespace outer {\n" + "\n".join([*kept[:4], *dropped, *kept[4:]]) + "\n}"
    declarations = list(split_declarations(text))
    selected = select_declarations(declarations, ["entry"])
    code = remove_declarations(text, [item for item in declarations if item not in selected])
    assert code.split("\n") == ["namespace outer {", *kept[:4], *[""] * 4, *kept[4:], "}"]
