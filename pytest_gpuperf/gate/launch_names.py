"""Names the launches that were captured from a test, so that each faces the stored launch that it continues."""

from collections.abc import Callable, Mapping, Sequence
from itertools import count

from pytest_gpuperf.model.steps import KernelLaunch

# Their order would not do: an autotuner tries its configurations only in the first test that uses the kernel.
_LIKENESSES: tuple[Callable[[KernelLaunch], object], ...] = (
    lambda launch: launch.outline,
    lambda launch: (launch.call.grid, launch.call.block, launch.call.shared_mem),
    lambda launch: launch.scalars,
)


def name_launches(today: Sequence[tuple[str, KernelLaunch | None]], stored: Mapping[str, KernelLaunch]) -> list[str]:
    """Each of `today` has its kernel's name, and no launch if it could not be captured. `stored` is by call."""
    names: dict[int, str] = {}
    for likeness in _LIKENESSES:
        for position, (kernel, launch) in enumerate(today):
            if launch is None or position in names:
                continue
            free = [name for name in stored if name.partition(" #")[0] == kernel and name not in names.values()]
            if alike := [name for name in free if likeness(stored[name]) == likeness(launch)]:
                names[position] = alike[0]
    for position, (kernel, _) in enumerate(today):
        if position not in names:
            numbered = (kernel if number == 1 else f"{kernel} #{number}" for number in count(1))
            names[position] = next(name for name in numbered if name not in names.values())
    return [names[position] for position in range(len(today))]
