"""Turns a `.cu` file and its headers into one text, which is then all that a compile depends on.

nvcc hands its arguments to a shell, and splits them at commas. So users' paths reach it only as
links with plain names, and their defines only in a file. The text then holds no path of the
checkout either, so a moved checkout still finds its cache entries.
"""

import os
import re
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from pytest_gpuperf.children import INCLUDE_EVENT
from pytest_gpuperf.errors import CompileError, InputError
from pytest_gpuperf.files import decode, wide_encoding
from pytest_gpuperf.toolchain.flags import Flags
from pytest_gpuperf.toolchain.nvcc import Nvcc
from pytest_gpuperf.workload.source import Source

# Gives every byte a character of its own, so a file in any 8-bit encoding passes through unchanged.
BYTE_TEXT = "latin-1"
_LINK = "gpuperf-dir-"
_LINE_MARKER = re.compile(r'^# \d+ "([^<\n].*)"', re.MULTILINE)

Stamp = tuple[int, int, int] | None


@dataclass(frozen=True)
class Preprocessed:
    text: str
    folders: tuple[Path, ...]  # what each link stood for
    stamps: dict[Path, Stamp]
    users_files: tuple[Path, ...]  # in the order in which they are read

    @property
    def is_current(self) -> bool:
        return all(_stamp(path) == stamp for path, stamp in self.stamps.items())


def real_paths(log: str, folders: tuple[Path, ...]) -> str:
    """Put the user's own paths back into a compiler's log."""
    return re.sub(rf"(?:\./)?{_LINK}(\d+)", lambda link: str(folders[int(link[1])]), log)


def users_spans(text: str) -> list[tuple[int, int]]:
    """The parts of a preprocessed text that come from the user's own files."""
    markers = list(re.finditer(r'^# \d+ "(.*)', text, re.MULTILINE))
    ends = [*(marker.start() for marker in markers[1:]), len(text)]
    return [(marker.end(), end) for marker, end in zip(markers, ends, strict=True) if _LINK in marker[1]]


def _stamp(path: Path) -> Stamp:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


@dataclass(frozen=True)
class Layout:
    links: dict[Path, str]  # the name of each of the user's folders. The file's own comes first
    text: str  # which includes the file, or else holds a copy of it
    is_copy: bool


def lay_out(source: Source, flags: Flags, work: Path) -> Layout:
    """Makes the links in `work`."""
    files = (*flags.pre_includes, source.path)
    searched = (*flags.include_dirs, *flags.system_include_dirs)
    folders = dict.fromkeys((source.path.parent, *searched, *(file.parent for file in files)))
    links = {folder: f"{_LINK}{index}" for index, folder in enumerate(folders)}
    for folder, name in links.items():
        (work / name).symlink_to(folder)
    lines = [f'#include "{links[file.parent]}/{file.name}"\n' for file in files]
    data = source.path.read_bytes() if source.text is None else source.text.encode(errors="replace")
    # The host compiler could not read or name such a file.
    if is_copy := bool(source.text is not None or wide_encoding(data) or re.search(r'["\\\n]', source.path.name)):
        shown = re.sub(r'["\\\n]', "_", source.path.name)
        lines[-1] = f'#line 1 "{_LINK}0/{shown}"\n{decode(data)}\n'
    return Layout(links, "".join(lines), is_copy)


def preprocess(nvcc: Nvcc, source: Source, flags: Flags) -> Preprocessed:
    with tempfile.TemporaryDirectory(prefix="gpuperf-") as temporary:
        work = Path(temporary)
        layout = lay_out(source, flags, work)
        folders = tuple(layout.links)
        arguments = ["-E", "gpuperf-unit.cu", "-o", "gpuperf-unit.cup", *flags.arguments]
        arguments += ["-Xcompiler=-imacros,gpuperf-defines.h"]
        arguments += [f"-I{layout.links[folder]}" for folder in flags.include_dirs]
        arguments += [f"-isystem={layout.links[folder]}" for folder in flags.system_include_dirs]
        arguments += [f"-Xcompiler=-iquote,{_LINK}0"] * layout.is_copy
        (work / "gpuperf-defines.h").write_bytes(os.fsencode("".join(map(define_line, source.defines))))
        (work / "gpuperf-unit.cu").write_bytes(os.fsencode(layout.text))
        try:
            log = nvcc.run(arguments, work)
        except CompileError as error:
            raise CompileError(real_paths(str(error), folders)) from None
        text = (work / "gpuperf-unit.cup").read_bytes().decode(BYTE_TEXT)
    _refuse_wide_headers(real_paths(log, folders))
    names = dict.fromkeys(_LINE_MARKER.findall(text))
    read = {name: Path(real_paths(os.fsdecode(name.encode(BYTE_TEXT)), folders)) for name in names}
    stamps = {path: _stamp(path) for path in (source.path, *read.values()) if path.is_absolute()}
    for path in stamps:
        if not path.is_relative_to(nvcc.path.parent.parent):
            sys.audit(INCLUDE_EVENT, path)
    return Preprocessed(text, folders, stamps, tuple(path for name, path in read.items() if _LINK in name))


def define_line(text: str) -> str:
    name, equals, value = text.partition("=")
    return f"#define {name} {value if equals else 1}\n"


def _refuse_wide_headers(log: str) -> None:
    if wide := re.search(r"^(.+?):\d+:\d+: warning: null character", log, re.MULTILINE):
        raise InputError(f"the header {wide[1]} is saved as UTF-16, which nvcc cannot include: save it as UTF-8")
