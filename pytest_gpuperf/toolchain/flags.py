"""Sorts a user's nvcc options by the stage that needs them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_gpuperf.errors import InputError
from pytest_gpuperf.model.targets import is_in_family
from pytest_gpuperf.workload.source import Source

_INCLUDE = ("-I", "--include-path")
_SYSTEM_INCLUDE = ("-isystem", "--system-include")
_PRE_INCLUDE = ("-include", "--pre-include")
_ARCH = ("-arch", "--gpu-architecture", "-gencode", "--generate-code", "-code", "--gpu-code")
_LANGUAGE = ("-x", "--x")
# Their value is another tool's option, which may look like one of ours.
_FORWARDING = ("-Xcompiler", "--compiler-options", "-Xptxas", "--ptxas-options")


@dataclass(frozen=True)
class Flags:
    target: str
    include_dirs: tuple[Path, ...]
    system_include_dirs: tuple[Path, ...]
    pre_includes: tuple[Path, ...]
    others: tuple[str, ...]
    controls: bytes | None = None  # a file that steers ptxas

    def with_options(self, options: tuple[str, ...]) -> "Flags":
        return replace(self, others=self.others + options)

    def mentions(self, option: str) -> bool:
        return any(option in word for word in self.others)

    @property
    def arguments(self) -> list[str]:
        """For every stage. `-arch=sm_90a` would also compile for plain sm_90, which refuses wgmma."""
        return [f"-gencode=arch=compute_{self.target[3:]},code={self.target}", *self.others]


def _pairs(options: tuple[str, ...]) -> Iterator[tuple[str, str | None]]:
    """The options that we read, each with its value, and the others with None."""
    known = _INCLUDE + _SYSTEM_INCLUDE + _PRE_INCLUDE + _ARCH + _LANGUAGE + _FORWARDING
    words = iter(options)
    for word in words:
        name, equals, value = word.partition("=")
        if name in known:
            given = value if equals else next(words, None)
            if given is None:
                raise InputError(f"the nvcc option {word} needs a value")
            yield name, given
        elif word.startswith("-I"):
            yield "-I", word[2:]
        else:
            yield word, None


def anchored(options: tuple[str, ...], folder: Path) -> tuple[str, ...]:
    """The same options, with their relative include paths starting from `folder`."""
    words = []
    for name, value in _pairs(options):
        if value is None:
            words.append(name)
        else:
            words += [
                name,
                str(folder / value) if name in _INCLUDE + _SYSTEM_INCLUDE + _PRE_INCLUDE else value,
            ]
    return tuple(words)


def _sm(target: str) -> int:
    return int(target.removeprefix("sm_").rstrip("af"))


def _is_fit(target: str, arch: str) -> bool:
    return is_in_family(_sm(arch), _sm(target)) if target.endswith("f") else target.rstrip("a") == arch


def sort_flags(source: Source, arch: str) -> Flags:
    """`arch` is the device's. The options may only refine it, as sm_90a does sm_90, or name its family, as sm_100f."""
    pairs = list(_pairs(anchored(source.options, source.options_dir)))

    def paths(names: tuple[str, ...]) -> tuple[Path, ...]:
        return tuple(Path(value) for name, value in pairs if name in names and value)

    asked = {
        f"sm_{number}"
        for name, value in pairs
        if name in _ARCH
        for number in re.findall(r"(?:sm|compute)_(\d+[af]?)", value or "")
    }
    fitting = [target for target in asked if _is_fit(target, arch)]
    if asked and not fitting:
        raise InputError(
            f"the options of {source.path.name} compile for {', '.join(sorted(asked))}, but this run is for "
            f"{arch}: leave the architecture out, or with no GPU choose it with --gpuperf-arch"
        )
    others = [
        word
        for name, value in pairs
        if value is None or name in _FORWARDING
        for word in ([name] if value is None else [name, value])
    ]
    return Flags(
        max(fitting, key=lambda target: (_sm(target), target.endswith("a"), len(target)), default=arch),
        source.include_dirs + paths(_INCLUDE),
        paths(_SYSTEM_INCLUDE),
        paths(_PRE_INCLUDE),
        tuple(others),
    )
