"""Lays a unit out as files for someone else's compiler, under names that no shell or comma can split."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_gpuperf.toolchain.cubin import read_cubin
from pytest_gpuperf.toolchain.preprocess import BYTE_TEXT, define_line, lay_out, real_paths
from pytest_gpuperf.toolchain.probe import instantiations
from pytest_gpuperf.toolchain.units import PtxUnit, SourceUnit, TritonUnit, Unit

_PLAIN_DEFINE = re.compile(r"\w+(=[\w.+-]*)?", re.ASCII)
# Triton's line tables, which would put this checkout's paths into a baseline.
_LINE_TABLES = re.compile(r"^[ \t]*\.(loc|file)\s.*\n|^[ \t]*\.section\s+\.debug_\w+\s*\{[^}]*\}", re.MULTILINE)


@dataclass(frozen=True)
class Handover:
    arch: str
    folder: Path
    cubin: Path
    ptx: Path | None = None
    source: Path | None = None
    flags: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    linked: tuple[Path, ...] = ()  # the user's folders

    def with_real_paths(self, log: str) -> str:
        log = log.replace(f"{self.folder}/", "")
        return real_paths(log, self.linked) if self.linked else log


def _with_source(files: Handover, unit: SourceUnit) -> Handover:
    """A define on the command line also reaches the headers that a compiler includes by itself, so most go there."""
    layout, defines = lay_out(unit.given, unit.flags, files.folder), unit.given.defines
    last = {re.split("[=(]", define)[0]: define for define in defines}.values()
    head = "".join(define_line(define) for define in last if not _PLAIN_DEFINE.fullmatch(define))
    flags = [f"-D{define}" for define in last if _PLAIN_DEFINE.fullmatch(define)]
    searched = (*unit.flags.include_dirs, *[unit.path.parent] * layout.is_copy)
    flags += [f"-I{files.folder / layout.links[folder]}" for folder in searched]
    flags += [
        word for f in unit.flags.system_include_dirs for word in ("-isystem", f"{files.folder / layout.links[f]}")
    ]
    source = files.folder / "unit.cu"
    source.write_bytes(os.fsencode(head + layout.text + instantiations(list(unit.names.values()))))
    return replace(files, source=source, flags=tuple(flags), linked=tuple(layout.links))


def hand_over(unit: Unit, cubin: bytes, folder: Path) -> Handover:
    """`cubin` is the vendor's build of it."""
    files = Handover(f"sm_{read_cubin(cubin).sm}", folder, folder / "vendor.cubin")
    files.cubin.write_bytes(cubin)
    ptx = None
    if isinstance(unit, PtxUnit):
        ptx = unit.ptx.reduced_to(signature.entry for signature in unit.kernels.values())
        files = replace(files, arch=unit.flags.target, options=unit.flags.others)
    elif isinstance(unit, TritonUnit) and (ptx := unit.ptx) and (target := re.search(r"\.target\s+(sm_\w+)", ptx)):
        files, ptx = replace(files, arch=target[1]), _LINE_TABLES.sub("", ptx)
    if ptx:
        files = replace(files, ptx=folder / "vendor.ptx")
        (folder / "vendor.ptx").write_bytes(ptx.encode(BYTE_TEXT, "replace"))
    return _with_source(files, unit) if isinstance(unit, SourceUnit) else files
