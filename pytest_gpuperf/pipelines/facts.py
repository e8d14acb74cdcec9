"""The facts of a job's launches, as far as a kernel's code bears them out and its tweaks allow."""

from collections.abc import Iterator
from dataclasses import replace

from pytest_gpuperf.model.arguments import Argument
from pytest_gpuperf.model.facts import LaunchFacts
from pytest_gpuperf.pipelines.protocol import Job, Site
from pytest_gpuperf.pipelines.read_only import may_hand_on, may_write_through
from pytest_gpuperf.pipelines.tweaks import Tweaks
from pytest_gpuperf.toolchain.ptx import PtxModule
from pytest_gpuperf.toolchain.units import PtxUnit, Signature, Unit


def reachable_indirectly(job: Job) -> set[str]:
    """The buffers whose address a kernel may find in memory: in a table, in a variable, or left by another launch."""
    found: set[str] = set()
    for site in set(job.sites):
        sources = [table.source for table in site.launch.tables]
        sources += [assignment.source for assignment in site.launch.assignments]
        found.update(name for source in sources if isinstance(source, Argument) for name in source.buffer_names)
        if len(job.sites) > 1:
            found.update(_handed_on(site, job.units[site.unit]))
    return found


def _handed_on(site: Site, unit: Unit) -> Iterator[str]:
    signature = unit.kernels[site.kernel]
    for position, argument in enumerate(site.call.arguments):
        if not argument.pointers:
            continue
        # Only a pointer parameter is followed through the code, and only through PTX.
        if isinstance(unit, PtxUnit) and signature.parameters[position].may_point:
            is_handed_on = may_hand_on(unit.ptx.code(signature.entry), signature.entry, position)
        else:
            is_handed_on = True
        if is_handed_on:
            yield from argument.buffer_names


def as_promised_in_source(facts: LaunchFacts, signature: Signature, ptx: PtxModule) -> LaunchFacts:
    """What may be written into one kernel's C++, where `is_exclusive` becomes `__restrict__`."""
    entry = signature.entry
    code = ptx.code(entry)
    # `__restrict__` promises more than that no other parameter points here. The compiler also takes it that no other
    # thread writes here, and drops a reload after a barrier. And nvcc 13.0 drops one after a store through a pointer
    # that is either this one or a local array.
    may_restrict_written = not (ptx.synchronises(entry) or ptx.mixes_address_spaces(entry))
    pointers = []
    for pointer in facts.pointers or ():
        parameter = signature.parameters[pointer.position]
        # `const` can be cast away, so the code must bear it out.
        only_reads = parameter.points_at_const and not may_write_through(code, entry, pointer.position)
        is_read_only = parameter.may_point and (pointer.is_read_only or (pointer.is_exclusive and only_reads))
        is_exclusive = is_read_only or (parameter.may_point and pointer.is_exclusive and may_restrict_written)
        pointers.append(replace(pointer, is_read_only=is_read_only, is_exclusive=is_exclusive))
    max_threads = None if ptx.limits_resources(entry) else facts.max_threads
    return replace(facts, max_threads=max_threads, pointers=tuple(pointers))


def allowed_by(tweaks: Tweaks, facts: LaunchFacts) -> LaunchFacts:
    if not tweaks.geometry:
        facts = replace(facts, grid=None, block=None)
    if not tweaks.launch_bounds:
        facts = replace(facts, max_threads=None)
    if not tweaks.scalars:
        facts = replace(facts, constants=())
    pointers = facts.pointers or ()
    if not tweaks.alignment:
        pointers = tuple(replace(pointer, size_bytes=0, alignment_bytes=1) for pointer in pointers)
    if not tweaks.no_alias:
        pointers = tuple(replace(pointer, group=None, is_read_only=False, is_exclusive=False) for pointer in pointers)
    return replace(facts, pointers=pointers)
