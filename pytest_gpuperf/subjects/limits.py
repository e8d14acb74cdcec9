"""Refuses launches that the hardware cannot make. CUDA would say only "invalid value", and only on a GPU."""

import math

from pytest_gpuperf.errors import InputError
from pytest_gpuperf.model.hardware import Hardware
from pytest_gpuperf.model.occupancy import occupancy
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.model.steps import Code, KernelLaunch
from pytest_gpuperf.model.targets import SM_REGISTERS, WARP, Target, block_registers, is_in_family
from pytest_gpuperf.toolchain.cubin import CTA_PER_CLUSTER, EXPLICIT_CLUSTER, MAX_THREADS, REQNTID, Cubin, read_cubin


def check_launchable(program: Program, hardware: Hardware) -> None:
    if not hardware.target.has_cubins:
        return
    if program.has_tensor_maps and not hardware.target.has_tma:
        raise InputError(f"a TensorMap needs sm_90 or later, but this run is for {hardware.arch}")
    for launch in dict.fromkeys(program.launches):
        cubin = read_cubin(launch.code.cubin)
        _check_architecture(launch.code, cubin, hardware)
        _check_block(launch, cubin)
        _check_shared_memory(launch, hardware.target)
        _check_cluster(launch, cubin, hardware.target)
        if launch.call.attributes.cooperative:
            _check_resident(launch, hardware)


def _check_architecture(code: Code, cubin: Cubin, hardware: Hardware) -> None:
    """With no GPU any generation's cubin can be checked, but one such as sm_100a must not pass for sm_103's."""
    sm = int(hardware.arch.removeprefix("sm_"))
    if not cubin.runs_on(sm) and (hardware.is_gpu or is_in_family(sm, cubin.sm)):
        whose = "the GPU is" if hardware.is_gpu else "this run is for"
        raise InputError(
            f"the cubin of {code.kernel} is for {cubin.target}, but {whose} {hardware.arch}: "
            f"build it with -arch={hardware.arch}"
        )


def _check_block(launch: KernelLaunch, cubin: Cubin) -> None:
    code, call = launch.code, launch.call
    required = cubin.block_attribute(code.entry, REQNTID)
    if required and call.block != required:
        raise InputError(f"{code.kernel} was compiled for the block {required}, not {call.block}")
    limits = {f"its {code.registers} registers a thread": SM_REGISTERS // block_registers(code.registers, 1) * WARP}
    if bound := cubin.block_attribute(code.entry, MAX_THREADS):
        limits["its __launch_bounds__"] = math.prod(bound)
    for cause, most in limits.items():
        if call.threads > most:
            raise InputError(
                f"the block {call.block} is too large for {code.kernel}: "
                f"it has {call.threads} threads, and {cause} allow at most {most}"
            )


def _check_shared_memory(launch: KernelLaunch, target: Target) -> None:
    code, call = launch.code, launch.call
    if target.block_shared_bytes and code.shared_bytes + call.shared_mem > target.block_shared_bytes:
        raise InputError(
            f"{code.kernel} asks for too much shared memory: {call.shared_mem} bytes of shared_mem and "
            f"{code.shared_bytes} static, where {target.arch} has {target.block_shared_bytes} a block"
        )


def _check_cluster(launch: KernelLaunch, cubin: Cubin, target: Target) -> None:
    code, grid, given = launch.code, launch.call.grid, launch.call.attributes.cluster
    compiled = cubin.block_attribute(code.entry, CTA_PER_CLUSTER)
    cluster = given or compiled
    if cluster is None:
        if cubin.attribute(code.entry, EXPLICIT_CLUSTER):
            raise InputError(f"{code.kernel} was compiled to run in clusters: give their size with cluster=")
        return
    if target.cluster_blocks == 1:
        raise InputError(f"{code.kernel} is launched in clusters, which {target.arch} lacks: they need sm_90 or later")
    if compiled and cluster != compiled:
        raise InputError(f"{code.kernel} was compiled for the cluster {compiled}, not {cluster}")
    if math.prod(cluster) > target.cluster_blocks:
        raise InputError(
            f"the cluster {cluster} of {code.kernel} is too large: it has {math.prod(cluster)} blocks, "
            f"and {target.arch} allows at most {target.cluster_blocks}"
        )
    if any(blocks % size for blocks, size in zip(grid, cluster, strict=True)):
        raise InputError(f"the grid {grid} of {code.kernel} must be a multiple of its cluster, {cluster}, on each axis")


def _check_resident(launch: KernelLaunch, hardware: Hardware) -> None:
    held, blocks = occupancy(launch, hardware.arch), math.prod(launch.call.grid)
    if held and blocks > held.blocks * hardware.sm_count:
        raise InputError(
            f"the cooperative launch of {launch.code.kernel} has {blocks} blocks, but only "
            f"{held.blocks * hardware.sm_count} can run at once: {held.blocks} on each of {hardware.sm_count} SMs, "
            f"limited by {held.limit}. Size the grid by gpuperf.device.sm_count"
        )
