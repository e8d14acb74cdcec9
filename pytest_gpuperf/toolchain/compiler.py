"""From a user's file to machine code, in nvcc's own stages: preprocess, C++ to PTX, PTX to cubin."""

import copy
import hashlib
import re
import tempfile
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from pytest_gpuperf.errors import CompileError, InputError
from pytest_gpuperf.model.steps import Code
from pytest_gpuperf.toolchain import probe, units
from pytest_gpuperf.toolchain.cache import cached
from pytest_gpuperf.toolchain.code_hash import code_hashes
from pytest_gpuperf.toolchain.cubin import Cubin, read_cubin
from pytest_gpuperf.toolchain.definitions import Definition, find_definitions
from pytest_gpuperf.toolchain.flags import Flags, sort_flags
from pytest_gpuperf.toolchain.names import CppName
from pytest_gpuperf.toolchain.nvcc import Nvcc, find_nvcc
from pytest_gpuperf.toolchain.nvrtc import read_with_nvrtc
from pytest_gpuperf.toolchain.preprocess import BYTE_TEXT, Preprocessed, preprocess, real_paths
from pytest_gpuperf.toolchain.ptx import PtxModule
from pytest_gpuperf.toolchain.units import (
    CapturedUnit,
    CubinUnit,
    NvrtcUnit,
    PtxUnit,
    Signature,
    SourceUnit,
    TritonUnit,
    Unit,
)
from pytest_gpuperf.workload.source import Source

# Preprocessed files take megabytes each, and a file's tests tend to run together.
_REMEMBERED_FILES = 16


class Compiler:
    """Safe to use from several threads."""

    def __init__(self, nvcc_path: str | None, cache_dir: Path) -> None:
        self._nvcc_path, self._cache_dir = nvcc_path, cache_dir
        self._nvcc: Nvcc | None = None
        self._lock = threading.Lock()
        self._recent: dict[object, tuple[Preprocessed, list[Definition]]] = {}

    @property
    def cache_dir(self) -> Path:
        return self._cache_dir

    @property
    def nvcc(self) -> Nvcc:
        with self._lock:
            self._nvcc = self._nvcc or find_nvcc(self._nvcc_path)
            return self._nvcc

    def caching_in(self, folder: Path) -> "Compiler":
        """The same compiler, for outputs that are not worth keeping."""
        other = copy.copy(self)
        other._cache_dir = folder
        return other

    def read(self, source: Source, names: Sequence[str], arch: str) -> Unit:
        """Find the kernels `names` in a file or a string."""
        if source.text is not None:
            return self._read_text(source, names, sort_flags(source, arch))
        path, kind = source.path, source.path.suffix.lower()
        try:
            data = path.read_bytes()
        except OSError as error:
            raise InputError(
                f"cannot read the kernel file {path}: {error.strerror}. "
                "A relative path starts from the file that makes the Kernel."
            ) from None
        if kind == ".cubin":
            cubin = _open_cubin(data, path)
            return CubinUnit(path, {name: units.cubin_signature(cubin, name, path) for name in names}, data)
        flags = sort_flags(source, arch)
        if kind == ".ptx":
            ptx = PtxModule.from_bytes(data)
            return PtxUnit(path, {name: units.ptx_signature(ptx, name, path) for name in names}, flags, ptx)
        if kind not in (".cu", ".cuh"):
            raise InputError(f"{path} is not a kind of file that holds kernels: give a .cu, .ptx or .cubin file")
        return self._read_source(source, names, flags)

    def _read_text(self, source: Source, names: Sequence[str], flags: Flags) -> Unit:
        try:
            return self._read_source(source, names, flags)
        except CompileError as error:
            if not source.is_for_nvrtc:
                raise
            refusal = str(error)
        try:
            return read_with_nvrtc(source, names, flags, self.nvcc, refusal)
        except CompileError as error:
            raise _does_not_compile(source.path, str(error)) from None

    def _read_source(self, source: Source, names: Sequence[str], flags: Flags) -> SourceUnit:
        text, definitions = self._preprocessed(source, flags)
        try:
            full = {name: units.full_name(name, definitions, source.path) for name in names}
        except InputError:
            self._to_ptx(text, [], flags, source.path)  # a syntax error may be what hides the kernel
            raise
        ptx_text = self._to_ptx(text, list(full.values()), flags, source.path)
        ptx = PtxModule(ptx_text)
        kernels = {
            name: units.source_signature(probe.read_probe(ptx_text, index), ptx, full[name], definitions)
            for index, name in enumerate(full)
        }
        return SourceUnit(source.path, kernels, flags, ptx, text, full, source)

    def rewritten(self, unit: SourceUnit, text: str) -> PtxUnit:
        """The same kernels, from an edited copy of the preprocessed text."""
        ptx_text = self._to_ptx(replace(unit.source, text=text), list(unit.names.values()), unit.flags, unit.path)
        kernels = {
            name: replace(unit.kernels[name], entry=probe.read_probe(ptx_text, index)[0])
            for index, name in enumerate(unit.names)
        }
        return PtxUnit(unit.path, kernels, unit.flags, PtxModule(ptx_text))

    def with_debug_information(self, unit: SourceUnit | NvrtcUnit) -> bytes:
        """A cubin that is never run. It describes the types of the variables, and of `probe.layout_source`'s."""
        if isinstance(unit, SourceUnit):
            probes = probe.layout_source(list(unit.names.values())).encode().decode(BYTE_TEXT)
            flags = unit.flags.with_options(("-G", "-w"))  # code after `return` would be an error under -Werror
            text = replace(unit.source, text=_with_empty_kernels(unit.source.text) + probes)
            ptx = self._to_ptx(text, [], flags, unit.path)
        else:
            probes = probe.layout_source([CppName.parse(name) for name in unit.kernels])
            source = replace(unit.given, text=f"{unit.given.text}\n{probes}")
            flags = sort_flags(source, unit.flags.target.rstrip("af")).with_options(("-G",))
            ptx = read_with_nvrtc(source, list(unit.kernels), flags, self.nvcc, unit.refusal).ptx.reduced_to(())
        return self._compile(ptx, "ptx", "cubin", Flags(flags.target, (), (), (), ("-G",)).arguments)[1]

    def assemble(self, unit: Unit) -> dict[str, Code]:
        """Each kernel's machine code, by the user's name."""
        if isinstance(unit, TritonUnit | CapturedUnit):
            return {unit.code.kernel: unit.code}
        if isinstance(unit, CubinUnit):
            log, data = "", unit.cubin
        else:
            text = unit.ptx.reduced_to(signature.entry for signature in unit.kernels.values())
            try:
                arguments = [*unit.flags.arguments, "-Xptxas=-v"]
                log, data = self._compile(text, "ptx", "cubin", arguments, unit.flags.controls)
            except CompileError as error:
                shown = str(unit.path) if unit.path.suffix.lower() == ".ptx" else "its PTX"
                raise _does_not_compile(unit.path, str(error).replace("unit.ptx", shown)) from None
        return codes_in(data, log, unit.kernels, unit.path)

    def _preprocessed(self, source: Source, flags: Flags) -> tuple[Preprocessed, list[Definition]]:
        """Never kept on disk: only running the preprocessor shows that a new header now hides another."""
        key = source, flags, self.nvcc.identity
        known = self._recent.get(key)
        if known is None or not known[0].is_current:
            try:
                text = preprocess(self.nvcc, source, flags)
            except CompileError as error:
                raise _does_not_compile(source.path, str(error)) from None
            known = text, find_definitions(text.text)
            with self._lock:
                self._recent = dict([*self._recent.items(), (key, known)][-_REMEMBERED_FILES:])
        return known

    def _to_ptx(self, source: Preprocessed, names: Sequence[CppName], flags: Flags, path: Path) -> str:
        text = source.text + probe.probe_source(names).encode().decode(BYTE_TEXT)
        try:
            return self._compile(text, "cup", "ptx", flags.arguments)[1].decode(BYTE_TEXT)
        except CompileError as error:
            log = real_paths(str(error), source.folders)
        first_error = re.search(r"^.*\berror\b.*$", log, re.MULTILINE)
        if first_error and first_error[0].startswith(probe.FILE_NAME):
            raise InputError(
                f"{', '.join(map(str, names))} does not name one kernel in {path}. Give a template its arguments, "
                "as in 'scale<float, 4>', and an overloaded kernel its parameter types, as in "
                f"'scale(float*, int)'. The compiler says:{first_error[0].partition('error')[2].lstrip(':')}"
            )
        raise _does_not_compile(path, log)

    def _compile(
        self, text: str, given: str, wanted: str, arguments: list[str], controls: bytes | None = None
    ) -> tuple[str, bytes]:
        """The log and the output of one stage."""
        data = text.encode(BYTE_TEXT)
        command = [f"-{wanted}", f"unit.{given}", "-o", f"unit.{wanted}", *arguments]
        # A copy, under a name that nvcc's shell leaves alone, and by which the cache tells it from others.
        copies = {} if controls is None else {f"controls-{hashlib.sha256(controls).hexdigest()}": controls}
        command += [f"-Xptxas=--apply-controls={name}" for name in copies]

        def run() -> bytes:
            with tempfile.TemporaryDirectory(prefix="gpuperf-", ignore_cleanup_errors=True) as temporary:
                work = Path(temporary)
                for name, content in {f"unit.{given}": data, **copies}.items():
                    (work / name).write_bytes(content)
                log = self.nvcc.run(command, work)
                if not (work / f"unit.{wanted}").exists():
                    raise CompileError(f"nvcc {' '.join(command)} wrote no {wanted}: check the options.\n{log}")
                return log.replace("\0", "").encode() + b"\0" + (work / f"unit.{wanted}").read_bytes()

        inputs = self.nvcc.identity, command, hashlib.sha256(data).hexdigest(), _named_files(arguments)
        log, _, output = cached(self._cache_dir, inputs, run).partition(b"\0")
        return log.decode(), output


def codes_in(data: bytes, log: str, kernels: Mapping[str, Signature], path: Path) -> dict[str, Code]:
    """Of a cubin. Its spills are known if `log` has what `ptxas -v` printed."""
    cubin = _open_cubin(data, path)
    hashes = code_hashes(cubin, (signature.entry for signature in kernels.values()))
    return {
        name: Code(
            name,
            signature.entry,
            data,
            hashes[signature.entry],
            cubin.registers(signature.entry),
            *_spills(log, signature.entry),
            cubin.local_bytes(signature.entry),
            cubin.shared_bytes(signature.entry),
        )
        for name, signature in kernels.items()
    }


def _with_empty_kernels(text: str) -> str:
    """Each returns at once. So its templates are still instantiated, but no time goes into its code."""
    starts = [definition.body_at for definition in find_definitions(text)]
    pieces = [text[start:end] for start, end in pairwise([0, *starts, len(text)])]
    return " return; ".join(pieces)


def _named_files(arguments: list[str]) -> list[tuple[int, int]]:
    """Stamps of the files that options name, such as an options file."""
    paths = [Path(word) for argument in arguments for word in re.split("[=,]", argument) if word.startswith("/")]
    return [(path.stat().st_size, path.stat().st_mtime_ns) for path in paths if path.is_file()]


def _does_not_compile(path: Path, log: str) -> CompileError:
    return CompileError(f"{path} does not compile:\n{log}")


def _open_cubin(data: bytes, path: Path) -> Cubin:
    try:
        return read_cubin(data)
    except ValueError as error:
        raise InputError(f"{path} does not give a cubin that can be loaded: {error}") from None


def _spills(log: str, entry: str) -> tuple[int | None, int | None]:
    """Bytes of spill stores and loads in a kernel and the functions it calls, from ptxas's log."""
    _, found, rest = log.partition(f"Compiling entry function '{entry}'")
    if not found:
        return None, None
    counts = re.findall(r"(\d+) bytes spill stores, (\d+) bytes spill loads", rest.partition("Compiling entry")[0])
    return sum(int(stores) for stores, _ in counts), sum(int(loads) for _, loads in counts)
