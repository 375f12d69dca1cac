"""How a chip moves a matmul's operands, and how GM holds those that it cannot move as given."""

from enum import IntEnum

import attrs

from cubesim.platforms.capabilities import is_supported
from cubesim.platforms.dtypes import get_block_elements
from cubesim.platforms.isa_limits import MAX_ND2NZ_PITCH
from cubesim.platforms.platform import Platform
from cubesim.platforms.support.integer_math import round_up
from cubesim.tiling.matmul.problem import Matmul, OperandStorage


class CopyMethod(IntEnum):
    """The instructions that copy a chunk from GM to strips of c0 columns in L1."""

    NZ = 0  # one DataCopy of an operand that GM holds as NZ
    ND2NZ = 1
    ND2NZ_PAIRS = 2  # Nd2Nz of int8 rows, reinterpreted as 16-bit elements
    STRIPS = 3  # one DataCopy per strip, which gathers 32 bytes from every row


def choose_copy_method(storage: OperandStorage, dtype: str, platform: Platform) -> CopyMethod:
    """Return the fastest method on `platform`. For an ND operand, NZ means that there is none."""
    if storage.format == "NZ":
        return CopyMethod.NZ
    if is_supported(platform, "Nd2Nz", dtype):
        return CopyMethod.ND2NZ
    if dtype == "int8" and storage.pitch % 2 == 0 and is_supported(platform, "Nd2Nz", "int16"):
        return CopyMethod.ND2NZ_PAIRS
    return CopyMethod.NZ if storage.pitch % get_block_elements(dtype) else CopyMethod.STRIPS


def choose_copy_dtype(storage: OperandStorage, dtype: str, platform: Platform) -> str:
    """Return the dtype as which Nd2Nz reads an operand. A wider one fits a longer row's pitch."""
    word_elements = get_block_elements(dtype) // get_block_elements("float32")
    word_pitch, remainder = divmod(storage.pitch, word_elements)
    needs_words = word_pitch <= MAX_ND2NZ_PITCH < storage.pitch and not remainder
    if needs_words and is_supported(platform, "Nd2Nz", "float32"):
        return "float32"
    is_paired = choose_copy_method(storage, dtype, platform) == CopyMethod.ND2NZ_PAIRS
    return "int16" if is_paired else dtype


def can_transpose_with_load3d(dtype: str, is_b: bool, platform: Platform) -> bool:
    """Return whether Load3d loads an operand whose rows are K. Otherwise LoadWithTranspose may."""
    return is_supported(platform, "Load3d:L0B" if is_b else "Load3d:transpose", dtype)


def get_c_alignment(problem: Matmul, platform: Platform) -> int:
    """Return the elements of C in the smallest unit that `platform` can write to GM."""
    is_block_copy = not is_supported(platform, "Fixpipe", "float32")
    return get_block_elements(problem.c_dtype) if is_block_copy else 1


def get_stored_problem(problem: Matmul, platform: Platform) -> Matmul:
    """Return the problem that the kernel runs: `problem` in layouts that `platform` can move.

    The vendor's library converts such tensors in kernels of their own, before and after the matmul.
    """
    dtype, stored = problem.dtype, problem
    if problem.n % (alignment := get_c_alignment(problem, platform)):
        stored = attrs.evolve(stored, n=round_up(problem.n, alignment))
    if problem.transpose_a and not (
        can_transpose_with_load3d(dtype, False, platform)
        or is_supported(platform, "LoadWithTranspose:L0A", dtype)
    ):
        stored = attrs.evolve(stored, transpose_a=False)
    if _requires_nz(stored.a_storage, dtype, platform):
        stored = attrs.evolve(stored, format_a="NZ")
    if _requires_nz(stored.b_storage, dtype, platform):
        stored = attrs.evolve(stored, format_b="NZ")
    return stored


def _requires_nz(storage: OperandStorage, dtype: str, platform: Platform) -> bool:
    return storage.format == "ND" and choose_copy_method(storage, dtype, platform) == CopyMethod.NZ


def describe_conversions(problem: Matmul, platform: Platform) -> tuple[str, ...]:
    """Return one note for each difference between `problem` and `get_stored_problem`."""
    stored, reasons = get_stored_problem(problem, platform), []
    if stored.n != problem.n:
        reasons.append(
            "writes results in complete 32-byte blocks, so GM holds b and c with n padded from "
            f"{problem.n} to {stored.n}"
        )
    if stored.transpose_a != problem.transpose_a:
        reasons.append(f"cannot transpose {problem.dtype} into L0A, so GM holds a as [m, k]")
    for name, given, held in (
        ("a", problem.a_storage, stored.a_storage),
        ("b", problem.b_storage, stored.b_storage),
    ):
        if held.format != given.format:
            reasons.append(
                f"cannot copy {problem.dtype} rows of {held.pitch} elements to L1, so GM holds "
                f"{name} as NZ"
            )
    return tuple(
        f"{platform.label} {reason}; the simulated time excludes that conversion"
        for reason in reasons
    )
