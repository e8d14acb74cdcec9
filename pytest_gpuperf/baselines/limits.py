"""What a baseline's records ask for beyond their own size, held to limits before any of it is spent."""

from collections.abc import Iterable, Iterator

from pytest_gpuperf.baselines import schema, zero_runs
from pytest_gpuperf.baselines.document import LARGEST_BINARIES_BYTES

# A race holds all of a build's binaries in memory. Fifty kernels from the largest library modules take 700 MB.
LARGEST_BUILD_BYTES = 1 << 30
# A thousand launches with the largest usual parameter blocks have 4 MB.
MOST_ZEROS_BYTES = 64 << 20


def _arguments(build: schema.BuildRecord) -> Iterator[schema.ArgumentRecord]:
    for launch in build.launches:
        yield from launch.arguments
    for captured in build.captured_launches:
        yield from captured.arguments
    for step in build.memory_steps:
        if step.value:
            yield step.value


def excess(builds: Iterable[schema.BuildRecord]) -> str | None:
    """The first limit that one file's builds pass, in words."""
    zeros_bytes = 0
    for build in builds:
        sizes_bytes = {kernel.binary: kernel.binary_bytes for kernel in build.kernels}
        if any(kernel.binary_bytes > LARGEST_BINARIES_BYTES for kernel in build.kernels):
            return f"a binary takes more than the limit of {LARGEST_BINARIES_BYTES >> 20} MB"
        if sum(sizes_bytes.values()) > LARGEST_BUILD_BYTES:
            return f"a build's binaries take more than the limit of {LARGEST_BUILD_BYTES >> 20} MB"
        for argument in _arguments(build):
            zeros_bytes += zero_runs.counted_bytes(argument.bytes or "")
    if zeros_bytes > MOST_ZEROS_BYTES:
        return f"its arguments hold more than the limit of {MOST_ZEROS_BYTES >> 20} MB of zeros"
    return None
