"""Where a kernel's code is, and how to compile it."""

import re
from dataclasses import dataclass, replace
from importlib import util
from pathlib import Path
from typing import Any

SUFFIXES = (".cu", ".cuh", ".ptx", ".cubin")


@dataclass(frozen=True)
class Source:
    """Kernels with equal sources share a module, and so its variables."""

    path: Path  # with `text`, only what messages call it; quoted includes are looked for beside it
    defines: tuple[str, ...]  # NAME or NAME=VALUE
    include_dirs: tuple[Path, ...]
    options: tuple[str, ...]
    options_dir: Path  # what relative paths in `options` start from
    text: str | None = None
    is_for_nvrtc: bool = False

    def with_text(self, text: str) -> "Source":
        """Its `path` has been that of the Python file."""
        return replace(self, path=self.path.with_name(f"{self.path.name} (source string)"), text=text)


def is_code(text: str) -> bool:
    return not text.lower().endswith(SUFFIXES) and bool(re.search(r"\{|#\s*include|__global__", text))


def _cupy_headers() -> tuple[Path, ...]:
    spec = util.find_spec("cupy")
    return (Path(spec.origin).parent / "_core" / "include",) if spec and spec.origin else ()


def of_cupy(raw: Any, given: Source) -> Source:
    """Of a RawKernel or a RawModule, with what CuPy adds to its options, and then what is `given`."""
    if raw.code is None:
        return replace(given, path=Path(raw.file_path).absolute())
    # CuPy's compiler runs in the current folder. It flushes denormals, whatever the options say.
    source = replace(
        given,
        include_dirs=given.include_dirs + _cupy_headers(),
        options=(*(word for option in raw.options for word in _words(option)), "-ftz=true", *given.options),
        options_dir=Path.cwd(),
        is_for_nvrtc=raw.backend == "nvrtc",
    )
    return source.with_text(raw.code)


def _words(option: str) -> list[str]:
    """NVRTC reads `-I folder` and `-D NAME` as one option each."""
    return option.strip().split(None, 1) if re.match(r"\s*-[IDU]\s", option) else [option]
