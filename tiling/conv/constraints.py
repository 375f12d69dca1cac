"""The constraints that a convolution's tiling must satisfy to run on a platform."""

from collections.abc import Callable, Iterator
from functools import partial

from cubesim.platforms.dtypes import FRACTAL_LINES
from cubesim.platforms.isa_limits import (
    MAX_LOAD3D_COLUMN,
    MAX_LOAD3D_DILATION,
    MAX_LOAD3D_EXTENT,
    MAX_LOAD3D_STRIDE,
    MAX_LOAD3D_TAPS,
)
from cubesim.platforms.platform import Platform
from cubesim.tiling.constraint_engine import (
    PLATFORM_TOO_SMALL_MESSAGE,
    ConstraintSet,
    ResourceLimit,
    find_alignment_violations,
    find_range_violations,
)
from cubesim.tiling.conv.problem import Conv3dBackpropFilter, Conv3dBackpropInput, Convolution
from cubesim.tiling.conv.tiling import Conv3dBackpropFilterTiling, ConvTiling, FpropDgradTiling
from cubesim.tiling.conv.unfolding import (
    L1Slots,
    UnfoldedImage,
    count_chunk_blocks,
    count_pass_taps,
    count_task_blocks,
    count_weight_slots,
    get_l1_slot_sizes,
    get_min_input_slot,
    get_unfolded_image,
    get_weight_slot_k,
    get_window_shape,
    is_filter_split,
)
from cubesim.tiling.cube.constraints import (
    find_mmad_violations,
    find_unit_flag_violations,
    get_flag_limits,
    get_l0_format,
    get_l0_limits,
    pad_l1_slot,
)

_MAX_BUFFER_COUNT = 2
_BUFFER_COUNT_FIELDS = ("al0_buffers", "bl0_buffers", "cl0_buffers", "al1_buffers", "bl1_buffers")


def make_constraints(
    problem: Convolution, tiling: ConvTiling, platform: Platform
) -> ConstraintSet[ConvTiling]:
    """Build the constraints on `tiling` and on variants that differ from it only in sizes."""
    limits = [_make_l1_limit(problem, tiling, platform)]
    l0_format = get_l0_format(problem.dtype, isinstance(problem, Conv3dBackpropFilter), platform)
    limits.extend(get_l0_limits(l0_format, platform))
    limits.extend(_generate_load3d_limits(problem, tiling))
    if platform.flag_ids < 2 * _MAX_BUFFER_COUNT:
        limits += get_flag_limits(_count_l1_slots, platform)
    return ConstraintSet(limits, partial(_find_violations, problem, platform))


def is_legal(problem: Convolution, tiling: ConvTiling, platform: Platform) -> bool:
    return make_constraints(problem, tiling, platform).is_satisfied(tiling)


def get_padded_l1_slots(problem: Convolution, tiling: ConvTiling, platform: Platform) -> L1Slots:
    """Return the slot sizes that the kernel reserves on `platform`."""
    a, b, image_blocks = get_l1_slot_sizes(problem, tiling)
    a, b = (pad_l1_slot(size, problem.dtype, platform) for size in (a, b))
    return L1Slots(a, b, image_blocks)


def count_l1_bytes(problem: Convolution, tiling: ConvTiling, platform: Platform) -> int:
    """Count the bytes of all L1 slots of both operands."""
    slots = get_padded_l1_slots(problem, tiling, platform)
    elements = tiling.al1_buffers * slots.a + count_weight_slots(tiling) * slots.b
    return elements * problem.geometry.element_bytes


def _count_l1_slots(tiling: ConvTiling) -> int:
    return tiling.al1_buffers + count_weight_slots(tiling)


def _make_l1_limit(
    problem: Convolution, tiling: ConvTiling, platform: Platform
) -> ResourceLimit[ConvTiling]:
    c0 = problem.geometry.c0
    multiples = {"step_ka": 1, "step_kb": 1}
    if isinstance(tiling, Conv3dBackpropFilterTiling):
        multiples |= {"step_m": 1, "step_n": 1}
        multiples |= {"bl1_elements": c0} if tiling.bl1_elements else {}
    multiples |= {"al1_buffers": 1, "bl1_buffers": 1}
    multiples |= {"base_m": FRACTAL_LINES, "base_n": FRACTAL_LINES, "base_k": c0}
    if isinstance(tiling, FpropDgradTiling) and tiling.keep_weights:
        name, advice = "L1 under keep_weights=True", "set keep_weights=False"
    else:
        name, advice = "L1", _suggest_split(get_unfolded_image(problem, tiling))
    count_bytes = partial(count_l1_bytes, problem, platform=platform)
    return ResourceLimit(name, count_bytes, platform.l1_bytes, multiples, "bytes", advice)


def _suggest_split(image: UnfoldedImage) -> str:
    """Return the advice for a limit that no smaller sizes can satisfy."""
    options = [] if image.split_w else ["the rows with split_w=True"]
    if count_pass_taps(image) > 1:
        options.append("the filter with taps_h and taps_w")
    if not options:
        return PLATFORM_TOO_SMALL_MESSAGE
    return f"split {' or '.join(options)}, or start from default_tiling"


def _generate_load3d_limits(
    problem: Convolution, tiling: ConvTiling
) -> Iterator[ResourceLimit[ConvTiling]]:
    """Yield the limits that Load3d's pixel and column operands impose on the chunk sizes."""
    image, c0 = get_unfolded_image(problem, tiling), problem.geometry.c0
    block_columns, advice = count_pass_taps(image) * c0, _suggest_split(image)
    row_pixels = 0 if image.split_w else image.width.positions

    def make_limit(
        operand: str, unit: str, get_usage: Callable[[ConvTiling], int], **multiples: int
    ) -> ResourceLimit[ConvTiling]:
        maximum = MAX_LOAD3D_EXTENT if unit == "pixels" else MAX_LOAD3D_COLUMN
        name = f"the img2col load of {operand}"
        return ResourceLimit(name, get_usage, maximum, multiples, unit, advice)

    def count_a_k(variant: ConvTiling) -> int:
        return variant.step_ka * variant.base_k

    def count_grad_output_columns(variant: ConvTiling) -> int:
        assert isinstance(variant, Conv3dBackpropFilterTiling)
        return variant.step_m * variant.base_m

    def count_input_pixels(variant: ConvTiling) -> int:
        chunk_k = variant.step_kb * variant.base_k
        return max(row_pixels + chunk_k, *get_window_shape(image, image.filter_pass, chunk_k))

    def count_input_columns(variant: ConvTiling) -> int:
        return get_l1_slot_sizes(problem, variant).image_blocks * block_columns

    def count_image_pixels(variant: ConvTiling) -> int:
        return max(row_pixels, *get_window_shape(image, image.filter_pass, variant.base_m))

    def count_image_columns(variant: ConvTiling) -> int:
        return count_chunk_blocks(image, count_a_k(variant)) * block_columns

    def count_weight_pixels(variant: ConvTiling) -> int:
        assert isinstance(variant, FpropDgradTiling)
        chunk_k = variant.step_kb * variant.base_k
        return get_weight_slot_k(problem, image.filter_pass, chunk_k, variant.keep_weights)

    if isinstance(tiling, Conv3dBackpropFilterTiling):
        yield make_limit("grad_output", "pixels", count_a_k, step_ka=1, base_k=c0)
        yield make_limit("grad_output", "columns", count_grad_output_columns, step_m=1, base_m=c0)
        yield make_limit("the input", "pixels", count_input_pixels, step_kb=1, base_k=c0)
        yield make_limit("the input", "columns", count_input_columns, step_n=1, base_n=c0)
        return
    yield make_limit("the image", "pixels", count_image_pixels, base_m=c0)
    yield make_limit("the image", "columns", count_image_columns, step_ka=1, base_k=c0)
    if isinstance(problem, Conv3dBackpropInput) and problem.dtype == "float32":
        yield make_limit("the weights", "pixels", count_weight_pixels, step_kb=1, base_k=c0)


def _find_violations(problem: Convolution, platform: Platform, tiling: ConvTiling) -> Iterator[str]:
    """Yield a message for every violated constraint that is not a resource limit."""
    image, c0 = get_unfolded_image(problem, tiling), problem.geometry.c0
    yield from find_mmad_violations(tiling, dict.fromkeys(("base_m", "base_n", "base_k"), c0))
    yield from find_range_violations(
        tiling,
        dict.fromkeys(_BUFFER_COUNT_FIELDS, _MAX_BUFFER_COUNT),
        "the count for double buffering",
    )
    yield from find_unit_flag_violations(tiling.unit_flag, platform)
    yield from _find_load3d_violations(image)
    if image.stack.sample_count > 1:
        yield from find_fold_batch_violations(problem, image)
    if isinstance(tiling, Conv3dBackpropFilterTiling):
        yield from _find_wgrad_violations(problem, tiling, image)
    elif isinstance(tiling, FpropDgradTiling):
        yield from find_alignment_violations(tiling, {"task_n": c0})
        if tiling.keep_weights and (tiling.task_n or 0) > tiling.base_n:
            yield (
                f"keep_weights=True requires task_n to be at most base_n={tiling.base_n}, "
                f"got {tiling.task_n}; set task_n=None"
            )


def _find_load3d_violations(image: UnfoldedImage) -> Iterator[str]:
    height, width = image.height, image.width
    if width.pass_taps < width.taps and height.pass_taps > 1:
        yield f"taps_w={width.pass_taps} splits the filter's rows, so taps_h must be 1"
    for field, axis in (("taps_h", height), ("taps_w", width)):
        if axis.pass_taps > MAX_LOAD3D_TAPS:
            yield _format_load3d_violation(
                "filter size", MAX_LOAD3D_TAPS, axis.pass_taps, f"{field}={MAX_LOAD3D_TAPS}"
            )
        if axis.pass_taps > axis.max_pass_taps == 1:
            yield _format_load3d_violation(
                "dilation", MAX_LOAD3D_DILATION, axis.dilation, f"{field}=1"
            )
    if height.exceeds_max_stride and not image.split_w:
        yield _format_load3d_violation("stride", MAX_LOAD3D_STRIDE, height.stride, "split_w=True")
    if image.gathers_windows and width.pass_taps > width.max_gathered_taps:
        yield (
            f"at a width stride of {width.stride}, L1 stores every window separately, and a window "
            f"may span at most {MAX_LOAD3D_STRIDE} pixels; set taps_h=1 and "
            f"taps_w={width.max_gathered_taps} or less"
        )


def find_fold_batch_violations(problem: Convolution, image: UnfoldedImage) -> Iterator[str]:
    """Yield the reasons why the samples of `image` cannot be stacked."""
    if image.height.spacing * image.width.spacing > 1:
        yield "fold_batch=True cannot insert zeros for a stride; set split_stride=True"
    if image.gathers_windows:
        yield _format_load3d_violation(
            "width stride", MAX_LOAD3D_STRIDE, image.width.stride, "fold_batch=False"
        )
    gap_rows = image.stack.positions - problem.geometry.height.output
    if gap_rows and isinstance(problem, Conv3dBackpropFilter):
        yield (
            "fold_batch=True needs the filter to step from one sample onto the next, and here "
            f"wgrad would sum over {gap_rows} more row(s) between them; use task_planes instead"
        )


def _format_load3d_violation(operand: str, maximum: int, value: int, fix: str) -> str:
    return f"the img2col load supports a {operand} of at most {maximum}, got {value}; set {fix}"


def _find_wgrad_violations(
    problem: Convolution, tiling: Conv3dBackpropFilterTiling, image: UnfoldedImage
) -> Iterator[str]:
    geometry, c0 = problem.geometry, image.c0
    yield from find_alignment_violations(tiling, {"task_m": c0, "task_channels": c0})
    if tiling.fold_depth and (geometry.depth.dilation > 1 or geometry.channels.groups > 1):
        yield (
            "fold_depth=True needs the depth taps' channels to be contiguous in the input, which "
            "depth dilation and groups prevent; set fold_depth=False"
        )
    if is_filter_split(image) and count_task_blocks(problem, tiling) > 1:
        yield f"taps_h and taps_w require one channel block per task; set task_channels={c0}"
    min_size, element_bytes = get_min_input_slot(problem, tiling)[0], geometry.element_bytes
    if (tiling.bl1_elements or min_size) < min_size:
        yield (
            f"a chunk of the input needs {min_size * element_bytes:,} bytes of L1, and "
            f"bl1_elements={tiling.bl1_elements} gives it "
            f"{(tiling.bl1_elements or 0) * element_bytes:,}; set bl1_elements={min_size}, or None"
        )
