"""Which of the loaded modules a launched kernel came from."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from pytest_gpuperf.errors import CaptureError
from pytest_gpuperf.model.steps import Code
from pytest_gpuperf.toolchain.names import CppName

# A closed library that is linked statically shows only in its kernels' names.
_CLOSED_NAMES = re.compile(r"cublas|cudnn|cusparse|cusolver|cutensor|nvjet|xmma|^(volta|turing|ampere|hopper)_", re.I)


@dataclass(frozen=True, eq=False)
class Module:
    image: bytes = field(repr=False)
    is_closed: bool = False  # whether one of NVIDIA's closed libraries loaded it

    def has(self, entry: str) -> bool:
        return f".text.{entry}\0".encode() in self.image


@dataclass(frozen=True, eq=False)
class LoadedKernel:
    """A module may load only as its kernel is first launched, so both lists are read afterwards."""

    entry: str
    own_modules: list[Module]  # those that are known to be behind its handle
    all_modules: list[Module] = field(repr=False)
    load_again: Callable[[], None] = field(default=lambda: None, repr=False)  # slow; it may add to `own_modules`

    def code(self) -> Code:
        codes = self._candidate_codes()
        if len(codes) > 1:
            self.load_again()
            codes = self._candidate_codes()
        if not codes:
            raise CaptureError(f"the module of {self._name} was loaded before pytest started its session")
        if len(codes) > 1:
            raise CaptureError(f"{len(codes)} modules have a kernel {self._name}, and nothing shows which of them ran")
        return codes[0]

    def _candidate_codes(self) -> list[Code]:
        """Each with another hash."""
        from pytest_gpuperf.toolchain.extraction import kernel_code  # a run that captures nothing need not import it

        modules = self._having_it(self.own_modules) or self._having_it(self.all_modules)
        try:
            codes = [kernel_code(module.image, self.entry) for module in modules]
        except ValueError as error:
            raise CaptureError(f"the module of {self._name} cannot be read: {error}") from None
        if any(module.is_closed for module in modules) or _CLOSED_NAMES.search(self.entry):
            codes = [replace(code, is_closed=True) for code in codes]
        return list({code.code_hash: code for code in codes}.values())

    @property
    def _name(self) -> str:
        return CppName.parse(self.entry).qualified

    def _having_it(self, modules: list[Module]) -> list[Module]:
        return [module for module in modules if module.has(self.entry)]


class Modules:
    """The driver tells of a module's image, but not of its handle. So an image goes to the call that it came during."""

    def __init__(self, load_again: Callable[[int], None] = lambda handle: None) -> None:
        """`load_again` makes the driver load a kernel's module during a call that names the kernel's handle."""
        self._load_again = load_again
        self._all: list[Module] = []
        self._by_handle: dict[int, list[Module]] = {}
        self._kernels: dict[int, LoadedKernel] = {}

    def add(self, module: Module) -> None:
        self._all.append(module)

    def add_handle(self, handle: int, loaded_meanwhile: list[Module], parent: int | None = None) -> None:
        """A library's or a module's; or that of a kernel or a module within `parent`."""
        modules = [] if parent is None else self._by_handle.setdefault(parent, [])
        modules += loaded_meanwhile
        self._by_handle[handle] = modules

    def kernel(self, handle: int, entry: str) -> LoadedKernel:
        """The same object for each launch, until the driver gives the handle to another kernel."""
        modules, known = self._by_handle.setdefault(handle, []), self._kernels.get(handle)
        if known is None or known.entry != entry or known.own_modules is not modules:
            known = self._kernels[handle] = LoadedKernel(entry, modules, self._all, partial(self._load_again, handle))
        return known
