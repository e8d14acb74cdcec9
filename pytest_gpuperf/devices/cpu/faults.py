"""Says what stopped a kernel on the CPU, and what a GPU would call it."""

from pathlib import Path

from pytest_gpuperf.devices.cpu.arena import Arena
from pytest_gpuperf.devices.cpu.orders import Crash
from pytest_gpuperf.model.steps import KernelLaunch
from pytest_gpuperf.sass.image import read_image
from pytest_gpuperf.sass.instructions import INSTRUCTION_BYTES
from pytest_gpuperf.sass.llvm.layout import Fault


def _cause(crash: Crash, fault: Fault, arena: Arena) -> tuple[str, str]:
    if fault is Fault.ASSERT:
        return "CUDA_ERROR_ASSERT", f"fails the assertion `{arena.text_at(crash.address)}`"
    if fault is Fault.MISUSE:
        return "undefined behaviour", crash.deed
    if fault is Fault.TRAP:
        return "CUDA_ERROR_LAUNCH_FAILED", "traps"
    if fault in (Fault.GLOBAL, Fault.GENERIC):
        place, limits = arena.place_of(crash.address) or f"the address {crash.address:#x}", "outside all the arrays"
    else:
        offset = crash.address - (crash.address >> 63 << 64)
        place, limits = f"byte {offset} of {fault.name.lower()} memory", "outside it"
    if crash.address % crash.size_bytes:
        return "CUDA_ERROR_MISALIGNED_ADDRESS", f"accesses {crash.size_bytes} bytes at {place}, which is misaligned"
    return "CUDA_ERROR_ILLEGAL_ADDRESS", f"makes an illegal memory access at {place}, {limits}"


def describe(crash: Crash, launch: KernelLaunch, arena: Arena, cache_dir: Path) -> str:
    if crash.fault is None:
        return (
            f"kernel {launch.code.kernel}: a deadlock on the CPU. In block {crash.block}, some lanes wait in a "
            "warp-wide instruction for others of its mask, which wait elsewhere"
        )
    width, height, _ = launch.call.block
    name, deed = _cause(crash, crash.fault, arena)
    thread = crash.thread % width, crash.thread // width % height, crash.thread // width // height
    instruction = read_image(launch.code.cubin, launch.code.entry, cache_dir).instructions[
        crash.at // INSTRUCTION_BYTES
    ]
    return (
        f"kernel {launch.code.kernel}: {name}, on the CPU. Thread {thread} of block {crash.block} {deed}, "
        f"in `{instruction.text}` at 0x{crash.at:04x}"
    )
