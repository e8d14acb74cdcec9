"""A kernel as text, at each stage from MLIR on."""

from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from pytest_gpuperf.model.facts import LaunchFacts
from pytest_gpuperf.sass.dialect import number
from pytest_gpuperf.sass.lifter import lift
from pytest_gpuperf.sass.llvm.backend import to_ptx
from pytest_gpuperf.sass.llvm.cpu import for_cpu
from pytest_gpuperf.sass.llvm.gpu import for_gpu
from pytest_gpuperf.sass.passes.pipeline import PASSES, run_passes
from pytest_gpuperf.sass.plans import Offer, Original
from pytest_gpuperf.sass.restructurer import Restructurer
from pytest_gpuperf.sass.routes import lifting
from pytest_gpuperf.toolchain.cubin import read_cubin


def _lowered(stage: str, module: ModuleOp, cubin: bytes) -> str:
    if stage == "ptx":
        return to_ptx(for_gpu(module), read_cubin(cubin).sm)
    return for_gpu(module) if stage == "llvm" else str(module)


def text_at(stage: str, cubin: bytes, entry: str, launch: LaunchFacts, cache_dir: Path) -> str:
    """`stage` is "mlir", the name of the last pass to run, "optimized", "llvm", "ptx" or "cpu"."""
    with lifting():
        module = lift(cubin, [entry], cache_dir, host_sets_constants=stage == "cpu")
        names = [kind.name for kind in PASSES]
        if stage in ("mlir", "cpu"):
            return for_cpu(module) if stage == "cpu" else str(module)
        run_passes(module, {entry: launch}, PASSES[: names.index(stage) + 1] if stage in names else PASSES)
        return _lowered(stage, module, cubin)


def nest_text(original: Original, cache_dir: Path) -> str:
    with lifting():
        return str(Restructurer(original, cache_dir).nest)


def laid_out_text_at(stage: str, original: Original, offer: Offer, cache_dir: Path) -> str:
    """`stage` is "optimized", "llvm" or "ptx"."""
    with lifting():
        restructurer = Restructurer(original, cache_dir)
        kernel = restructurer.kernel(restructurer.option(offer))
        if stage == "optimized":
            return str(kernel)
        text = _lowered(stage, restructurer.module(kernel), original.cubin)
    comment = "//" if stage == "ptx" else ";"
    return f"{comment} Launch {number(kernel, 'blocks')} blocks of {number(kernel, 'threads')} threads.\n{text}"
