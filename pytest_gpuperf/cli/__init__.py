"""The `gpuperf` command."""

import argparse
import io
import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module, metadata
from pathlib import Path

from pytest_gpuperf.errors import GpuperfError

_PATTERN = "a part of a test's id, or a baseline's file"
_LIFT = "print a kernel at any stage of the way from its machine code through MLIR to new machine code"
_PASSES = ("recover-wide", "fold-launch", "fold-division", "recover-pointers", "mark-aliasing", "widen-loads")
STAGES = ("sass", "mlir", *_PASSES, "nest", "layouts", "optimized", "llvm", "ptx", "new-sass", "cpu")


def _add_lift(lift: argparse.ArgumentParser) -> None:
    lift.set_defaults(baselines=None)
    lift.add_argument("file", type=Path, metavar="FILE", help="a .cubin, .ptx or .cu file")
    lift.add_argument("kernel", metavar="KERNEL", help="its C++ name")
    stages = f"one of {', '.join(STAGES)} (default: optimized, the MLIR after all passes)"
    lift.add_argument("--stage", choices=STAGES, default="optimized", metavar="STAGE", help=stages)
    lift.add_argument("--arch", metavar="sm_90", help="what to compile a .cu or .ptx file for (default: sm_90)")
    lift.add_argument("--grid", metavar="X,Y,Z", help="the launch's grid, for the passes to use")
    lift.add_argument("--block", metavar="X,Y,Z", help="its block")
    lift.add_argument("--args", metavar="a,b,512", help="its arguments: array names, numbers, None, and {structs}")
    lift.add_argument("--layout", metavar="NAME", help="restructure it: `predicted`, or one from --stage layouts")
    lift.add_argument("-D", dest="define", action="append", default=[], metavar="NAME=VALUE", help="a define")
    lift.add_argument(
        "-I", dest="include", action="append", default=[], type=Path, metavar="DIR", help="an include folder"
    )


def _add_export(export: argparse.ArgumentParser) -> None:
    export.add_argument("output", type=Path, metavar="DIR", help="the folder to write")


def _add_bisect(bisect: argparse.ArgumentParser) -> None:
    bisect.add_argument("good", metavar="GOOD", help="a revision that is fast")
    bisect.add_argument("bad", metavar="BAD", help="a later one that is slower")


def _add_compare_envs(compare: argparse.ArgumentParser) -> None:
    compare.add_argument("old", metavar="OLD", help="an environment's folder, or its python")
    compare.add_argument("new", metavar="NEW", help="the one to judge against it")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="gpuperf", description="Look at this machine, baselines and code; trace slowdowns; ship builds."
    )
    parser.add_argument("--version", action="version", version=metadata.version("pytest-gpuperf"))
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, text: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=text, description=text)
        added.add_argument(
            "--baselines", type=Path, metavar="DIR", help="default: the folder that pytest would use here"
        )
        if name != "doctor":
            added.add_argument("--hardware", metavar="NAME", help="only hardware whose name contains this")
        return added

    def running_pytest(name: str, text: str, add_own: Callable[[argparse.ArgumentParser], None]) -> None:
        text += "; other arguments go to pytest"
        added = commands.add_parser(name, help=text, description=text, allow_abbrev=False)
        added.set_defaults(baselines=None)
        add_own(added)
        added.add_argument("rest", nargs=argparse.REMAINDER, metavar="...", help="such as a test file, or -k gemm")

    command("doctor", "what was found, what is missing, whether a kernel runs, and this card's noise floor")
    show = command("show", "the stored baselines; in detail, those of some tests")
    show.add_argument("test", nargs="?", help=_PATTERN)
    show.add_argument("--sass", action="store_true", help="also list their machine code")
    diff = command("diff", "how the baselines differ between two git revisions")
    diff.add_argument("old", nargs="?", default="HEAD", help="default: HEAD. OLD..NEW and OLD...NEW work as in git")
    diff.add_argument("new", nargs="?", help="default: the working tree")
    diff.add_argument("-k", dest="test", metavar="TEST", help=f"only {_PATTERN}")
    diff.add_argument("--sass", action="store_true", help="also show how the machine code differs")
    diff.add_argument("--markdown", action="store_true", help="print Markdown that fits a pull request's comment")
    failing = "exit with 1 if changed code of a gating build is stored as slower, or with no times, as spilling more"
    diff.add_argument("--fail-on-slowdown", action="store_true", help=failing)
    diff.add_argument("--threshold", metavar="5%", help="the slowdown that is tolerated (default: the project's)")
    history = command("history", "a test's times through git's history")
    history.add_argument("test", help=_PATTERN)
    history.add_argument("--plot", type=Path, metavar="FILE", help="also draw them, in an .svg or .html file")
    _add_lift(commands.add_parser("lift", help=_LIFT, description=_LIFT))
    running_pytest("bisect", "find the commit that made a kernel slower", _add_bisect)
    running_pytest("compare-envs", "race the tests' kernels in two Python environments", _add_compare_envs)
    running_pytest("export", "gate the tests, then write their builds and loaders into a folder", _add_export)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        from pytest_gpuperf.plugin.project import project_settings, run_export

        if arguments.command == "export":
            return run_export(arguments.output, arguments.rest)
        settings = project_settings(arguments.baselines, getattr(arguments, "rest", ()))
        status: int = import_module(f"{__name__}.{arguments.command.replace('-', '_')}").run(arguments, settings)
        sys.stdout.flush()
    except GpuperfError as error:
        print(f"gpuperf {arguments.command}: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status
