"""How one kernel's build may depart from plain `specialize`. None leaves a choice to it, or to the compiler."""

from dataclasses import dataclass

from pytest_gpuperf.toolchain.names import CppName


@dataclass(frozen=True)
class Tweaks:
    # Each kind of fact is a switch, since any of them can also cost speed.
    scalars: bool = True
    geometry: bool = True
    launch_bounds: bool = True
    alignment: bool = True
    no_alias: bool = True
    layout: str | None = None  # if set, the kernel is restructured, and the tweaks that edit source or merge do nothing
    unroll: int | None = None
    unroll_outer: int | None = None
    inline: str | None = None
    merge_x: int | None = None
    merge_y: int | None = None
    merge_z: int | None = None
    blocks_per_sm: int | None = None
    max_registers: int | None = None
    loads: str | None = None
    prefetch_bytes: int | None = None
    stores: str | None = None
    name_prefix: str | None = None
    spills: str | None = None

    @property
    def merge(self) -> tuple[int | None, int | None, int | None]:
        return self.merge_x, self.merge_y, self.merge_z


def family(kernel: str) -> str:
    """What tweaks go by: a template's instantiations share their definition, and so their tweaks."""
    return CppName.parse(kernel).qualified.rpartition("::")[2]
