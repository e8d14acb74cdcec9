"""When the host sets each variable of a job, and which constants it never sets."""

from collections import defaultdict
from dataclasses import replace

from pytest_gpuperf.pipelines.protocol import Job
from pytest_gpuperf.toolchain.units import Unit
from pytest_gpuperf.toolchain.variables import Declaration, declared_in, is_initialised, may_use
from pytest_gpuperf.workload.launches import Assignment


def with_assignments_scheduled(job: Job) -> Job:
    """A variable is set before the run, outside its time, unless an earlier launch may use what it held until then."""
    launched: dict[int, set[str]] = defaultdict(set)  # the kernels so far, by unit
    latest: dict[tuple[int, str], Assignment] = {}
    sites = []
    for site in job.sites:
        unit, assignments = job.units[site.unit], []
        for assignment in site.launch.assignments:
            variable = declared_in(unit)[assignment.variable]
            if variable.is_constant and latest.get((site.unit, variable.name)) == assignment:
                continue  # no kernel can have changed it
            latest[site.unit, variable.name] = assignment
            was_used = any(may_use(unit, kernel, variable, job.compiler.cache_dir) for kernel in launched[site.unit])
            assignments.append(replace(assignment, is_timed=was_used))
        launched[site.unit].add(site.kernel)
        sites.append(replace(site, launch=replace(site.launch, assignments=tuple(assignments))))
    return replace(job, sites=sites)


def unset_constants(job: Job) -> list[str]:
    """A warning for each kernel that reads one. It would be checked and timed on zeros."""
    unset = [_constants_with_no_values(unit) for unit in job.units]
    warnings = {}
    for site in job.sites:
        unit, variables = job.units[site.unit], unset[site.unit]
        for assignment in site.launch.assignments:
            variables.pop(assignment.variable, None)
        for name, variable in variables.items():
            if (site.kernel, name) not in warnings and may_use(unit, site.kernel, variable, job.compiler.cache_dir):
                warnings[site.kernel, name] = (
                    f"warning: {site.kernel} reads the __constant__ `{name}`, which nothing has set, so it holds "
                    f"zeros. Give it values with symbols={{{name!r}: ...}}"
                )
    return list(warnings.values())


def _constants_with_no_values(unit: Unit) -> dict[str, Declaration]:
    constants = [variable for variable in declared_in(unit).values() if variable.is_constant]
    return {variable.name: variable for variable in constants if not is_initialised(unit, variable)}
