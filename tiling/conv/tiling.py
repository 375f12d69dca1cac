"""Tiling records of the three convolutions.

Each convolution is a GEMM in which img2col unfolds one operand during its load from L1 to L0.
This package uses these terms:

- c0: the channel count of a 32-byte block (16, or 8 for float32).
- step: one Mmad.
- tile: the steps that accumulate into one L0C buffer.
- chunk: the data in one L1 slot.
- task: a group of tiles. The task list is partitioned into equal contiguous ranges, one per core.
- pass: the filter taps that are unfolded together. There is one unless the filter is split.
"""

import attrs

from cubesim.tiling.base import (
    make_tiling_bool_field,
    make_tiling_choice_field,
    make_tiling_integer_field,
)
from cubesim.tiling.cube.tiling import CubeTiling, LoopOrder


@attrs.frozen(kw_only=True)
class ConvTiling(CubeTiling):
    """Tiling fields that all three convolutions add to those of `CubeTiling`.

    `base_m`, `base_n` and `base_k` must be multiples of c0, and buffer counts must be 1 or 2.
    A field marked "custom" needs a custom kernel if it is set, so `to_struct` rejects it. `tune`
    varies it with `extended=True`, and for a problem that no vendor struct describes.

    Attributes:
        task_rows: Pixel rows per task. None selects the entire plane.
        order: The outer loop over a task's tiles, "n_outer" or "m_outer".
        split_w: Hold a segment of one row in L1, for images whose full rows do not fit. Custom.
        taps_h: Filter rows per pass, for filters that do not fit. None selects all. Custom.
        taps_w: Filter columns per pass. None selects all. Requires `taps_h=1`. Custom.
        running_parity: Alternate the L1 slots across tile boundaries. The vendor selects the slot
            from the chunk's index in its tile, so after an odd chunk count the next copy waits for
            the slot that is in use. Custom.
        unit_flag: Overlap Fixpipe with a tile's last Mmad, and the next tile with Fixpipe. It
            requires a chip with a unit flag. It has no effect on the forward pass and dgrad with
            `fold_batch` or `split_stride`, which write a tile in parts. Custom.
        fold_batch: Stack the planes of all samples vertically, so that small planes fill large
            tiles. A strided dgrad also requires `split_stride`. wgrad requires the filter to step
            from the last row of one sample directly to the first row of the next. Custom.
    """

    task_rows: int | None = make_tiling_integer_field(None)
    order: LoopOrder = make_tiling_choice_field("n_outer", "m_outer")
    split_w: bool = make_tiling_bool_field()
    taps_h: int | None = make_tiling_integer_field(None)
    taps_w: int | None = make_tiling_integer_field(None)
    running_parity: bool = make_tiling_bool_field()
    unit_flag: bool = make_tiling_bool_field()
    fold_batch: bool = make_tiling_bool_field()


@attrs.frozen(kw_only=True)
class FpropDgradTiling(ConvTiling):
    """Tiling fields of the forward pass and dgrad, whose tiles are pixels (M) by channels (N).

    Attributes:
        task_n: Channels per task, a multiple of c0. None selects `base_n`.
        keep_weights: Keep all weights of a task's channels resident in one L1 slot until the
            core's tasks move to other channels. Channels become the outermost task axis, `step_kb`
            and `bl1_buffers` are ignored, and `task_n` must not exceed `base_n`. Custom.
    """

    task_n: int | None = make_tiling_integer_field(None)
    keep_weights: bool = make_tiling_bool_field()


@attrs.frozen(kw_only=True)
class Conv3dTiling(FpropDgradTiling):
    """The tiling of `Conv3d`. `FpropDgradTiling` and its bases describe the fields.

    M is the pixels of one output plane, N is the output channels, and K is input channels x taps.
    Operand A is the unfolded input, and B is the weight.
    """


@attrs.frozen(kw_only=True)
class Conv3dBackpropInputTiling(FpropDgradTiling):
    """The tiling of `Conv3dBackpropInput`. It adds two fields to `FpropDgradTiling`.

    M is the pixels of one input plane, N is the input channels, and K is output channels x taps.
    Operand A is the unfolded grad_output, and B is the flipped weight.

    Attributes:
        always_zero_output: Zero the output first, even if the kernel writes every element.
        split_stride: Compute each stride phase of H and W as a dense convolution over its taps.
            Otherwise zeros are inserted into grad_output, which multiplies the MAC count by about
            stride_h * stride_w. M and `task_rows` then refer to one phase, and the columns of
            `base_n` beyond `task_n` hold further phases along W. Custom.
    """

    always_zero_output: bool = make_tiling_bool_field()
    split_stride: bool = make_tiling_bool_field()


@attrs.frozen(kw_only=True)
class Conv3dBackpropFilterTiling(ConvTiling):
    """The tiling of `Conv3dBackpropFilter`. It adds these fields to `ConvTiling`.

    M is the output channels, N is input channels x taps, and K is the pixels of one output plane.
    Operand A is grad_output, and B is the unfolded input.

    Attributes:
        step_m: Tiles along M that share a chunk of A. The chunk is reused only if the L1 slots of
            A hold the task's entire K.
        step_n: Tiles along N that share a chunk of B, under the same condition.
        task_m: Output channels per task, a multiple of c0. None selects all.
        task_channels: Input channels per task, a multiple of c0. None selects all.
        fold_depth: Fold the depth taps into N, so that `task_channels` counts across them. It
            excludes groups and depth dilation. The vendor's operator does this, but its tiling
            struct has no such field.
        bl1_elements: Elements in one L1 slot of the input. None selects the larger of the vendor's
            bound and the size of a chunk.
        task_planes: grad_output planes (batch x depth) that a tile accumulates in L0C before it is
            written. If a task has all planes and rows, and the tiles cover the padded gradient,
            the kernel needs neither zeroing nor atomic adds. Custom.
    """

    step_m: int = make_tiling_integer_field(1)
    step_n: int = make_tiling_integer_field(1)
    task_m: int | None = make_tiling_integer_field(None)
    task_channels: int | None = make_tiling_integer_field(None)
    fold_depth: bool = make_tiling_bool_field()
    bl1_elements: int | None = make_tiling_integer_field(None)
    task_planes: int = make_tiling_integer_field(1)
