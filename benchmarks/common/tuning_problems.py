"""Seeded problems of every operator and dtype, on which default tilings are scored."""

import math
import random

import cubesim as cs

_FLOAT_DTYPES = ("float16", "bfloat16", "float32")
CONVOLUTION_TYPES = (cs.Conv3d, cs.Conv3dBackpropInput, cs.Conv3dBackpropFilter)
_BINARY_TYPES = (cs.MaximumGrad, cs.MinimumGrad, cs.Maximum, cs.Minimum, cs.Add, cs.Sub, cs.Mul)
_UNARY_TYPES = (cs.Relu, cs.Silu, cs.Gelu, cs.ReluGrad, cs.SiluGrad, cs.GeluGrad, cs.Cast)
# These limits keep the search of one problem near a second.
_MAX_MACS, _MAX_ELEMENTS, _MAX_PIXEL_TAPS = 2e10, 3e7, 3e7


def draw_extent(rng, minimum, maximum):
    """Draw log-uniformly. Half of the results are 2 ** n or 3 * 2 ** n, as in real layers."""
    extent = math.exp(rng.uniform(math.log(minimum), math.log(maximum)))
    if extent > 8 and rng.random() < 0.5:
        unit = 1 << (int(extent).bit_length() - 2)
        return round(extent / unit) * unit
    return round(extent)


def draw_cube_dtype(rng, *extra_dtypes):
    dtype = rng.choice(("float16", *_FLOAT_DTYPES, "HF32", *extra_dtypes))
    return {"dtype": "float32", "hf32": True} if dtype == "HF32" else {"dtype": dtype}


def draw_dense_geometry(rng):
    cin, cout = draw_extent(rng, 3, 768), draw_extent(rng, 8, 768)
    taps, stride = rng.choice((1, 1, 2, 3, 3, 3, 3, 4, 5, 7)), rng.choice((1, 1, 1, 2, 2, 3))
    dilation, depth = rng.choice((1, 1, 1, 1, 2, 4)), rng.choice((1, draw_extent(rng, 2, 16)))
    depth_taps, height = 1 if depth == 1 else rng.choice((1, 3)), draw_extent(rng, 4, 224)
    width = rng.choice((height, height, draw_extent(rng, 4, 2560)))
    padding = taps // 2 * dilation
    return {
        "input_shape": (draw_extent(rng, 1, 32), cin, depth, height, width),
        "weight_shape": (cout, cin, depth_taps, taps, taps),
        "stride": (1, stride, stride),
        "dilation": (1, dilation, dilation),
        "padding": (depth_taps // 2, padding, padding),
    }


def draw_grouped_geometry(rng):
    geometry, group_channels = draw_dense_geometry(rng), rng.choice((1, 1, 4, 8, 24, 32, 64))
    groups = draw_extent(rng, 2, 768 // group_channels)
    (batch, _, *extents), (_, _, *taps) = geometry["input_shape"], geometry["weight_shape"]
    return geometry | {
        "input_shape": (batch, groups * group_channels, *extents),
        "weight_shape": (groups * group_channels, group_channels, *taps),
        "groups": groups,
    }


def draw_patch_geometry(rng):
    """Draw a patch embedding of whole clips, or of a batch of single patches."""
    extent = rng.choice((2, 4, 8, 14, 16, 32))
    taps, cin = (rng.choice((1, 2)), extent, extent), rng.choice((3, 3, 4, 16))
    side_count = rng.choice((1, draw_extent(rng, 4, 32)))
    batch = draw_extent(rng, 16, 1024) if side_count == 1 else draw_extent(rng, 1, 8)
    return {
        "input_shape": (batch, cin, taps[0], side_count * extent, side_count * extent),
        "weight_shape": (draw_extent(rng, 96, 1280), cin, *taps),
        "stride": taps,
    }


def is_small_convolution(problem):
    shapes = problem.input_shape, problem.output_shape
    (batch, cin, *extents), (cout, group_cin, *taps) = problem.input_shape, problem.weight_shape
    # This counts the zeros that pad the channels, and those that a strided dgrad inserts.
    pixel_taps = batch * math.prod(extents) * math.prod(taps)
    macs = pixel_taps * max(cout, 16) * max(group_cin, 16) / math.prod(problem.stride)
    elements = max(map(math.prod, shapes)) * max(16 / cin, 1)
    return macs <= _MAX_MACS and elements <= _MAX_ELEMENTS and pixel_taps <= _MAX_PIXEL_TAPS


def draw_convolution(rng, draw_geometry):
    problem_type = rng.choice(CONVOLUTION_TYPES)
    while not is_small_convolution(
        problem := problem_type(**draw_geometry(rng), **draw_cube_dtype(rng))
    ):
        pass
    return problem


def draw_matmul(rng, is_skinny):
    while True:
        extents = [draw_extent(rng, 256 if is_skinny else 48, 16384) for _ in range(3)]
        if is_skinny:
            extents[rng.randrange(3)] = draw_extent(rng, 1, 48)
        (m, n, k), batch = extents, rng.choice((None, None, None, draw_extent(rng, 2, 64)))
        count = batch or 1
        if count * m * n * k <= _MAX_MACS and count * max(m * n, m * k, n * k) <= _MAX_ELEMENTS:
            break
    fields = draw_cube_dtype(rng, "int8")
    activations = (None, None, None, "relu", *["gelu"] * (fields["dtype"] != "int8"))
    return cs.Matmul(
        m=m, n=n, k=k, batch=batch, **fields,
        transpose_a=rng.random() < 0.25, transpose_b=rng.random() < 0.5,
        format_b=rng.choice(("ND", "ND", "NZ")),
        bias=rng.random() < 0.25, activation=rng.choice(activations),
    )  # fmt: skip


def draw_vector_problem(rng, problem_types):
    problem_type, fields = rng.choice(problem_types), {"dtype": rng.choice(_FLOAT_DTYPES)}
    rank = rng.randint(2, 4)
    while math.prod(shape := [draw_extent(rng, 2, 8192) for _ in range(rank)]) > _MAX_ELEMENTS:
        pass
    if problem_type in _BINARY_TYPES:
        other_shape = [1 if rng.random() < 0.35 else extent for extent in shape]
        return problem_type(input0_shape=shape, input1_shape=other_shape, **fields)
    if problem_type is cs.Cast:
        fields["out_dtype"] = "float16" if fields["dtype"] == "float32" else "float32"
    return problem_type(shape=shape, **fields)


def draw_network_pass(rng):
    """Draw one pass of a layer of the built-in networks."""
    while True:
        network = cs.read_network(rng.choice(cs.network_names()), dtype=rng.choice(_FLOAT_DTYPES))
        problem = rng.choice(list(rng.choice(network.layers).problems.values()))
        if isinstance(problem, cs.Matmul) or is_small_convolution(problem):
            return problem


# By name: the function that draws a problem, and the family's relative frequency.
FAMILIES = {
    "Network layers": (draw_network_pass, 2),
    "Dense convolutions": (lambda rng: draw_convolution(rng, draw_dense_geometry), 4),
    "Grouped and depthwise": (lambda rng: draw_convolution(rng, draw_grouped_geometry), 2),
    "Patch embeddings": (lambda rng: draw_convolution(rng, draw_patch_geometry), 2),
    "Matmuls": (lambda rng: draw_matmul(rng, is_skinny=False), 2),
    "Skinny matmuls": (lambda rng: draw_matmul(rng, is_skinny=True), 1),
    "Binary elementwise": (lambda rng: draw_vector_problem(rng, _BINARY_TYPES), 2),
    "Unary elementwise": (lambda rng: draw_vector_problem(rng, _UNARY_TYPES), 1),
    "Softmax": (lambda rng: draw_vector_problem(rng, (cs.Softmax,)), 1),
}


def draw_problems(seed, round_count):
    """Yield (family, problem). Each of the `round_count` rounds covers every family."""
    rng = random.Random(seed)
    for _ in range(round_count):
        for family, (draw_problem, frequency) in FAMILIES.items():
            for _ in range(frequency):
                yield family, draw_problem(rng)
