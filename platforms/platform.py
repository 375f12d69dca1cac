"""The Platform record: a chip's hardware parameters and capabilities.

To add a field, declare it in Platform with `default=` and set it in the family files. A saved file
that lacks the field takes the value of its family, or else that default. A float field always takes
its default.
"""

from collections.abc import Mapping
from functools import partial
from itertools import permutations, product
from typing import Literal

import attrs

from cubesim.platforms.dtypes import BLOCK_BYTES, FRACTAL_LINES, OPERATOR_DTYPES
from cubesim.platforms.instruction_tables import Basis as Basis
from cubesim.platforms.instruction_tables import (
    make_rows_field,
    validate_cycles_row,
    validate_dtypes_row,
    validate_round_modes_row,
)
from cubesim.platforms.support import validators
from cubesim.platforms.support.errors import PlatformError

MAX_CORES = 1024
MAX_BUFFER_BYTES = 64 << 20
MAX_QUEUE_DEPTH = 64
MAX_FLAG_IDS = 8
MAX_CROSS_CORE_FLAG_IDS = 16
MAX_CROSS_CORE_COUNTER = 63
MAX_BANK_GROUPS = 32
MAX_SCALAR_CACHE_LINES = 1024
_MAX_TIMING_VALUE = 1_000_000

_PIPES = ("MTE2", "MTE1", "CUBE", "FIXP", "MTE3", "VECTOR", "SCALAR")
_MEMORIES = ("GM", "L1", "L0A", "L0B", "L0C", "UB", "BT", "FB")  # bias table, Fixpipe buffer
FLAG_EVENTS = tuple(map("->".join, permutations(_PIPES, 2)))
_DATA_PATHS = tuple(map("->".join, product(_MEMORIES, repeat=2)))


@attrs.frozen(kw_only=True)
class Provenance:
    """The origin of one hardware parameter.

    Attributes:
        value: The value in the platform file.
        basis: "documented", "measured", "fitted" or "assumed".
        source: The document, measurement or reasoning behind the value.
    """

    value: object
    basis: Basis
    source: str


def _make_count_field(
    min_value: int = 0, max_value: int = 1 << 50, default: object = attrs.NOTHING
) -> int:
    return validators.make_integer_field(PlatformError, default, min_value, max_value)


_make_cycles_field = partial(_make_count_field, 0, _MAX_TIMING_VALUE)
_make_buffer_field = partial(_make_count_field, 0, MAX_BUFFER_BYTES)
_make_float_field = partial(
    validators.make_float_field, PlatformError, bounds=(0, _MAX_TIMING_VALUE)
)
_make_rate_field = partial(_make_float_field, bounds=(0.01, _MAX_TIMING_VALUE))
_make_bool_field = partial(validators.make_bool_field, PlatformError, default=attrs.NOTHING)
_make_string_field = partial(validators.make_string_field, PlatformError)
_make_names_field = partial(validators.make_names_field, PlatformError)


@attrs.frozen(kw_only=True, cache_hash=True)
class Platform:
    """An immutable description of one chip.

    Get one with `cubesim.platform(name)` and modify it with `attrs.evolve`. The manual's page on
    platforms defines every hardware parameter.

    Attributes:
        name: The chip's name.
        family: The architecture: CANN's NpuArch number, or "dsp".
        calibrated: Whether the timing parameters were fitted to measurements of this chip.
        provenance: The origin of each hardware parameter, by field name.

    Raises:
        PlatformError: A field has the wrong type or is out of range.
    """

    name: str = _make_string_field()
    family: str = _make_string_field()
    calibrated: bool = _make_bool_field()

    cube_cores: int = _make_count_field(0, MAX_CORES)
    vector_cores: int = _make_count_field(0, MAX_CORES)
    clock_mhz: float = _make_rate_field()
    launch_us: float = _make_float_field()
    launch_us_per_core: float = _make_float_field()
    cube_launch_us: float = _make_float_field()
    cube_launch_us_per_core: float = _make_float_field()
    launch_interval_us: float = _make_float_field()

    l1_bytes: int = _make_buffer_field()
    l0a_bytes: int = _make_buffer_field()
    l0b_bytes: int = _make_buffer_field()
    l0c_bytes: int = _make_buffer_field()
    ub_bytes: int = _make_buffer_field()
    l2_bytes: int = _make_count_field()
    gm_bytes: int = _make_count_field(1)

    # Issue and synchronisation
    queue_depth: int = _make_count_field(1, MAX_QUEUE_DEPTH)
    flag_ids: int = _make_count_field(1, MAX_FLAG_IDS)
    issue_cycles: int = _make_cycles_field()
    flag_issue_cycles: int = _make_cycles_field()
    barrier_cycles: int = _make_cycles_field()
    sync_all_cycles: int = _make_cycles_field()

    # Shared memory system
    gm_gb_per_s: float = _make_rate_field()
    l2_gb_per_s: float = _make_rate_field()
    l2_write_gb_per_s: float = _make_rate_field()
    write_back_share: float = _make_float_field(bounds=(0, 1))
    l2_line_bytes: int = _make_count_field(32, 1 << 20)
    l2_latency_cycles: int = _make_cycles_field()
    gm_latency_cycles: int = _make_cycles_field()
    gm_scatter_latency_cycles: int = _make_cycles_field()
    write_latency_cycles: int = _make_cycles_field()
    burst_bytes: int = _make_count_field(1, 1 << 20)
    atomic_traffic_factor: float = _make_float_field(bounds=(1, 100))
    l2_fill_factor: float = _make_float_field(bounds=(0, 100))
    l2_alias_factor: float = _make_float_field(bounds=(0, 1))
    miss_cycles_per_kib: float = _make_float_field()
    collision_cycles_per_kib: float = _make_float_field()

    # Copy engines, per core
    request_cycles: float = _make_float_field()
    copy_min_cycles: int = _make_count_field(1, _MAX_TIMING_VALUE)
    gm_to_l1_bytes_per_cycle: float = _make_rate_field()
    nd2nz_bytes_per_cycle: float = _make_rate_field()
    nd2nz_row_cycles: float = _make_float_field()
    unaligned_nd2nz_bytes_per_cycle: float = _make_rate_field()
    l1_to_gm_bytes_per_cycle: float = _make_rate_field()
    gm_to_ub_bytes_per_cycle: float = _make_rate_field()
    ub_to_gm_bytes_per_cycle: float = _make_rate_field()
    fixpipe_bytes_per_cycle: float = _make_rate_field()
    l0c_bytes_per_cycle: float = _make_rate_field()
    results_through_ub: bool = _make_bool_field()
    fill_bytes_per_cycle: float = _make_rate_field()
    l1_to_l0a_bytes_per_cycle: float = _make_rate_field()
    l1_to_l0b_bytes_per_cycle: float = _make_rate_field()
    load_overhead_cycles: int = _make_cycles_field()
    load_latency_cycles: int = _make_cycles_field()
    img2col_setup_cycles: int = _make_cycles_field()
    img2col_span_cycles: float = _make_float_field()
    img2col_gather_cycles: int = _make_cycles_field()

    # Cube unit
    cube_dtypes: tuple[str, ...] = _make_names_field(choices=OPERATOR_DTYPES)
    mmad_overhead_cycles: int = _make_cycles_field()
    mmad_latency_cycles: int = _make_cycles_field()
    float16_k_per_cycle: int = _make_count_field(1, 1024)
    float32_k_per_cycle: int = _make_count_field(1, 1024)
    hf32_k_per_cycle: int = _make_count_field(1, 1024)
    int8_k_per_cycle: int = _make_count_field(1, 1024)
    hf32_mantissa_bits: int = _make_count_field(1, 22)

    # Vector unit
    vector_dtypes: tuple[str, ...] = _make_names_field(choices=OPERATOR_DTYPES)
    vector_repeat_bytes: int = _make_count_field(4, 1024)
    vector_alignment_bytes: int = _make_count_field(1, BLOCK_BYTES)
    vector_overhead_cycles: int = _make_cycles_field()
    vector_reduce_cycles: int = _make_cycles_field()
    vector_select_cycles: float = _make_float_field()
    vector_divides_per_cycle: float = _make_rate_field()
    vector_gathers_per_cycle: float = _make_rate_field()
    vector_unaligned_row_cycles: float = _make_float_field()
    ub_bank_groups: int = _make_count_field(0, MAX_BANK_GROUPS)
    ub_bank_bytes: int = _make_count_field(BLOCK_BYTES, MAX_BUFFER_BYTES)
    ub_read_write_cycles: float = _make_float_field(bounds=(1, 100))

    # The vendor's kernel that converts a 3D filter gradient from FRACTAL_Z_3D
    filter_unpack_us: float = _make_float_field()
    filter_unpack_cycles: float = _make_float_field()

    # Fields added after file format 1 go here, each with `default=`.

    # The scalar unit's reads and writes of single elements. Those of GM go through a data cache.
    scalar_ub_cycles: int = _make_cycles_field(default=8)
    scalar_hit_cycles: int = _make_cycles_field(default=4)
    scalar_miss_cycles: int = _make_cycles_field(default=187)
    scalar_cache_lines: int = _make_count_field(1, MAX_SCALAR_CACHE_LINES, default=512)
    scalar_cache_line_bytes: int = _make_count_field(8, 1 << 20, default=64)

    # Further costs of GM transfers whose blocks are not contiguous
    miss_block_cycles: float = _make_float_field(default=0.0)
    miss_partial_line_cycles: float = _make_float_field(default=0.0)
    unaligned_fixpipe_row_cycles: float = _make_float_field(default=0.0)

    # The vendor's conversions of a grouped convolution's filter
    grouped_filter_us: float = _make_float_field(default=0.0)

    # The library model, and the context of a measured kernel. `simulate` does not use them.
    launch_gap_us: float = _make_float_field(default=0.0)
    model_launch_us_per_core: float = _make_float_field(default=0.0)
    model_hit_share: float = _make_float_field(bounds=(0, 1), default=0.0)
    model_hit_window: float = _make_float_field(default=1.0)
    library_dgrad_issue_factor: float = _make_float_field(bounds=(1, 100), default=1.0)
    library_dgrad_load_factor: float = _make_float_field(bounds=(1, 100), default=1.0)
    library_int64_us: float = _make_float_field(default=0.0)
    library_converts_unaligned: bool = _make_bool_field(default=False)
    library_widens_broadcasts: bool = _make_bool_field(default=False)

    # Capabilities
    is_coupled: bool = _make_bool_field(default=False)  # cube and vector units share a core
    is_dsp: bool = _make_bool_field(default=False)
    data_paths: tuple[str, ...] = _make_names_field(default=(), choices=_DATA_PATHS)
    flag_events: tuple[str, ...] = _make_names_field(default=(), choices=FLAG_EVENTS)
    reserved_flag_ids: int = _make_count_field(0, MAX_FLAG_IDS, default=0)  # above `flag_ids`
    # Pipes that keep the order of dependent instructions with no barrier
    ordered_pipes: tuple[str, ...] = _make_names_field(default=(), choices=_PIPES)
    l0a_layout: Literal["Zz", "Nz"] = validators.make_choice_field(PlatformError, "Zz", "Nz")
    overflow_mode: Literal["inf_nan", "saturate"] = validators.make_choice_field(
        PlatformError, "inf_nan", "saturate"
    )
    select_scratch_bytes: int = _make_buffer_field(default=0)  # at the end of UB
    l1_reserved_bytes: int = _make_buffer_field(default=0)  # by CANN, out of `l1_bytes`
    ub_reserved_bytes: int = _make_buffer_field(default=0)  # by CANN, out of `ub_bytes`
    bias_table_bytes: int = _make_buffer_field(default=0)
    has_unit_flag: bool = _make_bool_field(default=False)
    can_disable_gemv: bool = _make_bool_field(default=False)
    is_zero_count_noop: bool = _make_bool_field(default=False)
    has_count_mask: bool = _make_bool_field(default=True)  # the vector unit's counter mode
    compare_ignores_mask: bool = _make_bool_field(default=False)  # it takes whole repeats
    fills_masked_reductions: bool = _make_bool_field(default=False)
    allows_zero_reduce_stride: bool = _make_bool_field(default=True)
    has_reduce_accumulator: bool = _make_bool_field(default=True)
    reduce_max_uses_work: bool = _make_bool_field(default=True)
    gather_mask_counts_per_repeat: bool = _make_bool_field(default=True)
    is_nan_not_equal: bool = _make_bool_field(default=True)  # Compare's NE holds for a NaN operand
    is_shift_unbounded: bool = _make_bool_field(default=False)  # may exceed the dtype's bit width
    has_vendor_conv_tiler: bool = _make_bool_field(default=False)
    partitions_by_batch: bool = _make_bool_field(default=False)  # as the vendor's library does

    # Cross-core flags. A chip without them has 0 ids.
    cross_core_flag_ids: int = _make_count_field(0, MAX_CROSS_CORE_FLAG_IDS, default=0)
    cross_core_counter_limit: int = _make_count_field(1, MAX_CROSS_CORE_COUNTER, default=15)
    cross_core_latency_cycles: int = _make_cycles_field(default=200)
    vector_cores_per_cube_core: int = _make_count_field(1, MAX_CORES, default=2)

    # Values that Ascend C's host API reports. The simulation does not use them.
    soc_version: str = _make_string_field(default="RESERVED_VERSION")  # a member of SocVersion
    npu_arch: int = _make_count_field(default=0)  # a value of NpuArch; 0 if there is none
    library_workspace_bytes: int = _make_count_field(default=0)
    fixpipe_buffer_bytes: int = _make_buffer_field(default=0)
    vector_register_bytes: int = _make_buffer_field(default=0)  # 0 if vector operands are in UB
    standalone_vector_cores: int = _make_count_field(default=0)  # outside the AI Cores
    nominal_l2_rate: int = _make_count_field(default=0)  # bytes per cycle and core
    nominal_gm_rate: int = _make_count_field(default=0)

    # Instructions. Query these tables through `capabilities`.
    instruction_dtypes: Mapping[str, str] = make_rows_field(validate_dtypes_row)
    cast_round_modes: Mapping[str, str] = make_rows_field(validate_round_modes_row)
    vector_repeat_cycles: Mapping[str, tuple[float, Basis]] = make_rows_field(validate_cycles_row)

    provenance: Mapping[str, Provenance] = attrs.field(factory=dict, eq=False, repr=False)

    def __attrs_post_init__(self) -> None:
        validators.validate_mapping(self.provenance, "provenance", PlatformError)
        for name in ("l2_line_bytes", "burst_bytes", "vector_alignment_bytes", "ub_bank_groups"):
            if getattr(self, name).bit_count() > 1:
                raise PlatformError(f"{name} must be a power of two, got {getattr(self, name)}")

    @property
    def modified_fields(self) -> tuple[str, ...]:
        """The names of the fields whose values differ from the platform file's."""
        return tuple(
            name for name, entry in self.provenance.items() if getattr(self, name) != entry.value
        )

    @property
    def label(self) -> str:
        """The display name, which ends in "(modified)" if any field is modified."""
        return f"{self.name} (modified)" if self.modified_fields else self.name

    @property
    def flag_ids_per_direction(self) -> int:
        """The flag ids from one pipe to another.

        The reserved ids are the hardware's highest, so they count only if `flag_ids` reaches them.
        """
        is_full_range = self.flag_ids + self.reserved_flag_ids == MAX_FLAG_IDS
        return MAX_FLAG_IDS if is_full_range else self.flag_ids

    @property
    def gm_bytes_per_cycle(self) -> float:
        """The GM bandwidth of the chip, in bytes per cycle."""
        return self.gm_gb_per_s * 1000 / self.clock_mhz

    @property
    def l2_bytes_per_cycle(self) -> float:
        """The L2 read bandwidth of the chip, in bytes per cycle."""
        return self.l2_gb_per_s * 1000 / self.clock_mhz

    @property
    def l2_write_bytes_per_cycle(self) -> float:
        """The L2 write bandwidth of the chip, in bytes per cycle."""
        return self.l2_write_gb_per_s * 1000 / self.clock_mhz

    @property
    def scattered_miss_cycles(self) -> int:
        """The latency of a strided read that misses L2."""
        return self.gm_latency_cycles + self.gm_scatter_latency_cycles

    @property
    def write_back_bytes(self) -> int:
        """The L2 capacity for dirty data that is not yet written back to GM."""
        return int(self.write_back_share * self.l2_bytes)

    def cube_macs_per_cycle(self, dtype: str, hf32: bool = False) -> int:
        """Return the multiply-accumulates per cycle of one cube unit.

        Args:
            dtype: The operands' dtype. bfloat16 has the float16 rate.
            hf32: Whether float32 operands are rounded to HF32.
        """
        k_per_cycle = {
            "float32": self.hf32_k_per_cycle if hf32 else self.float32_k_per_cycle,
            "int8": self.int8_k_per_cycle,
        }.get(dtype, self.float16_k_per_cycle)
        return FRACTAL_LINES * k_per_cycle * FRACTAL_LINES
