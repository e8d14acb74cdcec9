"""Times every point of a cut through four kernels' spaces, for search.py to replay. Needs a GPU."""

import argparse
import json
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, suppress
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import textbook

from pytest_gpuperf.devices.gpu import open_gpu
from pytest_gpuperf.gate.request import Request
from pytest_gpuperf.pipelines.knobs import AUTO, Knob
from pytest_gpuperf.plugin.project import project_settings
from pytest_gpuperf.subjects.given import read_subjects
from pytest_gpuperf.subjects.jobs import BuildContext
from pytest_gpuperf.toolchain.compiler import Compiler
from pytest_gpuperf.tuning.compiling import compilers_for
from pytest_gpuperf.tuning.evaluator import BrokenError, Evaluator
from pytest_gpuperf.tuning.search import score
from pytest_gpuperf.tuning.space import Space
from pytest_gpuperf.tuning.subject import Subject

HERE = Path(__file__).parent
FACT = (True, False)
BY_ROW = {
    "alignment": FACT,
    "no_alias": FACT,
    "unroll": (AUTO, 2, 4, 8, 16, 32, 64, 128),
    "blocks_per_sm": (AUTO, 8),
    "loads": (AUTO, "evict_first", "evict_last", "no_allocate"),
    "prefetch_bytes": (AUTO, 128, 256),
    "stores": (AUTO, "cs"),
}
# A whole space has hundreds of millions of points.
CUTS = {
    "matmul": {
        "alignment": FACT,
        "unroll": (AUTO, 2, 8, 16),
        "merge_x": (AUTO, 1, 2, 8),
        "merge_y": (AUTO, 1, 2, 8, 16),
        "blocks_per_sm": (AUTO, 1, 3, 4),
        "prefetch_bytes": (AUTO, 256),
    },
    "conv2d": {
        "scalars": FACT,
        "no_alias": FACT,
        "unroll": (AUTO, 1, 4),
        "unroll_outer": (AUTO, 2, 4, 8),
        "max_registers": (AUTO, 32, 40, 64),
        "prefetch_bytes": (AUTO, 128, 256),
        "ptxas --register-usage-level": (AUTO, 0, 10),
    },
    "softmax": BY_ROW,
    "layer_norm": BY_ROW,
}
GROUP, ROUNDS = 16, 9


def timed(evaluator: Evaluator, candidates: list) -> dict[str, float]:
    sound = []
    for candidate in candidates:
        with suppress(BrokenError):
            evaluator.check(candidate)
            sound.append(candidate)
    samples = evaluator.ratios(sound, ROUNDS)
    ratios = {candidate.code: round(score(samples[:, index]), 4) for index, candidate in enumerate(sound)}
    for candidate in candidates:
        evaluator.forget(candidate)
    return ratios


def measure(name: str, folder: Path) -> str:
    call, settings = textbook.call_of(name, np.random.default_rng(0)), project_settings(None)
    request = Request("", None, read_subjects(call.launches), threshold=0.02, alpha=0.01, reference=call.reference)
    space = Space([Knob(knob if " " in knob else f"{name}.{knob}", choices) for knob, choices in CUTS[name].items()])
    with closing(open_gpu(settings)) as device:
        compiler = Compiler(settings.nvcc, settings.cache_dir)
        subject = Subject.of(request, BuildContext(settings, compiler, device.hardware), device.memory_bytes, "")
        with compilers_for([subject], limit_s=120) as compilers:
            points = list(product(*map(range, space.sizes)))
            # In this order, builds that share their PTX do not all compile it at once.
            order = np.random.default_rng(0).permutation(len(points))
            started = {at: compilers.start(space.settings(points[at])) for at in order}
            built = [started[at].result() for at in range(len(points))]
        distinct, ratios = list({c.code: c for c in built if not c.problem}.values()), {}
        with device.bench(subject.contents({}), settings.timeout_s) as bench:
            evaluator = Evaluator(bench, [subject], [subject.expected])
            for start in range(0, len(distinct), GROUP):
                ratios |= timed(evaluator, distinct[start : start + GROUP])
    table = {
        "hardware": device.hardware.name,
        "toolkit": compiler.nvcc.version,
        "knobs": {knob.name: knob.choices for knob in space.knobs},
        "ratios": [ratios.get(candidate.code) for candidate in built],
    }
    (folder / f"{name}.json").write_text(json.dumps(table) + "\n")
    return f"{name}: {len(points)} points, {len(ratios)} builds timed, the best {1 / min(ratios.values()):.2f}x"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=HERE / "tables")
    folder = parser.parse_args().output
    folder.mkdir(exist_ok=True)
    with ProcessPoolExecutor(len(CUTS), get_context("spawn")) as pool:  # they take turns on the card
        for line in pool.map(measure, CUTS, [folder] * len(CUTS)):
            print(line, flush=True)
