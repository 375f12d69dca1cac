"""Column-oriented storage for thousands of tilings, and vectorized integer arithmetic on it.

Integers are stored as float64, because NumPy divides floats several times faster than integers.
"""

from collections.abc import Collection, Sequence
from functools import reduce

import numpy as np
import numpy.typing as npt

from cubesim.platforms.support.integer_math import ceil_div, round_up

# An array whose last axis is indexed by tiling. Leading axes broadcast.
type Column = npt.NDArray[np.float64]
type Mask = npt.NDArray[np.bool_]
type Indices = npt.NDArray[np.intp]
type Hashes = npt.NDArray[np.uint64]
# Any of the above, or one scalar that applies to every tiling.
type ColumnLike = Column | Mask | Indices | float
# An array of shape [field, tiling].
type Table = npt.NDArray[np.float64]

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 / golden ratio (Fibonacci hashing)
_HASH_SHIFT = np.uint64(29)


class TilingTable:
    """A view of a `Table` that exposes the tiling's fields as column attributes.

    None is encoded as 0, and a string option as its index in the field's `Literal` type.
    """

    def __init__(self, names: Sequence[str], table: Table, pinned: Collection[str]) -> None:
        self.table, self._pinned = table, pinned
        self._columns: dict[str, Column] = dict(zip(names, table, strict=True))

    def __getattr__(self, name: str) -> Column:
        return self._columns[name]

    def adjust(self, **columns: ColumnLike) -> None:
        """Overwrite the given fields in place, skipping pinned fields."""
        for name, column in columns.items():
            if name not in self._pinned:
                self._columns[name][:] = column


def ceil_div_columns(length: ColumnLike, divisor: ColumnLike) -> Column:
    quotient: Column = np.ceil(length / divisor)
    return quotient


def floor_div_columns(length: ColumnLike, divisor: ColumnLike) -> Column:
    quotient: Column = np.floor(length / divisor)
    return quotient


def round_up_columns(length: ColumnLike, multiple: ColumnLike) -> Column:
    return ceil_div_columns(length, multiple) * multiple


def align_size[ValueT: (int, Column)](size: ValueT, multiple: int) -> ValueT:
    """Round an integer or a column up to `multiple`, preserving its type."""
    return round_up(size, multiple) if isinstance(size, int) else round_up_columns(size, multiple)


def round_down_columns(length: ColumnLike, multiple: ColumnLike) -> Column:
    """Round `length` down to a multiple of `multiple`, with `multiple` as the minimum."""
    return np.maximum(floor_div_columns(length, multiple), 1) * multiple


def compute_remainder(length: ColumnLike, divisor: ColumnLike) -> Column:
    return length - floor_div_columns(length, divisor) * divisor


def is_divisor(divisor: ColumnLike, length: ColumnLike) -> Mask:
    is_exact: Mask = floor_div_columns(length, divisor) * divisor == length
    return is_exact


def get_tail_length(length: ColumnLike, tile_length: ColumnLike) -> Column:
    """Return the length of the last tile when `length` is split into tiles of `tile_length`."""
    return length - (ceil_div_columns(length, tile_length) - 1) * tile_length


def balance_tile_length(length: ColumnLike, tile_length: ColumnLike, multiple: int = 1) -> Column:
    """Return the smallest aligned tile length that needs no more tiles than `tile_length`."""
    return round_up_columns(length / ceil_div_columns(length, tile_length), multiple)


def clamp_optional_field(column: Column, full_length: ColumnLike) -> Column:
    """Clamp a field to `full_length`, which is also the meaning of None (encoded as 0)."""
    return np.where(column == 0, full_length, np.minimum(column, full_length))


def stack_columns(*columns: ColumnLike) -> Column:
    """Broadcast `columns` to one shape and stack them along a new first axis."""
    return np.stack(np.broadcast_arrays(*columns))


def hash_tilings(table: Table | Sequence[Column]) -> Hashes:
    """Return a 64-bit hash of the field values of every tiling."""
    hashes = np.zeros(len(table[0]), np.uint64)
    for column in table:
        hashes = (hashes ^ (hashes >> _HASH_SHIFT)) + column.astype(np.uint64)
        hashes *= _HASH_MULTIPLIER
    return hashes


def generate_candidate_sizes(max_size: int, multiple: int = 1, dense: int = 32) -> list[int]:
    """Return ascending multiples of `multiple`, up to `max_size` rounded up.

    The result has the first `dense` multiples, then four per power of two, and the sizes that
    split `max_size` into 1 to `dense` equal tiles.
    """
    count = max(ceil_div(max_size, multiple), 1)
    factors = {*range(1, min(count, dense) + 1)}
    factors.update(ceil_div(count, tile_count) for tile_count in range(1, dense + 1))
    factor = dense
    while factor < count:
        factors.add(factor)
        factor += 1 << max(factor.bit_length() - 3, 0)
    return [factor * multiple for factor in sorted(factors)]


def get_alignment(value: ColumnLike) -> Column:
    """Return the largest power of two that divides the integer `value`."""
    integer = np.asarray(value, np.int64)
    return (integer & -integer).astype(np.float64)


def compute_p_norm(*bounds: ColumnLike) -> Column:
    """Return the 16-norm of `bounds`: a smooth maximum that penalizes nearly equal bottlenecks."""
    scale = np.maximum(reduce(np.maximum, bounds), 1)
    total = sum(np.square(np.square(np.square(np.square(bound / scale)))) for bound in bounds)
    norm: Column = scale * np.sqrt(np.sqrt(np.sqrt(np.sqrt(total))))
    return norm
