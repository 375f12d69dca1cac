"""`Tuning` and `Candidate`: the result of `tune`, with its text and JSON forms."""

import json
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any

import attrs

from cubesim.platforms.part_names import translate_part_names
from cubesim.runtime.formatting import (
    format_fields,
    format_size,
    format_table,
    join_sections,
    wrap_labelled_text,
)
from cubesim.runtime.result import Result, record_to_dict
from cubesim.runtime.text_report import TIME_COVERS, format_l2_state, format_sample, format_title
from cubesim.tiling.cann.exportable import NEEDS_CUSTOM_KERNEL
from cubesim.tiling.search.space import SearchScope
from cubesim.tuner.explanation import describe_improvements
from cubesim.tuner.scope import list_export_errors

_TABLE_CANDIDATE_COUNT = 3  # from the ranking, and again from the Pareto front
_SCOPE_DESCRIPTIONS = {
    "vendor": "that the vendor's kernel runs",
    "cubesim": "of cubesim's kernel",
    "extended": "with the extended dataflows",
}


@attrs.frozen(kw_only=True, repr=False)
class Candidate[T = Any]:
    """A tiling of type `T` that has been simulated and has passed the hazard checks.

    If the result `is_extrapolated`, those checks covered only the start of the run.

    Attributes:
        result: The result of `estimate` for the tiling.
    """

    result: Result[T]

    @property
    def tiling(self) -> T:
        """The tiling."""
        return self.result.tiling

    @property
    def cycles(self) -> int:
        """The simulated cycles, excluding the launch."""
        return self.result.cycles

    @property
    def time_us(self) -> float:
        """The simulated time in microseconds, including the launch."""
        return self.result.time_us

    @property
    def buffer_bytes(self) -> int:
        """The total bytes reserved in all buffers of one core."""
        return sum(usage.reserved_bytes for usage in self.result.buffers.values())

    @property
    def export_errors(self) -> tuple[str, ...]:
        """Why `ascendc.to_struct` rejects a gradient's tiling; () for other problems."""
        return list_export_errors(self.result.job)

    @property
    def needs_custom_kernel(self) -> bool:
        """Whether this is a convolution gradient's tiling that the vendor's kernel cannot run."""
        return bool(self.export_errors)

    def to_dict(self) -> dict[str, object]:
        """Return the tiling's fields, the time and the buffer bytes as built-in types."""
        return {
            "tiling": record_to_dict(self.tiling),
            "cycles": self.cycles,
            "time_us": self.time_us,
            "is_extrapolated": self.result.is_extrapolated,
            "buffer_bytes": self.buffer_bytes,
            "needs_custom_kernel": self.needs_custom_kernel,
        }

    def __repr__(self) -> str:
        return f"<Candidate: {self.time_us:,.2f} simulated us with {self.tiling}>"


@attrs.frozen(kw_only=True, repr=False)
class Tuning[T = Any]:
    """The result of `tune`, for tilings of type `T`. `str()` gives a report.

    Attributes:
        default: The default tiling's candidate, even if `pin` or `max_bytes` excludes it.
        ranking: All simulated candidates, by ascending `time_us`.
        scope: "vendor" for the tilings that the vendor's kernel runs, "cubesim" for those of
            cubesim's kernel, or "extended" with the additional dataflows.
        screened: The number of distinct tilings that the search generated, legal or not.
        budget: The number of simulated instructions allowed.
        spent: The number of simulated instructions used, including setup charges.
        is_exhaustive: Whether every tiling was simulated or pruned by its lower bound.
    """

    default: Candidate[T]
    ranking: tuple[Candidate[T], ...]
    scope: SearchScope
    screened: int
    budget: int
    spent: int
    is_exhaustive: bool

    @property
    def best(self) -> Candidate[T]:
        """The candidate with the lowest `time_us`."""
        return self.ranking[0]

    @property
    def quickest(self) -> Candidate[T]:
        """The same candidate as `best`."""
        return self.best

    @property
    def best_exportable(self) -> Candidate[T] | None:
        """The fastest candidate that `ascendc.to_struct` accepts, or None."""
        if not self.best.result.job.operator.is_exportable:
            return None
        exportable = (candidate for candidate in self.ranking if not candidate.needs_custom_kernel)
        return next(exportable, None)

    @property
    def front(self) -> tuple[Candidate[T], ...]:
        """The Pareto front of `time_us` and `buffer_bytes`, fastest first."""
        front: list[Candidate[T]] = []
        for candidate in sorted(self.ranking, key=attrgetter("time_us", "buffer_bytes")):
            if not front or candidate.buffer_bytes < front[-1].buffer_bytes:
                front.append(candidate)
        return tuple(front)

    @property
    def gain(self) -> float:
        """The speedup `default.time_us / best.time_us`. Below 1 only if the default is excluded."""
        return self.default.time_us / self.best.time_us if self.best.time_us else 1.0

    @property
    def is_extrapolated(self) -> bool:
        """Whether the time of `default` or `best` is extrapolated from a sample."""
        return self.default.result.is_extrapolated or self.best.result.is_extrapolated

    @property
    def reason(self) -> str:
        """The causes of the speedup, and the remaining bottleneck."""
        before, after = self.default.result, self.best.result
        if after.tiling == before.tiling:
            return f"No simulated candidate is faster than the default. {after.bottleneck}"
        causes = "; ".join(describe_improvements(before, after)) or "no single cause dominates"
        if self.gain < 1:
            causes = f"the pin or max_bytes option excludes the default; {causes}"
        summary = translate_part_names(after.platform, f"{causes[0].upper()}{causes[1:]}.")
        return f"{summary} With the best tiling: {after.bottleneck}"

    def to_dict(self) -> dict[str, object]:
        """Return the problem, the search statistics and all candidates as built-in types."""
        run = self.best.result.to_dict()
        statistics = ("gain", "reason", "scope", "screened", "budget", "spent", "is_exhaustive")
        return {
            **{name: run[name] for name in ("operator", "problem", "platform", "cores", "l2")},
            "time_covers": TIME_COVERS,
            "is_extrapolated": self.is_extrapolated,
            "default_origin": self.default.result.tiling_origin,
            "roofline_cycles": self.best.result.roofline.cycles,
            **{name: getattr(self, name) for name in statistics},
            "best": self.best.to_dict(),
            "quickest": self.quickest.to_dict(),
            "default": self.default.to_dict(),
            "ranking": [candidate.to_dict() for candidate in self.ranking],
            "front": [candidate.to_dict() for candidate in self.front],
        }

    def to_json(self, indent: int | None = 2) -> str:
        """Serialize `to_dict()`.

        Args:
            indent: The spaces per nesting level, or None for a single line.

        Returns:
            The JSON text.
        """
        return json.dumps(self.to_dict(), indent=indent)

    def __str__(self) -> str:
        table = format_table(list(self._make_table_rows()))
        return join_sections(self._format_heading(), self._format_outcome(), table)

    def _format_heading(self) -> list[str]:
        coverage = "exhaustive" if self.is_exhaustive else "heuristic"
        searched = (
            f"{self.screened:,} tilings {_SCOPE_DESCRIPTIONS[self.scope]}, and simulated "
            f"{len(self.ranking):,} ({coverage} search)"
        )
        return [
            f"Tuning {format_title(self.best.result)}",
            *wrap_labelled_text("problem", format_fields(self.best.result.problem)),
            *wrap_labelled_text("searched", searched),
        ]

    def _format_outcome(self) -> list[str]:
        best, default = self.best.result, self.default.result
        times = (
            f"{best.time_us:,.2f} us including launch against the default's "
            f"{default.time_us:,.2f} ({default.tiling_origin}), a gain of {self.gain:.2f}x; "
            f"{best.cycles:,} cycles against {default.cycles:,}, and the roofline is "
            f"{best.roofline.cycles:,}; {TIME_COVERS}{format_l2_state(best)}"
        )
        lines = [
            *wrap_labelled_text("simulated", times),
            *wrap_labelled_text(
                "sample", f"the best is {format_sample(best)}" if best.sample else ""
            ),
            *wrap_labelled_text("best", format_fields(best.tiling)),
            *wrap_labelled_text("reason", self.reason),
        ]
        if errors := self.best.export_errors:
            note = f"{NEEDS_CUSTOM_KERNEL}{errors[0].removeprefix(NEEDS_CUSTOM_KERNEL)}."
            if exportable := self.best_exportable:
                note += f" best_exportable needs none, and takes {exportable.time_us:,.2f} us."
            lines += wrap_labelled_text("note", note)
        return lines

    def _make_table_rows(self) -> Iterator[Sequence[str]]:
        """Compare the default, the fastest candidates and the smallest on the Pareto front."""
        fastest = self.ranking[:_TABLE_CANDIDATE_COUNT]
        smaller = [candidate for candidate in self.front if candidate not in fastest]
        ranked = [*fastest, *smaller[-_TABLE_CANDIDATE_COUNT:]]
        columns = [self.default, *ranked]
        yield "", "default", *(f"#{self.ranking.index(candidate) + 1}" for candidate in ranked)
        yield "time_us", *(f"{candidate.time_us:,.2f}" for candidate in columns)
        yield "cycles", *(f"{candidate.cycles:,}" for candidate in columns)
        if any(candidate.result.is_extrapolated for candidate in columns):
            yield "extrapolated", *(str(candidate.result.is_extrapolated) for candidate in columns)
        yield "buffers", *(format_size(candidate.buffer_bytes) for candidate in columns)
        for name in record_to_dict(self.best.tiling):
            values = [str(getattr(candidate.tiling, name)) for candidate in columns]
            if len(set(values)) > 1:
                yield name, *values

    def __repr__(self) -> str:
        return (
            f"<Tuning of {type(self.best.result.problem).__name__}: {self.best.time_us:,.2f} "
            f"simulated us, a gain of {self.gain:.2f}x>"
        )
