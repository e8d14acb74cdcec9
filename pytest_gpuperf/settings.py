"""What the user chose for a run, and how each choice is read from text."""

import math
import os
import re
import shlex
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any

from pytest_gpuperf.errors import InputError
from pytest_gpuperf.model.targets import is_arch

PIPELINES = ("vendor", "optimized", "specialize", "lift", "lift-unoptimized")
DEFAULT_CACHE_BYTES = 4 << 30
PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")  # `${name}` is a shell's
_PLACEHOLDERS = ("source", "ptx", "cubin", "output", "arch", "flags", "options", "root")


@dataclass(frozen=True)
class Budget:
    """Of a search. One of the two is infinite."""

    seconds: float = math.inf
    trials: float = math.inf


@dataclass(frozen=True)
class Command:
    """A user's pipeline from the ini file."""

    program: str
    words: tuple[str, ...]
    root: Path  # the ini file's folder

    @property
    def placeholders(self) -> set[str]:
        return {name for word in self.words for name in PLACEHOLDER.findall(word)}


@dataclass(frozen=True)
class Settings:
    gating: bool
    update: str | None  # "all" or "new"
    prune: bool
    baselines: Path
    against: str | None
    threshold: float
    strict: bool
    device: str
    arch: tuple[str, ...]
    pipelines: tuple[str, ...]  # those the user named, which gate
    changed: bool
    timeout_s: float
    budget_s: float
    cpu_budget_s: float
    json: Path | None
    md: Path | None
    html: Path | None
    sass: bool
    sanitize: bool
    tune: bool
    tune_budget: Budget
    tune_storage: str | Path | None  # a database's URL, or a file
    tune_across: bool
    tune_fast_math: bool
    tune_controls: Path | None
    export: Path | None
    nvcc: str | None
    cache_dir: Path
    lock_dir: Path | None
    defines: tuple[str, ...]
    include_dirs: tuple[Path, ...]
    options: tuple[str, ...]
    root: Path  # what test ids start from
    options_dir: Path  # what relative paths in `options` start from
    own_pipelines: Mapping[str, Any] = field(default_factory=dict)  # each a Command or a function
    cache_bytes: int = DEFAULT_CACHE_BYTES
    capture: str | None = None  # the kernels to gate in tests that do not use the fixture
    capture_callables: bool = True
    base: str | None = None  # the git revision to judge against
    base_setup: str | None = None  # a shell command, for a revision that is built aside
    accept: tuple[str, ...] = ()  # patterns of the tests whose slowdowns do not fail
    # The rest is for runs that the plugin starts itself.
    base_folder: Path | None = None  # has the binaries of `base`, which is then only a name
    records_a_base: bool = False  # a disturbed card then costs an update only its times
    timed_before: frozenset[tuple[str, str]] = frozenset()  # the calls' labels, with the fingerprints to leave untimed

    def accepts(self, label: str) -> bool:
        return any(is_like(label, pattern) for pattern in self.accept)


def is_like(label: str, pattern: str) -> bool:
    """Anywhere in it. Only `*` is a wildcard, as tests' ids are full of brackets. An id names no longer one."""
    expression = ".*".join(map(re.escape, pattern.split("*")))
    if re.search(r"::.*\w$", pattern):
        expression += r"\b"
    return re.search(expression, label) is not None


def default_cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "pytest-gpuperf")  # noqa: PTH111


def _number(text: str) -> float:
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return math.nan


def parse_threshold(value: object) -> float:
    """A tolerated slowdown as a fraction, from `0.02`, `"2.5%"` or `"2,5 %"`."""
    text = str(value).strip() if isinstance(value, str | Real) else ""
    percent = text.endswith("%")
    number = _number(text.removesuffix("%"))
    if not 0 <= number < math.inf:
        raise InputError(f"{value!r} is not a threshold: give a slowdown such as 2% or 0.02")
    if percent:
        return number / 100
    if number >= 1:
        raise InputError(
            f"a threshold of {text} would tolerate a slowdown of {number:.0%}: "
            f"write {text}% or {number * 100:g}%, whichever you mean"
        )
    return number


def parse_seconds(text: str) -> float:
    seconds = _number(text.strip().removesuffix("s"))
    if not 0 < seconds < math.inf:
        raise InputError(f"{text!r} is not a time: give a positive number of seconds, such as 30")
    return seconds


def parse_budget(text: str) -> Budget:
    """From `60s`, `5min` or `200trials`. A bare number could be either."""
    match = re.fullmatch(r"(.*?)\s*(s|m|min|h|trials?)", text.strip().lower())
    number, unit = (_number(match[1]), match[2]) if match else (math.nan, "")
    if not 0 < number < math.inf or (unit.startswith("trial") and not number.is_integer()):
        raise InputError(f"{text!r} is not a budget: give a time such as 60s or 5min, or a count such as 200trials")
    if unit.startswith("trial"):
        return Budget(trials=int(number))
    return Budget(seconds=number * {"s": 1, "h": 3600}.get(unit, 60))


def parse_size(text: str) -> int:
    """In bytes, from `500MB` or `4 GiB`."""
    match = re.fullmatch(r"(.*?)\s*([kmgt])(i?)b?", text.strip().lower())
    if not match or not 0 < _number(match[1]) < math.inf:
        raise InputError(f"{text!r} is not a size: give one such as 500MB or 4GiB")
    base = 1024 if match[3] else 1000
    return int(_number(match[1]) * base ** ("kmgt".index(match[2]) + 1))


def parse_choice(text: str, choices: tuple[str, ...]) -> str:
    if text not in choices:
        raise InputError(f"{text!r} is not one of {', '.join(choices)}")
    return text


def _items(text: str, example: str) -> tuple[str, ...]:
    items = tuple(dict.fromkeys(text.replace(",", " ").split()))
    if not items:
        raise InputError(f"the list is empty: give one such as {example}")
    return items


def parse_pipelines(text: str) -> tuple[str, ...]:
    """Which names exist is known only once the hooks have been asked."""
    return _items(text, "vendor,optimized")


def check_pipeline_name(name: object) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.+-]*", name):
        raise InputError(f"{name!r} cannot name a pipeline: use letters, digits and any of _ . + -")
    if name in PIPELINES:
        raise InputError(f"the pipeline {name} is built in: give yours another name")
    return name


def parse_command(line: str, root: Path) -> tuple[str, Command]:
    name, _, text = (part.strip() for part in line.partition("="))
    try:
        program, *words = shlex.split(text)
    except ValueError as error:
        reason = f" ({error})" if text else ""
        raise InputError(f"{line!r} is not NAME = COMMAND{reason}") from None
    command = Command(program, tuple(words), root)
    check_pipeline_name(name)
    if unknown := command.placeholders.difference(_PLACEHOLDERS):
        known = ", ".join(f"{{{placeholder}}}" for placeholder in _PLACEHOLDERS)
        raise InputError(f"the command of {name} has {{{min(unknown)}}}, which is not one of {known}")
    if "output" not in command.placeholders:
        raise InputError(f"the command of {name} has no {{output}}, the file that it is to write")
    if inside := next((w for w in words for many in ("{flags}", "{options}") if many in w and many != w), None):
        raise InputError(f"in the command of {name}, {{flags}} and {{options}} must stand alone, unlike in {inside!r}")
    return name, command


def find_program(text: str, start: Path) -> str:
    found = shutil.which(start / Path(text).expanduser() if "/" in text else text)
    if found is None:
        raise InputError(f"{text} is not a program that can be run")
    return os.path.abspath(found)  # noqa: PTH100


def parse_archs(text: str) -> tuple[str, ...]:
    archs = _items(text, "sm_80,sm_90")
    for arch in archs:
        if not is_arch(arch):
            raise InputError(
                f"{arch!r} is not an architecture such as sm_90, or gfx942 for AMD's MI300X "
                "(a kernel that needs sm_90a asks for it with options=['-arch=sm_90a'])"
            )
    return archs


def parse_defines(texts: Iterable[str]) -> tuple[str, ...]:
    __tracebackhide__ = True
    defines = tuple(texts)
    for text in defines:
        if not re.fullmatch(r"[A-Za-z_]\w*(\([\w ,.]*\))?(=[^\r\n]*)?", text):
            raise InputError(f"{text!r} is not a define: give NAME or NAME=VALUE, on one line")
    return defines
