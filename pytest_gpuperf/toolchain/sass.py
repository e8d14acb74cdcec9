"""Machine code as text, and how two builds' code differs."""

import difflib
import hashlib
import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_gpuperf.errors import CompileError
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.model.steps import Code
from pytest_gpuperf.toolchain import amd
from pytest_gpuperf.toolchain.cache import cached
from pytest_gpuperf.toolchain.cubin import read_cubin
from pytest_gpuperf.toolchain.tools import NVDISASM, in_parallel, run_tool, stamp_of

_SECTION = re.compile(r"^\s*\.section\s+\.text\.([^,\s]+)")
_INSTRUCTION = re.compile(r"^\s*/\*[0-9a-f]{4,}\*/\s+(.*?)\s*;")
_LABEL = re.compile(r"\.L_x_\d+")
# One more live value renumbers most registers, which would bury the change that caused it.
_NUMBERING = re.compile(r"(?<![\w.])(U?[RP]|B|[vsa])(?:\d+\b|\[\d+:\d+\])|(?<=\.)L(?:BB\d+_)?\d+|\.reuse")
# nvdisasm takes 0.3 s to start, so the kernels of a small file are best listed at once.
_MOST_BYTES_LISTED_WHOLE = 512 * 1024
_CONTEXT_LINES = 3
# Looking for the best match takes quadratic time; past this, the commonest lines are left out of the search.
_MOST_LINES_MATCHED_EXACTLY = 2000
_MOST_DIFF_LINES = 2000
_MOST_OPCODES_SHOWN = 8


def _selection(cubin: bytes, entry: str) -> list[str]:
    """The options that leave other kernels out, unless one listing can serve them all."""
    try:
        module = read_cubin(cubin)
    except ValueError as error:
        raise CompileError(f"the binary cannot be read: {error}") from None
    if entry not in module.entries:
        return []
    if len(cubin) <= _MOST_BYTES_LISTED_WHOLE:
        has_zeroed_kernels = not all(any(module.section(f".text.{kernel}")) for kernel in module.entries)
        if not has_zeroed_kernels:
            return []
    return ["--cuda-function-index", str(module.symbol(entry).index)]


def disassemble(cubin: bytes, entry: str, cache_dir: Path) -> str:
    """A listing that has this kernel, and perhaps others. Raises CompileError with the reason."""
    tool = NVDISASM.find()
    if tool is None:
        raise CompileError(NVDISASM.missing)
    selection = _selection(cubin, entry)

    def run() -> bytes:
        with tempfile.TemporaryDirectory(prefix="gpuperf-") as temporary:
            Path(temporary, "unit.cubin").write_bytes(cubin)
            status, text = run_tool([tool, "--print-code", "--no-dataflow", *selection, "unit.cubin"], Path(temporary))
        if status:
            raise CompileError(f"nvdisasm cannot read the binary: {text.strip()[-300:]}")
        return text.encode()

    inputs = tool, stamp_of(Path(tool)), hashlib.sha256(cubin).hexdigest(), *selection
    return cached(cache_dir, inputs, run).decode()


def _lines(code: Code, cache_dir: Path) -> list[str]:
    if (stored := amd.instructions(code)) is not None:
        return stored
    return instructions_of(code.cubin, code.entry, cache_dir)


def instructions_of(cubin: bytes, entry: str, cache_dir: Path) -> list[str]:
    """Indented, and their labels not. Raises CompileError with the reason."""
    lines, inside = [], False
    for line in disassemble(cubin, entry, cache_dir).splitlines():
        if section := _SECTION.match(line):
            inside = section[1] == entry
        elif inside and (instruction := _INSTRUCTION.match(line)):
            lines.append(f"  {' '.join(instruction[1].split())}")
        elif inside and _LABEL.fullmatch(line.removesuffix(":")):
            lines.append(line)
    while lines and (lines[-1] == "  NOP" or lines[-1].endswith(":")):  # padding
        lines.pop()
    labels: dict[str, str] = {}  # nvdisasm numbers them through the whole file
    return [_LABEL.sub(lambda label: labels.setdefault(label[0], f".L{len(labels)}"), line) for line in lines]


def listing(program: Program, cache_dir: Path) -> list[str]:
    """Each kernel's name, then its labels, and its instructions indented. Raises CompileError with the reason."""
    bodies = in_parallel(lambda code: _lines(code, cache_dir), program.codes)
    return [line for code, body in zip(program.codes, bodies, strict=True) for line in (f"{code.kernel}:", *body)]


def _opcodes(lines: Sequence[str]) -> Counter[str]:
    """Loads and stores keep their width, which is often what changed."""
    counts: Counter[str] = Counter()
    for words in (line.split() for line in lines if line.startswith("  ")):
        opcode, *modifiers = words[words[0].startswith("@")].split(".")
        widths = [modifier for modifier in modifiers if modifier in ("64", "128") and opcode[:2] in ("LD", "ST")]
        counts[".".join([opcode, *widths])] += 1
    return counts


def mix_change(old: Sequence[str], new: Sequence[str]) -> str:
    """The counts are of the listings, not of what a run executes."""
    before, after = _opcodes(old), _opcodes(new)

    def rank(op: str) -> tuple[bool, int, str]:
        """Accesses to global memory come first: they are few, but show a loss of vectorization."""
        return not op.startswith(("LDG", "STG")), -abs(after[op] - before[op]), op

    changed = sorted((op for op in before | after if before[op] != after[op]), key=rank)
    if not changed:
        return f"instructions: {after.total()}, in the same mix as before"
    shown = [f"{op} {before[op]} -> {after[op]}" for op in changed[:_MOST_OPCODES_SHOWN]]
    if len(changed) > len(shown):
        shown.append(f"and {len(changed) - len(shown)} more")
    return f"instructions: {before.total()} -> {after.total()} ({', '.join(shown)})"


def _hunks(old: Sequence[str], new: Sequence[str], keys: Sequence[Sequence[str]]) -> Iterator[str]:
    matcher = difflib.SequenceMatcher(None, keys[0], keys[1], autojunk=len(new) > _MOST_LINES_MATCHED_EXACTLY)
    for group in matcher.get_grouped_opcodes(_CONTEXT_LINES):
        yield f"@@ line {group[0][1] + 1} of the old code, {group[0][3] + 1} of the new @@"
        for kind, old_start, old_end, new_start, new_end in group:
            if kind != "equal":
                yield from (f"-{line}" for line in old[old_start:old_end])
            yield from (f"{' ' if kind == 'equal' else '+'}{line}" for line in new[new_start:new_end])


def diff(old: Sequence[str], new: Sequence[str]) -> list[str]:
    """Lines that differ only in the numbers of registers and labels count as equal, unless nothing else differs."""
    unnumbered = [[_NUMBERING.sub(lambda match: match[1] or "", line) for line in side] for side in (old, new)]
    lines = list(_hunks(old, new, unnumbered)) or list(_hunks(old, new, (old, new)))
    if len(lines) > _MOST_DIFF_LINES:
        return [*lines[:_MOST_DIFF_LINES], f"@@ {len(lines) - _MOST_DIFF_LINES} more lines are left out @@"]
    return lines or ["@@ the instructions are the same @@"]
