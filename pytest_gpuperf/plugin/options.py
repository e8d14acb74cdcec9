"""Command-line options and ini keys."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import pytest

from pytest_gpuperf.errors import InputError
from pytest_gpuperf.settings import (
    DEFAULT_CACHE_BYTES,
    Budget,
    Settings,
    default_cache_dir,
    find_program,
    parse_archs,
    parse_budget,
    parse_choice,
    parse_defines,
    parse_pipelines,
    parse_seconds,
    parse_size,
    parse_threshold,
)

T = TypeVar("T")

OVERRIDES = pytest.StashKey[dict[str, Any]]()  # of the settings, in a run that the plugin starts itself

_FLAGS = {
    "": "run only the tests that use the gpuperf fixture; time them and gate them on their baselines",
    "prune": "remove the baselines of tests that no longer exist",
    "strict": "fail on warnings (such as new, inconclusive or untimed), on a missing tool, and if nothing was judged",
    "changed": "do not time builds whose code is unchanged",
    "sass": "show how the machine code of each changed build differs from its baseline's",
    "sanitize": "also run each build under compute-sanitizer's memcheck and racecheck",
    "tune": "search for each test's fastest build, and store it as a recipe",
    "tune-across": "search for one recipe for all of a test's parameters",
    "tune-fast-math": "let the search try options that change results, within the test's tolerance",
}
_VALUES = {
    "baselines": ("DIR", "where baselines are stored (default: baselines under the root directory)"),
    "base": ("REV", "judge against that git revision: by its baselines, or else by building it aside"),
    "base-setup": ("COMMAND", "a shell command that prepares a revision which is built aside"),
    "against": ("HARDWARE", "race the binaries stored for other hardware of this architecture"),
    "threshold": ("FRACTION", "the slowdown that is tolerated (default: 0.02; a percentage works too)"),
    "device": ("auto|gpu|cpu", "where to run (default: auto, the GPU if there is one, else the CPU)"),
    "arch": (
        "sm_90",
        "what to compile for with no GPU, or gfx942 for AMD (default: the baselines' architectures, else sm_90)",
    ),
    "pipelines": ("vendor,optimized", "the pipelines to build; all that are named gate"),
    "timeout": ("SECONDS", "the longest that one launch may take (default: 30)"),
    "budget": ("SECONDS", "how long an undecided race is sampled (default: 3)"),
    "cpu-budget": ("SECONDS", "with no GPU, how long the CPU may take to run one build (default: 10)"),
    "json": ("PATH", "write a JSON report"),
    "md": ("PATH", "write a Markdown report"),
    "html": ("PATH", "write an HTML report with charts"),
    "tune-budget": ("60s|200trials", "how long each search goes on (default: 60s)"),
    "tune-storage": ("URL|PATH", "the Optuna database or journal file for the trials (default: in the cache)"),
    "tune-controls": ("PATH", "a ptxas controls file for the search to try"),
    "capture": ("PATTERN", "also run the tests that do not use the fixture, and gate their kernels that match"),
    "export": ("DIR", "if the gate passes, write the builds and their loaders there"),
}
PATH_OPTIONS = tuple(f"--gpuperf-{name}" for name, (metavar, _) in _VALUES.items() if metavar.endswith(("DIR", "PATH")))
VALUE_OPTIONS = tuple(f"--gpuperf-{name}" for name in (*_VALUES, "accept"))
# Before, a key of [tool.pytest] could take either text such as "2%" or a number.
_HAS_UNION_TYPES = pytest.version_tuple >= (9, 2)
_MODE_FLAGS = (
    "--gpuperf",
    "--gpuperf-update",
    "--gpuperf-update=all",
    "--gpuperf-update=new",
    "--gpuperf-prune",
)


def drop_unknown_options(parser: pytest.Parser, args: list[str]) -> None:
    _, unknown = parser.parse_known_and_unknown_args(args)
    args[:] = [word for word in args if word not in unknown]


def without_modes(arguments: Iterable[str]) -> list[str]:
    """A command line, fit to be run again in another mode."""
    kept, words = [], iter(arguments)
    for word in words:
        if not word.startswith("--gpuperf-tune"):
            if word not in _MODE_FLAGS:
                kept.append(word)
        elif word.removeprefix("--gpuperf-") in _VALUES:
            next(words, None)
    return kept


def arguments_to_rerun(item: pytest.Item, test: str) -> list[str]:
    config = item.config
    path = os.path.relpath(item.path, config.invocation_params.dir)
    names = ("base", "base-setup", "baselines", "pipelines", "device", "arch", "capture")
    given = [f"{_flag(name)}={value}" for name in names if (value := config.getoption(_key(name)))]
    return [*given, f"{path}::{test.partition('::')[2]}"]


def _key(name: str) -> str:
    return f"gpuperf_{name}".replace("-", "_").rstrip("_")


def _flag(name: str) -> str:
    return f"--gpuperf-{name}".rstrip("-")


def declare(parser: pytest.Parser) -> None:
    group = parser.getgroup("gpuperf", "GPU kernel checks and performance gate")
    for name, text in _FLAGS.items():
        group.addoption(_flag(name), dest=_key(name), action="store_true", help=text)
        parser.addini(_key(name), text, type="bool", default=False)
    # Two flags, not one with an optional value, which would swallow the path in `--gpuperf-update kernels`.
    update = partial(group.addoption, dest=_key("update"), action="store_const")
    update(
        "--gpuperf-update",
        "--gpuperf-update=all",
        const="all",
        help="record baselines, accepting any slowdown",
    )
    update("--gpuperf-update=new", const="new", help="record only the new and the improved")
    parser.addini(_key("update"), "record baselines: all, or new")
    accept = "let the slowdowns of the tests that match through; may be given several times"
    group.addoption(_flag("accept"), dest=_key("accept"), action="append", metavar="PATTERN", help=accept)
    parser.addini(_key("accept"), accept, type="linelist")
    for name, (metavar, text) in _VALUES.items():
        group.addoption(_flag(name), dest=_key(name), metavar=metavar, help=text)
        if name in ("arch", "pipelines"):
            parser.addini(_key(name), text, type="args")
        elif metavar in ("FRACTION", "SECONDS") and _HAS_UNION_TYPES:
            parser.addini(_key(name), text, type=str | int | float, default="")
        else:
            parser.addini(_key(name), text)
    parser.addini(_key("capture_callables"), "gate callables on the binaries they launch", type="bool", default=True)
    parser.addini(_key("nvcc"), "the nvcc to use")
    parser.addini(_key("cache_dir"), "where compiled code is kept (default: ~/.cache/pytest-gpuperf)")
    parser.addini(_key("cache_size"), "how large the cache may grow, such as 500MB (default: 4GiB)")
    parser.addini(_key("lock_dir"), "where runs that share a GPU keep its lock (default: /tmp)")
    parser.addini(_key("defines"), "NAME or NAME=VALUE for every kernel, one a line", type="linelist")
    parser.addini(_key("include_dirs"), "include folders for every kernel, one a line", type="linelist")
    parser.addini(_key("pipeline_commands"), "your own pipelines, as NAME = COMMAND, one a line", type="linelist")
    parser.addini(_key("options"), "nvcc options for every kernel", type="args")


def _as_text(value: object) -> str:
    if value is None:
        return ""
    return ",".join(value) if isinstance(value, list) else str(value)


class _Reader:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self.ini_dir = config.inipath.parent if config.inipath else config.rootpath

    def ini(self, name: str, parse: Callable[[Any], T]) -> T:
        try:
            return parse(self._config.getini(_key(name)))
        except (TypeError, ValueError, pytest.UsageError) as error:
            raise pytest.UsageError(f"the ini key {_key(name)}: {error}") from None

    def flag(self, name: str) -> bool:
        return bool(self._config.getoption(_key(name))) or self.ini(name, bool)

    def value(self, name: str, parse: Callable[[str], T], default: T) -> T:
        given = self._config.getoption(_key(name), None)
        if given is None:
            return self.ini(name, lambda value: parse(text) if (text := _as_text(value)) else default)
        try:
            return parse(given)
        except InputError as error:
            raise pytest.UsageError(f"{_flag(name)}: {error}") from None

    def path(self, name: str, *, is_folder: bool) -> Path | None:
        """From where pytest was started, or for an ini key, from its file."""
        from_ini = self._config.getoption(_key(name), None) is None
        start = self.ini_dir if from_ini else self._config.invocation_params.dir

        def parse(text: str) -> Path:
            path = start / Path(text).expanduser()
            existing = next(place for place in (path, *path.parents) if os.path.exists(place))  # noqa: PTH110
            if existing.is_dir() != (is_folder or existing != path):
                raise InputError(
                    f"{existing} is a {'folder, not a file' if existing.is_dir() else 'file, not a folder'}"
                )
            return path

        return self.value(name, parse, None)


def _update_mode(text: str) -> str | None:
    mode = parse_choice(text.lower(), ("all", "new", "true", "false"))
    return {"true": "all", "false": None}.get(mode, mode)


def _pattern(text: str) -> str:
    if not text.strip():
        raise InputError("the pattern is empty: give a part of a kernel's name, or * for all")
    return text.strip()


def names_a_base(early_config: pytest.Config) -> bool:
    """Before the settings can be read."""
    return bool(getattr(early_config.known_args_namespace, _key("base"), None) or early_config.getini(_key("base")))


def _base(config: pytest.Config, reader: _Reader, update: str | None) -> str | None:
    """An update goes by the checkout's own baselines, whatever the ini file says."""
    given = config.getoption(_key("base"))
    if given is not None and not given.strip():
        raise pytest.UsageError("--gpuperf-base: the revision is empty: give one such as origin/main")
    if update and given:
        raise pytest.UsageError(
            "--gpuperf-update cannot be combined with --gpuperf-base, which ignores what a branch has recorded. "
            "To let a slowdown through, give --gpuperf-accept=PATTERN"
        )
    return None if update else reader.value("base", str.strip, None)


def _accepted(config: pytest.Config, reader: _Reader) -> tuple[str, ...]:
    patterns = [pattern.strip() for pattern in config.getoption(_key("accept")) or reader.ini("accept", list)]
    if not all(patterns):
        raise pytest.UsageError("--gpuperf-accept: the pattern is empty: give a part of a test's id, or * for all")
    return tuple(patterns)


def _storage(reader: _Reader) -> str | Path | None:
    text = reader.value("tune-storage", str, "")
    return text if "://" in text else reader.path("tune-storage", is_folder=False)


def _check_tuning(config: pytest.Config, settings: Settings) -> None:
    given = [name for name in (*_FLAGS, *_VALUES) if name.startswith("tune-") and config.getoption(_key(name))]
    if given and not settings.tune:
        raise pytest.UsageError(f"{_flag(given[0])} has no effect without --gpuperf-tune")
    if settings.tune and settings.tune_controls and not settings.tune_controls.exists():
        raise pytest.UsageError(f"--gpuperf-tune-controls: there is no file {settings.tune_controls}")
    if settings.tune and settings.tune_across:
        if config.getoption("dist", "no") not in ("no", "each"):
            raise pytest.UsageError("--gpuperf-tune-across needs all of a test's parameters in one process: give -n0")
        if settings.update or settings.export:
            raise pytest.UsageError(
                "--gpuperf-tune-across finds a recipe only after the test's parameters have been judged: "
                "record or export it in a run of its own"
            )


def read(config: pytest.Config) -> Settings:
    reader = _Reader(config)
    update, prune = reader.value("update", _update_mode, None), reader.flag("prune")
    tune, export = reader.flag("tune"), reader.path("export", is_folder=True)
    capture = reader.value("capture", _pattern, None)
    base = _base(config, reader, update)
    # As ini keys, these hold for the runs that gate, and make no other run into one.
    is_implied = any(config.getoption(_key(name)) for name in ("capture", "base"))
    gating = reader.flag("") or bool(update or prune or tune or export or is_implied)
    settings = Settings(
        gating=gating,
        capture=capture if gating else None,
        capture_callables=reader.ini("capture_callables", bool),
        update=update,
        prune=prune,
        baselines=reader.path("baselines", is_folder=True) or config.rootpath / "baselines",
        against=reader.value("against", str, None),
        threshold=reader.value("threshold", parse_threshold, 0.02),
        strict=reader.flag("strict"),
        device=reader.value("device", partial(parse_choice, choices=("auto", "gpu", "cpu")), "auto"),
        arch=reader.value("arch", parse_archs, ()),
        pipelines=reader.value("pipelines", parse_pipelines, ()),
        changed=reader.flag("changed"),
        timeout_s=reader.value("timeout", parse_seconds, 30.0),
        budget_s=reader.value("budget", parse_seconds, 3.0),
        cpu_budget_s=reader.value("cpu-budget", parse_seconds, 10.0),
        json=reader.path("json", is_folder=False),
        md=reader.path("md", is_folder=False),
        html=reader.path("html", is_folder=False),
        sass=reader.flag("sass"),
        sanitize=reader.flag("sanitize"),
        tune=tune,
        tune_budget=reader.value("tune-budget", parse_budget, Budget(seconds=60)),
        tune_storage=_storage(reader),
        tune_across=reader.flag("tune-across"),
        tune_fast_math=reader.flag("tune-fast-math"),
        tune_controls=reader.path("tune-controls", is_folder=False),
        export=export,
        nvcc=reader.value("nvcc", partial(find_program, start=reader.ini_dir), None),
        cache_dir=reader.path("cache_dir", is_folder=True) or default_cache_dir(),
        cache_bytes=reader.value("cache_size", parse_size, DEFAULT_CACHE_BYTES),
        lock_dir=reader.path("lock_dir", is_folder=True),
        defines=reader.ini("defines", parse_defines),
        include_dirs=reader.ini("include_dirs", lambda lines: tuple(reader.ini_dir / line for line in lines)),
        options=reader.ini("options", tuple),
        root=config.rootpath,
        options_dir=reader.ini_dir,
        base=base if gating else None,
        base_setup=reader.value("base-setup", str, None),
        accept=_accepted(config, reader),
    )
    if OVERRIDES in config.stash:
        return replace(settings, **config.stash[OVERRIDES])
    _check_tuning(config, settings)
    return settings
