"""Launches of the kernels in data/nests.cu, and ways to look at what the passes make of them."""

from contextlib import closing

import numpy as np
from agreement import outputs_of

from pytest_gpuperf import InOut, Kernel, Out
from pytest_gpuperf.devices.cpu.device import Cpu
from pytest_gpuperf.pipelines.restructure import original_of
from pytest_gpuperf.sass.nest.memory import accesses_in
from pytest_gpuperf.sass.nest.ops import Nested, Repeat, While, parallel_of
from pytest_gpuperf.sass.nest.ranges import interval
from pytest_gpuperf.sass.restructurer import Restructurer
from support import DATA
from support.building import builder_of

SOURCE = DATA / "nests.cu"


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape, dtype=np.float32)


def flat(name, count, *arguments, block=64, source=SOURCE):
    arguments = [np.int32(each) if isinstance(each, int) else each for each in arguments]  # as a cubin needs them
    return Kernel(source, name)(-(-count // block), block, arguments)


def elementwise(name, count, *more, **options):
    return flat(name, count, floats(count), Out(count, "f4"), count, *more, **options)


def by_rows(name, rows, cols, *, writes_rows=False, **options):
    """The output has values to start from, which some of these kernels add to."""
    out = InOut(floats(rows, cols) if writes_rows else floats(rows))
    return flat(name, rows, floats(rows, cols), out, rows, cols, **options)


def ragged(rows, longest, **options):
    """Some rows are empty."""
    starts = np.cumsum(np.random.default_rng(0).integers(-longest // 8, longest, rows + 1).clip(0), dtype="i4")
    return flat("ragged_sums", rows, floats(int(starts[-1])), starts, Out(rows, "f4"), rows, **options)


def hopping(name, limit, step):
    """Each thread starts 1 to 64 steps short of the limit, as unsigned numbers go."""
    starts = ((limit - step * np.arange(1, 65)) % 2**32).astype("u4")
    return flat(name, 64, floats(64), starts, Out(64, "f4"), 64, np.uint32(limit), np.uint32(step))


def one_turn(step):
    return flat("one_turn", 64, floats(64), Out(64, "f4"), 64, np.uint32(step))


def product(rows, cols, depth, source=SOURCE):
    arguments = floats(rows, depth), floats(depth, cols), Out((rows, cols), "f4"), rows, cols, depth
    return Kernel(source, "product")((-(-cols // 32), -(-rows // 8)), (32, 8), arguments)


def original(compiler, launch):
    return original_of(builder_of(compiler, launch).job, 0, launch.kernel.name)


def restructurer(compiler, launch):
    return Restructurer(original(compiler, launch), compiler.cache_dir)


def _outline(steps):
    words = []
    for op in steps:
        if isinstance(op, Repeat):
            fewest, most = interval(op.count)
            words.append(f"repeat {fewest if fewest == most else f'{fewest}..{most}'} ({_outline(op.steps)})")
        elif isinstance(op, Nested) and (inner := _outline(op.steps)):
            words.append(f"{'while' if isinstance(op, While) else 'when'} ({inner})")
        else:
            words += [f"{'store' if each.writes else 'load'}{each.size_bytes}" for each in accesses_in([op])]
    return " ".join(words)


def outline(kernel):
    """Its indices, loops, branches and accesses, as in `[100] repeat 8 (load4) store4`."""
    parallel = parallel_of(kernel)
    axes = [len(indices) if not indices.start else f"{indices.start}:{indices.stop}" for indices in parallel.box]
    return f"[{', '.join(map(str, axes))}] {_outline(parallel.steps)}"


def emulated(compiler, contents, programs):
    """Each program's outputs, as bytes."""
    with closing(Cpu(compiler.cache_dir, 60, 60)) as cpu, cpu.bench(contents) as observer:
        results = [outputs_of(observer, program) for program in programs]
    assert not [result for result in results if isinstance(result, str)]
    return [{name: data.tobytes() for name, data in outputs.items()} for outputs in results]
