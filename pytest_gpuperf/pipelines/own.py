"""A user's own pipeline: a function from the hook, or a command from the ini file."""

import tempfile
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_gpuperf.errors import CompileError, InputError, OwnPipelineError
from pytest_gpuperf.model.steps import Code
from pytest_gpuperf.pipelines.fitting import BuiltUnit, product_of
from pytest_gpuperf.pipelines.protocol import Job, Product, Site
from pytest_gpuperf.pipelines.public import Pipeline, PipelineJob, PipelineLaunch
from pytest_gpuperf.settings import PLACEHOLDER, Command
from pytest_gpuperf.toolchain.compiler import codes_in
from pytest_gpuperf.toolchain.cubin import read_cubin
from pytest_gpuperf.toolchain.flags import Flags
from pytest_gpuperf.toolchain.handover import Handover, hand_over
from pytest_gpuperf.toolchain.names import CppName, demangle, find_entry
from pytest_gpuperf.toolchain.ptx import PtxModule
from pytest_gpuperf.toolchain.toolkits import joined, own_toolkit
from pytest_gpuperf.toolchain.tools import in_parallel
from pytest_gpuperf.toolchain.units import PtxUnit, Signature, Unit
from pytest_gpuperf.toolchain.variables import declared_in_cubin

_RESULT = Path("its result")


class _DeclinedError(Exception):
    """The vendor's code stands in, for this reason."""


def _run_command(command: Command, job: PipelineJob) -> Path:
    output = job.folder / "output"
    values = {name: getattr(job, name, None) for name in command.placeholders} | {
        "output": output,
        "root": command.root,
    }
    if lacking := next((name for name in ("source", "ptx") if values.get(name, "") is None), None):
        raise _DeclinedError(f"the command needs {{{lacking}}}, which this kernel has not")
    words = [command.program]
    for word in command.words:
        if word in ("{flags}", "{options}"):
            words += getattr(job, word[1:-1])
        else:
            words.append(PLACEHOLDER.sub(lambda match: str(values[match[1]]), word))
    job.run(words)
    return output


def _contents(result: object, folder: Path) -> bytes:
    if result is None:
        raise _DeclinedError("the pipeline gave no code for it")
    if isinstance(result, Path):
        try:
            return (folder / result).read_bytes()
        except OSError as error:
            raise CompileError(f"its result, {result.name}, cannot be read: {error.strerror}") from None
    if not isinstance(result, bytes | str):
        raise CompileError(f"it returned a {type(result).__name__}, not a cubin or PTX as a Path, bytes or a string")
    return result.encode() if isinstance(result, str) else result


def _renamed(unit: Unit, entries: list[str]) -> dict[str, Signature]:
    """Compilers mangle the names in an anonymous namespace each in its own way."""

    def entry(symbol: str) -> str:
        return symbol if symbol in entries else find_entry(str(CppName.parse(demangle(symbol))), entries, _RESULT)

    return {name: replace(signature, entry=entry(signature.entry)) for name, signature in unit.kernels.items()}


def _codes(job: Job, unit: Unit, data: bytes, log: str, arch: str) -> dict[str, Code]:
    if data.startswith(b"\x7fELF"):
        try:
            entries = read_cubin(data).entries
        except ValueError as error:
            raise CompileError(f"its result is not a cubin that can be loaded: {error}") from None
        return codes_in(data, log, _renamed(unit, entries), _RESULT)
    ptx = PtxModule.from_bytes(data)
    if not ptx.entries:
        raise CompileError(f"its result is neither a cubin nor PTX with a kernel. It begins with {data[:40]!r}")
    flags = unit.flags if isinstance(unit, PtxUnit) else Flags(arch, (), (), (), ())
    return job.compiler.assemble(PtxUnit(_RESULT, _renamed(unit, ptx.entries), flags, ptx))


def _check_fit(code: Code, vendor: Code) -> None:
    new, old = read_cubin(code.cubin), read_cubin(vendor.cubin)
    if not new.runs_on(old.sm):
        raise CompileError(f"its result is for sm_{new.sm}, where the vendor's code is for sm_{old.sm}")
    if (spans := new.parameter_spans(code.entry)) != old.parameter_spans(vendor.entry):
        raise CompileError(
            f"it changed the parameters of {code.kernel}: their sizes were {old.parameter_sizes(vendor.entry)}, "
            f"and are {list(map(len, spans))}"
        )


def _check_variables(sites: Sequence[Site], codes: Mapping[str, Code], vendor: Mapping[str, Code]) -> None:
    for site in sites:
        for assignment in site.launch.assignments:
            old = declared_in_cubin(vendor[site.kernel].cubin).get(assignment.variable)
            new = declared_in_cubin(codes[site.kernel].cubin).get(assignment.variable)
            if old and (new is None or new.size_bytes != old.size_bytes):
                raise _DeclinedError(f"the pipeline's code lacks `{assignment.variable}`, which symbols= sets")


@dataclass(frozen=True, eq=False)
class Own:
    name: str
    given: Pipeline | Command

    def build(self, job: Job) -> Product:
        built = in_parallel(lambda index: self._build_unit(job, index), range(len(job.units)))
        cubins = (code.cubin for unit in built if not unit.fallback for code in unit.codes.values())
        return replace(product_of(job, built), toolkit=joined(map(own_toolkit, cubins)))

    def _build_unit(self, job: Job, index: int) -> BuiltUnit:
        unit, vendor = job.units[index], job.vendor_codes(index)
        with tempfile.TemporaryDirectory(prefix="gpuperf-", ignore_cleanup_errors=True) as temporary:
            files = hand_over(unit, next(iter(vendor.values())).cubin, Path(temporary))
            offered = _offer(job, index, files)
            try:
                data = _contents(self._call(offered), offered.folder)
                codes = _codes(job, unit, data, "\n".join(offered._logs), offered.arch)
                for name, code in codes.items():
                    _check_fit(code, vendor[name])
                _check_variables(job.sites_in(index), codes, vendor)
            except _DeclinedError as reason:
                return BuiltUnit(vendor, {}, f"{unit.path.name}: {reason}")
            except (CompileError, InputError) as error:
                said = files.with_real_paths(str(error))
                raise OwnPipelineError(self.name, f"the pipeline {self.name} failed on {unit.path}: {said}") from None
        return BuiltUnit(codes, {})

    def _call(self, job: PipelineJob) -> object:
        if isinstance(self.given, Command):
            return _run_command(self.given, job)
        try:
            return self.given(job)
        except CompileError:
            raise
        except Exception as error:
            frames = error.__traceback__ and error.__traceback__.tb_next
            raise CompileError("\n" + "".join(traceback.format_exception(type(error), error, frames)).strip()) from None


def _offered_launch(site: Site, unit: Unit) -> PipelineLaunch:
    call = site.call
    arguments = tuple(argument.whole_buffer if argument.pointers else argument.data for argument in call.arguments)
    symbols = tuple(assignment.variable for assignment in site.launch.assignments)
    entry = unit.kernels[site.kernel].entry
    return PipelineLaunch(entry, call.grid, call.block, call.shared_mem, arguments, call.attributes.cluster, symbols)


def _offer(job: Job, index: int, files: Handover) -> PipelineJob:
    launches = tuple(_offered_launch(site, job.units[index]) for site in job.sites_in(index))
    return PipelineJob(
        files.arch, files.folder, files.source, files.flags, files.options, files.ptx, files.cubin, launches
    )
