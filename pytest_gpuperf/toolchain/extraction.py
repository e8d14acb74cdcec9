"""One kernel's code, from a module that a library has loaded."""

from pathlib import Path

from pytest_gpuperf.model.steps import Code
from pytest_gpuperf.toolchain.code_hash import code_hashes
from pytest_gpuperf.toolchain.cubin import read_cubin
from pytest_gpuperf.toolchain.names import CppName


def kernel_code(module: bytes, entry: str, cache_dir: Path) -> Code:
    """Raises ValueError if the module is no loadable cubin, or lacks the kernel."""
    cubin = read_cubin(module)
    if entry not in cubin.entries:
        raise ValueError(f"it has no kernel {entry}")
    return Code(
        CppName.parse(entry).qualified,
        entry,
        module,
        code_hashes(cubin, [entry])[entry],
        cubin.registers(entry),
        spill_store_bytes=None,
        spill_load_bytes=None,
        local_bytes=cubin.local_bytes(entry),
        shared_bytes=cubin.shared_bytes(entry),
    )
