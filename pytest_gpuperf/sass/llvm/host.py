"""This processor, as LLVM sees it."""

from functools import cache
from typing import Any

from llvmlite import binding as llvm


@cache
def host() -> tuple[str, str]:
    """Its name and features."""
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def host_machine(level: int = 0) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name, features = host()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(cpu=name, features=features, opt=level, jit=True)


class Loaded:
    """An object file in this process. Its code lives as long as this does."""

    def __init__(self, data: bytes) -> None:
        machine = host_machine()
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(data))
        self._engine.finalize_object()

    def address(self, name: str) -> int:
        return int(self._engine.get_function_address(name))
