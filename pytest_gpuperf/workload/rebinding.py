"""Binds the launches that other macros give to a workload's arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pytest_gpuperf.errors import InputError
from pytest_gpuperf.model.buffers import Buffer
from pytest_gpuperf.workload.arrays import Scratch
from pytest_gpuperf.workload.binding import Workload, buffer_for, unused_name
from pytest_gpuperf.workload.launches import BoundLaunch, TypedLaunch, bind_launch, pack_launch
from pytest_gpuperf.workload.packing import identity_of


def bind_also(workload: Workload, launches: Sequence[TypedLaunch]) -> tuple[list[BoundLaunch], dict[str, Buffer]]:
    """Other launches on a workload's arrays. Only working memory may be new."""
    names, buffers = workload.names, dict(workload.buffers)
    packed = list(map(pack_launch, launches))
    references = [(launch.launch, reference) for launch in packed for reference in launch.references()]
    identities = [identity_of(reference.array) for _, reference in references]
    taken = {names[identity] for identity in identities if identity in names}
    for (launch, reference), identity in zip(references, identities, strict=True):
        if identity in names:
            continue
        if not isinstance(reference.array, Scratch):
            raise InputError(
                f"`{reference.name}` of {launch.kernel.name} is given another array than with the default macros: "
                "make inputs and outputs outside Tunable's function. Only a Scratch may depend on the macros"
            )
        buffer = _scratch(buffer_for(reference.name, reference.array, None), workload.buffers, taken)
        names[identity] = buffer.name
        buffers[buffer.name] = buffer
        taken.add(buffer.name)
    if lost := sorted(workload.outputs.keys() - taken):
        raise InputError(f"with these macros, no launch is given the output `{lost[0]}`")
    return [bind_launch(launch, names) for launch in packed], buffers


def _scratch(wanted: Buffer, existing: Mapping[str, Buffer], taken: set[str]) -> Buffer:
    """One that the workload has, if that is free and alike. A name never stands for two layouts."""
    for buffer in existing.values():
        if buffer.name not in taken and buffer == replace(wanted, name=buffer.name):
            return buffer
    filling = f" of {wanted.fill.hex()}" if wanted.fill else ""
    return replace(wanted, name=unused_name(f"{wanted.name} ({wanted.layout}{filling})", taken))
