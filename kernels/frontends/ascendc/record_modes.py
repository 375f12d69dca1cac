"""The choice between the ordinary recording of a kernel and the slower one for polls."""

from collections.abc import Mapping

from cubesim.kernels.frontends.ascendc.compiled_kernel import CompiledKernel
from cubesim.kernels.frontends.ascendc.program import SpooledProgram
from cubesim.kernels.frontends.ascendc.recording import Recorder, SpinError
from cubesim.platforms.platform import Platform
from cubesim.platforms.support.errors import CubesimError, HazardError
from cubesim.simulator.engine.verifier import ProgramVerifier
from cubesim.simulator.jit.records import Array
lazy from cubesim.kernels.frontends.ascendc.poll_recording import PollRecorder


def record_program(
    kernel: CompiledKernel, platform: Platform, inputs: Mapping[str, Array]
) -> SpooledProgram:
    """Run the kernel's scalar code, and return the program that it issues."""
    recorder = Recorder(kernel, platform, inputs)
    try:
        program = recorder.record_program()
        # A poll that happens to succeed at once looks like a race.
        if recorder.can_read_other_cores() and _has_hazard(program):
            poll_recorder = PollRecorder(kernel, platform, inputs)
            try:
                poll_program = poll_recorder.record_program()
            except CubesimError:
                if poll_recorder.has_polls:
                    recorder = poll_recorder
                    raise
            if poll_recorder.has_polls:
                recorder, program = poll_recorder, poll_program
    except SpinError:
        recorder = PollRecorder(kernel, platform, inputs)
        program = recorder.record_program()
    finally:
        recorder.report_messages()
    return program


def _has_hazard(program: SpooledProgram) -> bool:
    verifier = ProgramVerifier(program, keeps_timeline=False)
    try:
        for core in range(len(program.layout.cores)):
            while not verifier.read_batch(core).is_last:
                pass
        verifier.finish()
    except HazardError:
        return True
    return False
