"""The core types that a kernel runs on, from its source or from the `core_type` argument."""

import re
from typing import Literal, NamedTuple

from cubesim.kernels.frontends.ascendc.translation_unit import TranslationUnit
from cubesim.platforms.support.errors import ProblemError

type CoreType = Literal["vector", "cube", "mix"]

# REGIST_MATMUL_OBJ expands to the first name, or with ASCENDC_CUBE_ONLY to `init_matmul_objects`.
_MATMUL_CLIENT_NAME = "connect_matmul_objects"
_CUBE_OBJECT_NAMES = {"init_matmul_objects", "Conv3DBackpropInput", "Conv3DBackpropFilter"}
_CUBE_NAMES = {"Matmul", "MatmulImpl", "Mmad", *_CUBE_OBJECT_NAMES}
_VECTOR_NAMES = {"VECIN", "VECOUT", "VECCALC", "CrossCoreWaitFlag", "SyncAll", "InitOutput"}


class CoreRatio(NamedTuple):
    """The cores of one block."""

    cube_cores: int
    vector_cores: int

    @property
    def core_type(self) -> CoreType:
        return "mix" if all(self) else "cube" if self.cube_cores else "vector"


_DEFAULT_RATIOS = {"vector": CoreRatio(0, 1), "cube": CoreRatio(1, 0), "mix": CoreRatio(1, 2)}


def resolve_core_ratio(unit: TranslationUnit, core_type: str | None) -> CoreRatio:
    """Return the ratio that the entry declares, or else the one for `core_type`."""
    if core_type is not None and core_type not in _DEFAULT_RATIOS:
        raise ProblemError(f"core_type must be 'vector', 'cube' or 'mix', got {core_type!r}")
    if declared_ratio := _find_declared_ratio(unit):
        if core_type not in (None, declared_ratio.core_type):
            raise ProblemError(
                f"core_type={core_type!r} contradicts the source, which declares a "
                f"{declared_ratio.core_type} kernel; omit core_type"
            )
        return declared_ratio
    return _DEFAULT_RATIOS[core_type or _infer_core_type(unit)]


def _infer_core_type(unit: TranslationUnit) -> CoreType:
    names = unit.identifier_counts.keys()
    if _MATMUL_CLIENT_NAME in names:
        return "mix"
    if names & _CUBE_OBJECT_NAMES and not names & _VECTOR_NAMES:
        return "cube"
    if names & _CUBE_NAMES:
        raise ProblemError(
            f"{unit.options.entry_name} uses the cube and does not declare its core type; pass "
            "core_type='cube', or 'mix' if it also runs on vector cores"
        )
    return "vector"


def _find_declared_ratio(unit: TranslationUnit) -> CoreRatio | None:
    text = unit.entry_declarations
    if match := re.search(r"CUBESIM_MIX\s*\(\s*(\d)\s*,\s*(\d)\s*\)", text):
        return CoreRatio(*map(int, match.groups()))
    task_types = dict(re.findall(r"CUBESIM_TASK_TYPE\s*\(\s*(\d+|default)\w*\s*,\s*(\w+)", text))
    tiling_key = unit.options.defines.get("TILING_KEY_VAR", "").rstrip("uUlL")
    if not (task_type := task_types.get(tiling_key) or task_types.get("default")):
        return None
    if match := re.fullmatch(r"KERNEL_TYPE_MIX_AIC_1_([12])", task_type):
        return CoreRatio(1, int(match[1]))
    return _DEFAULT_RATIOS["cube" if re.search(r"_AIC_", task_type) else "vector"]
