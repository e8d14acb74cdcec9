"""The search's loop: propose, compile ahead, check, race briefly, record."""

import math
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field, replace

import numpy as np

from pytest_gpuperf.gate.stopping import WhileClose
from pytest_gpuperf.model.array_types import Floats
from pytest_gpuperf.settings import Budget
from pytest_gpuperf.tuning.compiling import THREADS, Candidate, Compilers
from pytest_gpuperf.tuning.evaluator import BrokenError, Evaluator
from pytest_gpuperf.tuning.study import Result, Study

# After each batch of rounds, a candidate goes on only if it is within that factor of the best so far.
_HEATS, _LAST_ROUNDS = ((3, 1.05), (5, 1.01)), 8
# Of a budget in time, a share within these is left for choosing among the best, and for confirming the winner.
_FINALS_SHARES = (0.15, 0.5)
# That takes about as long as so many compiles, one after another, of a build within that factor of the best.
_FINALS_BUILDS, _LEADING = 5, 1.05
_POLL_S = 0.2
# On our tables of real kernels, a search needs about so many trials, or more, to come near the best.
_FEWEST_TRIALS = 32
# The same instructions at another address can differ by some tenths of a per cent, race after race.
SMALLEST_GAIN = 0.01


def score(ratios: Floats, slack: float = 1.0) -> float:
    """From a candidate's ratios by round and subject. One that loses on any subject is worth only that."""
    each = np.median(ratios, axis=0)
    return float(each.max() if each.max() > slack * (1 + SMALLEST_GAIN) else np.exp(np.log(each).mean()))


def _starved(trials: int) -> str:
    return (
        f"the search was starved: its time ran out after {trials} trial{'s' * (trials != 1)}, so it may have missed "
        "a better recipe. Run fewer tests at once, or go on with a larger --gpuperf-tune-budget"
    )


@dataclass
class Search:
    study: Study
    compilers: Compilers
    evaluator: Evaluator
    budget: Budget
    show: Callable[[str], None]
    _builds: list[tuple[float, float]] = field(default_factory=list)  # each trial's ratio, and its seconds to compile

    @property
    def _best(self) -> float:
        return min((result.ratio for result in self.study.results.values()), default=math.inf)

    @property
    def _seconds(self) -> float:
        """A budget is the study's: it counts what earlier runs and other workers have spent."""
        return sum(result.seconds for result in self.study.results.values())

    @property
    def _limit_s(self) -> float:
        limit = _LEADING * self._best
        build_s = max((seconds for ratio, seconds in self._builds if ratio <= limit), default=0)
        return self.budget.seconds * (
            1 - float(np.clip(_FINALS_BUILDS * build_s / self.budget.seconds, *_FINALS_SHARES))
        )

    def run(self, started: float) -> list[str]:
        """`started` is when the work for this search began, on the monotonic clock. Returns notes for the report."""
        results, budget, accounted, is_exhausted = self.study.results, self.budget, started, False
        building: list[Future[Candidate]] = []

        def goes_on() -> bool:
            has_time = self._seconds + time.monotonic() - accounted < self._limit_s
            return has_time and len(results) < budget.trials

        while goes_on():
            with self.evaluator.bench.idle():
                while not is_exhausted and len(building) < min(THREADS, budget.trials - len(results)):
                    if (settings := self.study.propose()) is None:
                        is_exhausted = True
                    else:
                        building.append(self.compilers.start(settings))
                if not building:
                    break
                built = wait(building, _POLL_S, FIRST_COMPLETED).done
            if future := next((future for future in building if future in built), None):
                building.remove(future)
                result, now = self._try(future.result()), time.monotonic()
                self.study.record(replace(result, seconds=now - accounted))
                self._builds.append((result.ratio, future.result().build_s))
                self.study.catch_up()
                accounted = now
            self.show(self._progress(time.monotonic() - accounted))
        self.compilers.give_up()
        if len(results) < min(_FEWEST_TRIALS, budget.trials) and (building or self.study.propose() is not None):
            return [_starved(len(results))]
        return []

    def _progress(self, unaccounted_s: float) -> str:
        trials, seconds, budget = len(self.study.results), self._seconds + unaccounted_s, self.budget
        spent = f"{trials} of {budget.trials} trials, {seconds:.0f} s"
        if budget.seconds < math.inf:
            spent = f"{seconds:.0f} of {budget.seconds:g} s, {trials} trials"
        return spent + (f", best so far {1 / self._best:.2f}x" if self._best < math.inf else "")

    def _is_within(self, ratios: Floats, factor: float) -> bool:
        return score(ratios[:, 0], factor) <= factor * self._best

    def _try(self, candidate: Candidate) -> Result:
        if candidate.problem:
            return Result(candidate.settings, math.inf, None, "unbuilt", candidate.problem)
        code = candidate.code
        if earlier := next((result for result in self.study.results.values() if result.code == code), None):
            return replace(earlier, settings=candidate.settings, outcome="repeated")
        if code == self.evaluator.vendor.code:
            return Result(candidate.settings, 1.0, code, "repeated")
        try:
            self.evaluator.check(candidate)
            rule = WhileClose(_HEATS, _LAST_ROUNDS, self._is_within)
            ratios = self.evaluator.race([candidate], rule)[:, 0]
            if len(ratios) < rule.all_rounds:
                return Result(candidate.settings, score(ratios), code, "dropped")
            self.evaluator.check(candidate, again=True)
            return Result(candidate.settings, score(ratios), code)
        except BrokenError as error:
            return Result(candidate.settings, math.inf, code, error.verdict.value, str(error))
        finally:
            self.evaluator.forget(candidate)
