"""Convert a result to a baseline snapshot, and simulate a recorded snapshot again."""

import json
from collections.abc import Mapping
from difflib import get_close_matches
from functools import cache, lru_cache

import attrs

from cubesim.descriptions import describe_problem, describe_tiling, problem_from, tiling_from
from cubesim.platforms import loader
from cubesim.platforms.entries import get_platform_fields
from cubesim.platforms.platform import Platform
from cubesim.platforms.support.errors import ProblemError
from cubesim.platforms.support.package_sources import hash_source_files, list_source_files
from cubesim.regression.baseline import Snapshot, StoredPlatform
from cubesim.regression.declarations import describe_declarations
from cubesim.runtime.job import Job
from cubesim.runtime.result import Result, validate_exact_result
from cubesim.runtime.simulation import default_tiling, estimate
from cubesim.simulator import PipeUsage, compute_program_digest
from cubesim.tiling.base import AnyProblem, Tiling

type FieldValues = Mapping[str, object]

_KERNEL_OPERATOR_NAME = "Kernel"  # stored for any problem that has a digest instead of fields
_SIMULATOR_DIGEST_LENGTH = 16
_MIN_TYPO_SIMILARITY = 0.8


def make_snapshot(result: Result) -> Snapshot:
    """Return the baseline entry for `result`. Raises ProblemError if it is extrapolated."""
    validate_exact_result(result, "a baseline")
    job, has_fields = result.job, result.job.operator.has_fields
    tiling_fields = describe_tiling(job.tiling)
    default_fields = describe_tiling(default_tiling(job.problem, job.platform, job.cores))
    return Snapshot(
        cycles=result.cycles,
        pipes=_describe_pipes(result.pipes),
        mixed_pipes=_describe_pipes(result.labelled_pipes) if result.is_mixed else {},
        problem=describe_problem(job.problem) if has_fields else _describe_kernel(result),
        tiling=tiling_fields,
        own_tiling=_list_overridden_fields(tiling_fields, default_fields),
        platform=_make_stored_platform(job.platform),
        cores=job.cores,
        l2=job.l2,
        simulator="" if has_fields else _compute_simulator_digest(),
        declarations={} if has_fields else describe_declarations(job.get_program().layout),
    )


def make_platform(fields: FieldValues) -> Platform:
    """Create a platform from stored values, which the constructor validates."""
    return Platform(**fields)  # type: ignore[arg-type]


@attrs.frozen(kw_only=True)
class RecordedCase:
    """A case's recorded snapshot together with its current one.

    Methods that restore or simulate the recorded case raise CubesimError if it is no longer valid.

    Attributes:
        old: The snapshot from the baseline.
        new: The snapshot of the current run.
        job: The current run's arguments.
    """

    old: Snapshot
    new: Snapshot
    job: Job

    @property
    def has_kernel_changed(self) -> bool:
        """Whether a user-defined kernel's digest differs, which makes the old one unavailable."""
        old, new = self.old.problem, self.new.problem
        is_kernel = old.get("operator") == _KERNEL_OPERATOR_NAME
        return is_kernel and old.get("digest") != new.get("digest")

    def find_typo(self) -> str | None:
        """Describe a misspelt stored key, which would otherwise silently take its default."""
        old, new = self.old, self.new
        field_pairs = [(old.platform.fields, new.platform.fields)]
        if old.problem.get("operator") == new.problem["operator"] != _KERNEL_OPERATOR_NAME:
            field_pairs += [(old.problem, new.problem), (old.tiling, new.tiling)]
        for stored, current in field_pairs:
            missing_keys = current.keys() - stored.keys()
            for key in sorted(stored.keys() - current.keys()):
                if matches := get_close_matches(key, missing_keys, cutoff=_MIN_TYPO_SIMILARITY):
                    return f"The baseline has the unknown key {key!r}; did you mean {matches[0]!r}?"
        return None

    def restore_problem_and_tiling(self) -> tuple[AnyProblem, Tiling | None]:
        """Rebuild the recorded problem and tiling. Fields added since then take neutral values."""
        if self.has_kernel_changed:
            raise ProblemError("the kernel's instructions differ from the recorded ones")
        if self.old.problem.get("operator") == _KERNEL_OPERATOR_NAME:
            return self.job.bound_problem, None
        problem = problem_from(self.old.problem)
        return problem, tiling_from(problem, self.old.tiling, stored=True)

    def get_recorded_platform_fields(self) -> dict[str, object]:
        """Return the recorded platform. Fields added since then come from its base platform."""
        stored = self.old.platform.fields
        return {key: stored.get(key, value) for key, value in self._get_base_fields().items()}

    def get_upgraded_platform_fields(self) -> dict[str, object]:
        """Return the recorded platform with current built-in values, except for user overrides.

        A field counts as overridden if it is in either the recorded or the current run.
        """
        current = self.new.platform.fields
        return self.get_recorded_platform_fields() | {
            key: value
            for key, value in self._get_base_fields().items()
            if key not in self.old.platform.own and current[key] == value
        }

    def estimate(self, platform_fields: FieldValues) -> Result:
        """Simulate the recorded problem and tiling on the given platform."""
        return estimate(
            *self.restore_problem_and_tiling(),
            platform=make_platform(platform_fields),
            cores=self.old.cores,
            l2=self.old.l2,
        )

    def make_rebased_snapshot(self) -> Snapshot:
        """Return `old` as the installed version times it, without any of the user's changes."""
        fields = self.get_upgraded_platform_fields()
        snapshot = make_snapshot(self.estimate(fields))
        if snapshot.tiling != self.new.tiling:  # do not record a changed default as an override
            snapshot = attrs.evolve(snapshot, own_tiling=self.old.own_tiling)
        return attrs.evolve(snapshot, platform=attrs.evolve(self.old.platform, fields=fields))

    def _get_base_fields(self) -> dict[str, object]:
        base = self.old.platform.base
        is_built_in = base in loader.list_chip_names()
        return _describe_platform(loader.platform(base if is_built_in else self.new.platform.base))


@cache
def _compute_simulator_digest() -> str:
    return hash_source_files(list_source_files(["cubesim.simulator"]))[:_SIMULATOR_DIGEST_LENGTH]


def _describe_pipes(pipes: Mapping[str, PipeUsage]) -> dict[str, dict[str, int]]:
    return {
        name: {"busy": pipe.busy_cycles, **pipe.stall_cycles}
        for name, pipe in pipes.items()
        if pipe.busy_cycles
    }


def _describe_kernel(result: Result) -> dict[str, object]:
    return {
        "operator": _KERNEL_OPERATOR_NAME,
        "digest": compute_program_digest(result.job.get_program()),
        **{f"{name} count": count for name, count in result.instructions.items()},
    }


def _describe_platform(platform: Platform) -> dict[str, object]:
    """Return every field after a JSON round trip, so that it compares equal to a stored one."""
    return dict(json.loads(json.dumps(get_platform_fields(platform))))


@lru_cache(maxsize=64)
def _make_stored_platform(platform: Platform) -> StoredPlatform:
    """Use the built-in platform of the same name as the base, or else the most similar one."""
    fields, names = _describe_platform(platform), loader.platform_names()

    def list_overrides(base: str) -> list[str]:
        return _list_overridden_fields(fields, _describe_platform(loader.platform(base)))

    is_built_in = platform.name in loader.list_chip_names()
    base = platform.name if is_built_in else min(names, key=lambda name: len(list_overrides(name)))
    return StoredPlatform(base=base, own=list_overrides(base), fields=fields)


def _list_overridden_fields(fields: FieldValues, defaults: FieldValues) -> list[str]:
    return sorted(key for key in fields if fields[key] != defaults[key])
