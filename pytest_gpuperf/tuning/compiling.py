"""Builds candidates in the background, while the GPU is busy with others."""

import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_gpuperf.errors import CompileError, InputError
from pytest_gpuperf.model.hashing import short_hash
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.pipelines.fitting import first_error
from pytest_gpuperf.pipelines.knobs import is_of_launches
from pytest_gpuperf.pipelines.protocol import Job
from pytest_gpuperf.subjects.recipes import Builder
from pytest_gpuperf.toolchain.tools import CORES, Leash
from pytest_gpuperf.tuning.subject import Subject
from pytest_gpuperf.workload.tunable import Chosen

# Each build takes some 30 ms of Python, so more threads than this would only wait for each other.
THREADS = max(2, min(CORES, 16))
# A job holds its preprocessed files, of megabytes each.
_REMEMBERED_JOBS = 32


@dataclass(frozen=True)
class Candidate:
    settings: Chosen
    programs: tuple[Program, ...] = ()  # one for each subject
    problem: str | None = None  # why there are none
    build_s: float = 0.0

    @property
    def code(self) -> str:
        return short_hash([program.key for program in self.programs])


class Compilers:
    def __init__(self, subjects: Sequence[Subject], builders: list[Builder], pool: ThreadPoolExecutor, limit_s: float):
        self._subjects, self._builders, self._pool = subjects, builders, pool
        self._leash, self._lock = Leash(limit_s), threading.Lock()
        self._jobs: dict[object, Job] = {}
        self._making: dict[object, threading.Lock] = defaultdict(threading.Lock)

    def start(self, settings: Chosen) -> "Future[Candidate]":
        return self._pool.submit(self._build, settings, self._leash)

    def give_up(self) -> None:
        """On all that has been started."""
        self._leash.pulled.set()
        self._leash = Leash(self._leash.timeout_s)

    def _job(self, index: int, settings: Chosen) -> Job:
        builder = self._builders[index]
        key = index, *sorted((name, value) for name, value in settings.items() if is_of_launches(name))
        with self._lock:
            making = self._making[key]
        with making:
            job = self._jobs.get(key) or builder.job_for(settings)
            with self._lock:
                self._jobs = dict([*self._jobs.items(), (key, job)][-_REMEMBERED_JOBS * len(self._builders) :])
        return job

    def _build(self, settings: Chosen, leash: Leash) -> Candidate:
        started = time.monotonic()
        try:
            with leash.held():
                programs = [
                    subject.placed(builder.build(settings, self._job(index, settings)).program)
                    for index, (subject, builder) in enumerate(zip(self._subjects, self._builders, strict=True))
                ]
        except (CompileError, InputError) as error:
            return Candidate(settings, problem=first_error(error))
        return Candidate(settings, tuple(programs), build_s=time.monotonic() - started)


@contextmanager
def compilers_for(subjects: Sequence[Subject], limit_s: float) -> Iterator[Compilers]:
    """`limit_s` bounds each run of the compiler. The hundreds of losers stay out of the user's cache."""
    with tempfile.TemporaryDirectory(prefix="gpuperf-trials-") as folder, ThreadPoolExecutor(THREADS) as pool:
        context = subjects[0].builder.context
        context = replace(context, compiler=context.compiler.caching_in(Path(folder)))
        compilers = Compilers(subjects, [replace(s.builder, context=context) for s in subjects], pool, limit_s)
        try:
            yield compilers
        finally:
            compilers.give_up()
