"""Every error raised on purpose. A message says what was seen, what was expected and what to do."""


class GpuperfError(Exception):
    """The root of the plugin's errors. A test that raises one fails with its message alone."""


class InputError(GpuperfError, ValueError):
    """A kernel, launch, argument or option is not usable as given."""


class LeakError(GpuperfError):
    """The tests of an old revision used code from today's checkout."""

    def __str__(self) -> str:
        return f"{self.args[0]}, so today's code would be raced against itself."


class CompileError(GpuperfError):
    """The compiler refused the code. The message carries its log."""


class OwnPipelineError(CompileError):
    """A user's own pipeline failed, which says nothing against the other builds."""

    def __init__(self, pipeline: str, message: str) -> None:
        super().__init__(message)
        self.pipeline = pipeline


class CompilerMissingError(GpuperfError):
    """There is no CUDA compiler, or no host compiler for it."""


class BaselineError(GpuperfError):
    """A baseline file cannot be read or written."""


class NoGpuError(GpuperfError):
    """No GPU can be used."""


class UnusableGpuError(NoGpuError):
    """The machine has a GPU's driver, but the GPU cannot be opened."""


class DeviceFaultError(GpuperfError):
    """Device work faulted or stalled, and took its worker along."""


class DeviceStallError(DeviceFaultError):
    """Device work did not end within the timeout."""


class UncheckedError(GpuperfError):
    """The CPU cannot run a program, which says nothing against it."""


class LiftError(GpuperfError):
    """Machine code holds something whose meaning is not known, or the lifter is not installed."""


class LifterFaultError(LiftError):
    """The lifter or a pass broke on machine code that it did not refuse."""


class CaptureError(GpuperfError):
    """A library's work cannot be made into a program, which says nothing against it."""
