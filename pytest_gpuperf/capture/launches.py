"""Records single launches out of a test that knows nothing of the plugin."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from types import FrameType

from pytest_gpuperf.capture.calls import on_gpu
from pytest_gpuperf.capture.events import Event, Launched
from pytest_gpuperf.capture.reach import Named, reachable_arrays
from pytest_gpuperf.capture.recorder import Memory, Recorder
from pytest_gpuperf.capture.recording import Recording
from pytest_gpuperf.capture.spans import Span
from pytest_gpuperf.errors import CaptureError
from pytest_gpuperf.model.arguments import POINTER_BYTES, scalar_sizes
from pytest_gpuperf.toolchain.names import CppName, demangle

# An autotuner, or a loop over sizes, can make thousands.
MOST_LAUNCHES = 32
# A test's recordings wait in the host's memory until it has ended.
MOST_HELD_BYTES = 16 << 30
_WIDE_TYPES = ("long", "long long", "double")


@dataclass(frozen=True)
class SingleLaunch:
    kernel: str  # its `kernel_name`
    recording: Recording


def kernel_name(entry: str) -> str:
    """Without template arguments."""
    return CppName.parse(entry).qualified


def matches(pattern: str, entry: str) -> bool:
    """Anywhere in its C++ name, with a shell's wildcards."""
    return fnmatchcase(demangle(entry), f"*{pattern}*")


@cache
def _wide_numbers(entry: str) -> set[int]:
    """The positions of a C++ kernel's numbers of 8 bytes, which only their types tell from a functor."""
    types = CppName.parse(entry).parameters or ()
    return {position for position, name in enumerate(types) if name.removeprefix("unsigned ") in _WIDE_TYPES}


def _callers_variables() -> Iterator[Named]:
    """Only their arrays tell which dtypes a kernel's pointers lead to. The nearest caller comes first."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if not frame.f_globals.get("__name__", "").startswith(("_pytest", "pluggy", "pytest_gpuperf")):
            yield from frame.f_locals.items()
        frame = frame.f_back


class LaunchCollector:
    """Is told of each event before the driver acts on it, and again afterwards."""

    def __init__(
        self, pattern: str, memory: Callable[[Sequence[Span]], Memory], is_on_gpu: Callable[[int], bool]
    ) -> None:
        """`memory` gives the GPU's as it is now, for the storages of known arrays."""
        self._pattern, self._memory, self._is_on_gpu = pattern, memory, is_on_gpu
        self._identities: set[object] = set()
        self._open: dict[Launched, Recorder] = {}
        self._held_bytes = 0
        self.entries: set[str] = set()  # of all kernels that were launched
        self.launches: list[SingleLaunch] = []
        self.left_out = 0  # distinct launches past the limits

    def before(self, event: Event) -> None:
        if not isinstance(event, Launched):
            return
        self.entries.add(event.kernel.entry)
        # Nothing shows the memory as one of a graph's kernels finds it.
        if event.attributes.in_graph or not matches(self._pattern, event.kernel.entry):
            return
        identity = self._identity(event)
        if identity in self._identities:
            return
        self._identities.add(identity)
        if len(self.launches) >= MOST_LAUNCHES or self._held_bytes > MOST_HELD_BYTES:
            self.left_out += 1
            return
        arrays = on_gpu(reachable_arrays(list(_callers_variables())))
        recorder = self._open[event] = Recorder(self._memory([array.storage for _, array in arrays]), {}, arrays)
        recorder.note(event)

    def after(self, event: Event) -> None:
        if not isinstance(event, Launched) or event not in self._open:
            return
        recorder = self._open.pop(event)
        self.launches.append(SingleLaunch(kernel_name(event.kernel.entry), self._finished(recorder)))

    def _finished(self, recorder: Recorder) -> Recording:
        if recorder.refusal:
            return Recording(refusal=recorder.refusal)
        try:
            for block in recorder.blocks:
                block.after = recorder.read(block.span)
        except CaptureError as error:
            return Recording(refusal=str(error))
        self._held_bytes += 2 * sum(block.span.size_bytes for block in recorder.blocks)
        return Recording(tuple(recorder.steps), tuple(recorder.blocks))

    def _identity(self, launch: Launched) -> object:
        """Equal for the same launch on other arrays. Structs are left out, since their padding varies."""
        sizes, wide = scalar_sizes(launch.kernel.entry), _wide_numbers(launch.kernel.entry)
        scalars = []
        for position, data in enumerate(launch.parameters):
            if (len(data) in sizes or position in wide) and not self._is_pointer(data):
                scalars.append(data)
        return launch.kernel, launch.grid, launch.block, launch.shared_mem, *scalars

    def _is_pointer(self, data: bytes) -> bool:
        return len(data) == POINTER_BYTES and self._is_on_gpu(int.from_bytes(data, "little"))
