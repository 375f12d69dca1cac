"""The interface between the search and an operator: `SearchSpace` and its inputs and outputs."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Literal, get_args, get_origin

import attrs
import numpy as np

from cubesim.platforms.platform import Platform
from cubesim.tiling.search.columns import Column, ColumnLike, Mask, Table, TilingTable
from cubesim.tiling.search.cost_model.coefficients import CostCoefficients
from cubesim.tiling.search.cost_model.workload import CostPrediction
from cubesim.tiling.search.genome import Genome

# "vendor": tilings that the vendor's kernels run. The other two cover all tilings of cubesim's
# kernels: "extended" on request, and "cubesim" because no vendor struct can describe the problem.
SearchScope = Literal["vendor", "cubesim", "extended"]

type FieldValue = int | str | None
type FieldChoices = Mapping[str, Sequence[FieldValue]]

# The extra sampling weight of a field's preferred value, relative to all of its values together.
_PREFERRED_VALUE_WEIGHT = 4


@attrs.frozen(kw_only=True)
class SearchContext:
    """The target hardware of a search, the problem's roofline, and the user's restrictions.

    Attributes:
        platform: The chip.
        cores: The maximum number of cores to launch.
        scope: Which tilings are eligible.
        is_cold: Whether the inputs start outside L2.
        compute_cycles: The compute bound of the roofline.
        memory_cycles: The bandwidth bound of the roofline.
        pins: Tiling fields that have a fixed value.
        max_bytes: The maximum reserved bytes, by buffer name.
        launch_cycles: The part of the launch time that is independent of the core count.
        launch_cycles_per_core: The launch time that one more core adds.
        cycles_to_beat: The cycles of the fastest eligible tiling so far, including the launch.
        coefficients: The cost model's coefficients.
    """

    platform: Platform
    cores: int
    scope: SearchScope
    is_cold: bool
    compute_cycles: int
    memory_cycles: int
    pins: Mapping[str, FieldValue] = attrs.field(factory=dict)
    max_bytes: Mapping[str, int] = attrs.field(factory=dict)
    launch_cycles: float = 0
    launch_cycles_per_core: float = 0
    cycles_to_beat: float = math.inf
    coefficients: CostCoefficients = attrs.Factory(CostCoefficients)

    def compute_launch_cycles(self, core_count: Column) -> Column:
        return self.launch_cycles + self.launch_cycles_per_core * core_count

    def compute_objective(self, cost: CostPrediction) -> Column:
        """Return the predicted `time_us` in cycles, including the launch.

        Rounding the mantissa to float32 keeps the host's floating-point library from breaking ties.
        """
        cycles = np.maximum(cost.cycles + self.compute_launch_cycles(cost.core_count), 1)
        mantissas, exponents = np.frexp(cycles)
        rounded: Column = np.ldexp(mantissas.astype(np.float32).astype(np.float64), exponents)
        return rounded

    def get_capacity_bytes(self, buffer: str) -> int:
        return int(getattr(self.platform, f"{buffer.lower()}_bytes"))

    def get_budget_bytes(self, buffer: str) -> int:
        """Return the bytes of `buffer` that a tiling may reserve."""
        capacity = self.get_capacity_bytes(buffer)
        return min(self.max_bytes.get(buffer, capacity), capacity)


class SearchSpace[ProblemT, TilingT](ABC):
    """The tilings of one problem, with analytical models of their buffer sizes and cycles.

    Attributes:
        tiling_type: The attrs class of the tilings.
        buffers: The names of the buffers that `compute_buffer_bytes` reports.
        diversity_key: Fields that identify a niche. Selection limits the candidates per niche.
        dataflow: Fields that select a dataflow. Every competitive dataflow keeps some parents.
        preferred_values: Field values that most fast tilings have, and that are sampled more often.
        is_evolved: Whether `generate_tilings` depends on its genome.
    """

    tiling_type: type[TilingT]
    buffers: tuple[str, ...]
    diversity_key: tuple[str, ...]
    dataflow: tuple[str, ...]
    preferred_values: Mapping[str, FieldValue] = frozendict()
    is_evolved = True

    def __init__(self, problem: ProblemT, context: SearchContext) -> None:
        self.problem, self.context, self.platform = problem, context, context.platform
        self._fields = attrs.fields_dict(self.tiling_type)  # type: ignore[arg-type]
        self.field_names = tuple(self._fields)

    @abstractmethod
    def get_choices(self) -> FieldChoices:
        """Return the values to try by field, cheapest in resources first.

        Fields that are omitted keep their defaults.
        """

    @abstractmethod
    def generate_tilings(self, genome: Genome) -> Table:
        """Return canonical candidates for the default tiling: one per individual of `genome`.

        Genes select the independent choices, and the other fields are derived from them. A smaller
        gene must select fewer resources. Candidates may be illegal.
        """

    def get_default_penalty(self, tilings: TilingTable) -> ColumnLike:
        """Return the factor by which a tiling must be faster than others to become the default."""
        return 1

    def list_subspaces(self) -> Sequence[SearchSpace[ProblemT, TilingT]]:
        """Return the parts of the space that have separate cost predictions."""
        return [self]

    @abstractmethod
    def canonicalize(self, tilings: TilingTable) -> None:
        """Map equivalent tilings to the same field values, and repair simple violations."""

    def balance_tiles(self, tilings: TilingTable) -> None:  # noqa: B027
        """Shrink the tasks and tiles of canonical tilings so that they split their axes evenly."""

    @abstractmethod
    def compute_buffer_bytes(self, tilings: TilingTable) -> Mapping[str, Column]:
        """Return the reserved bytes by buffer name."""

    def find_violations(self, tilings: TilingTable) -> Mapping[str, Mask]:
        """Return, by constraint description, a mask of the canonical tilings that violate it."""
        return {}

    @abstractmethod
    def predict_cost(self, tilings: TilingTable) -> CostPrediction:
        """Evaluate the analytical cost model. The result is undefined for illegal tilings."""

    @abstractmethod
    def validate_tiling(self, tiling: TilingT) -> None:
        """Raise TilingError if `tiling` is illegal. The vectorized checks are only a prefilter."""

    @cached_property
    def field_values(self) -> list[Column]:
        """The encoded candidate values of every field, in the order of `field_names`."""
        choices = {**self.get_choices(), **{name: [pin] for name, pin in self.context.pins.items()}}
        return [
            np.array([self._encode(name, value) for value in choices.get(name, [field.default])])
            for name, field in self._fields.items()
        ]

    @cached_property
    def sampling_weights(self) -> list[Column]:
        """The probability of every entry of `field_values` in a random tiling."""
        probabilities = []
        for name, values in zip(self.field_names, self.field_values, strict=True):
            weights = np.ones(len(values))
            if name in self.preferred_values:
                is_preferred = values == self._encode(name, self.preferred_values[name])
                weights += is_preferred * _PREFERRED_VALUE_WEIGHT * len(values)
            elif name.startswith("step_"):  # most large step counts overflow L1
                weights /= values
            probabilities.append(weights / weights.sum())
        return probabilities

    def make_table(self, count: int) -> TilingTable:
        """Return `count` tilings with the pinned or default values. A required field is 1."""
        values = {
            name: 1 if field.default is attrs.NOTHING else field.default
            for name, field in self._fields.items()
        } | dict(self.context.pins)
        encoded = np.array([self._encode(name, value) for name, value in values.items()])
        return self.wrap_table(np.repeat(encoded[:, None], count, axis=1))

    def measure_violations(self, table: Table) -> Iterator[tuple[str, Column]]:
        """Yield every constraint with its relative violation, which is positive if violated."""
        tilings = self.wrap_table(table)
        for constraint, is_violated in self.find_violations(tilings).items():
            yield constraint, np.asarray(is_violated, np.float64)
        for buffer, size_bytes in self.compute_buffer_bytes(tilings).items():
            budget_bytes = self.context.get_budget_bytes(buffer)
            yield buffer, (size_bytes - budget_bytes) / max(budget_bytes, 1)

    def wrap_table(self, table: Table) -> TilingTable:
        """Return a view of `table` with named columns."""
        return TilingTable(self.field_names, table, self.context.pins)

    def encode_tilings(self, tilings: Sequence[TilingT]) -> Table:
        return np.array(
            [
                [self._encode(name, getattr(tiling, name)) for tiling in tilings]
                for name in self.field_names
            ]
        )

    def decode_tiling(self, encoded_fields: Column) -> TilingT:
        """Build a tiling from one encoded value per field."""
        fields = {
            name: options[int(value)] if (options := self._get_options(name)) else int(value)
            for name, value in zip(self.field_names, encoded_fields.tolist(), strict=True)
            if value or self._fields[name].default is not None
        }
        return self.tiling_type(**fields)

    def _encode(self, name: str, value: FieldValue) -> float:
        return float(self._get_options(name).index(value) if isinstance(value, str) else value or 0)

    def _get_options(self, name: str) -> tuple[str, ...]:
        """Return the strings of a `Literal` field, or () for any other field."""
        annotation = self._fields[name].type
        return get_args(annotation) if get_origin(annotation) is Literal else ()
