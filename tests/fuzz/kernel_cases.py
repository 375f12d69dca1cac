"""Cases for custom kernels, whose outputs are compared with those of the NumPy interpreter."""

from interpreter import interpret_program
from mutations import mutate_nested, perturb_value
from outcomes import Outcome
from random_kernel import RandomKernel

import cubesim as cs
from common import assert_outputs_equal, draw_chip, forbid_errors
from tests.support import mixed_kernels


def run_valid_kernel(rng, log):
    with forbid_errors("a valid kernel is rejected", cs.CubesimError):
        return check_kernel(RandomKernel(rng, draw_chip(rng), log), rng, log)


def run_mixed_kernel(rng, log):
    """Check a kernel with cross-core flags against NumPy, then omit each of its flags."""
    case = mixed_kernels.MixedKernel(rng)
    log(case.tile_counts, case.group_size, case.slot_count, case.exchanges)
    with forbid_errors("a valid kernel is rejected", cs.CubesimError):
        mixed_kernels.assert_mixed_kernel_is_correct(case)
        mixed_kernels.assert_omissions_are_reported(case, rng)
    return Outcome.MATCHED


def run_mutated_kernel(mutator, rng, log):
    def mutate_declaration(method_name, arguments, options):
        if rng.random() < 0.01:
            index = rng.randrange(len(arguments))
            arguments[index] = mutator(arguments[index], rng)
        elif method_name == "buffer" and rng.random() < 0.05:
            options |= {"at_byte": rng.choice([0, 512, 1024]), "overlaps": True}
        log(method_name, arguments, options)

    random_kernel = RandomKernel(rng, draw_chip(rng), mutate_declaration)
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        mutate_calls(rng.choice(random_kernel.calls_by_core), mutator, rng)
    return check_kernel(random_kernel, rng, log)


def check_kernel(random_kernel, rng, log):
    kernel, chip, inputs = random_kernel.build_kernel(), random_kernel.chip, random_kernel.inputs
    log(chip.name, random_kernel.calls_by_core)
    result = cs.simulate(kernel, platform=chip, inputs=inputs, threads=rng.choice([1, 2]))
    outputs = {name: array.ravel() for name, array in result.outputs.items()}
    assert_outputs_equal(outputs, interpret_program(result.job.get_program(), inputs, rng))
    if rng.random() < 0.2:
        with forbid_errors("estimate rejects what simulate accepts", cs.CubesimError):
            assert cs.estimate(kernel, platform=chip).cycles == result.cycles
    return Outcome.MATCHED


def mutate_calls(calls, mutator, rng):
    """Mutate one operand. With `perturb_value`, it may delete, copy or move a call instead."""
    index, other_call = rng.randrange(len(calls)), rng.choice(calls)
    call = list(calls[index])
    actions = ["delete", "copy", "move", "move", "copy operand", *["mutate"] * 3]
    match rng.choice(actions) if mutator is perturb_value else "mutate":
        case "delete":
            del calls[index : index + rng.randint(1, 2)]
        case "copy":
            calls.insert(index, other_call)
        case "move":
            calls.insert(max(index + rng.randint(-3, 3), 0), calls.pop(index))
        case action if len(call) > 1:
            operand_index = rng.randrange(1, len(call))
            call[operand_index] = (
                mutate_nested(call[operand_index], mutator, rng)
                if action == "mutate"
                else rng.choice(other_call)
            )
            calls[index] = call
