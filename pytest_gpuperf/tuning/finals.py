"""From a search's best trials to one plain recipe, and what each of its settings is worth."""

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from pytest_gpuperf.gate.stopping import UpTo
from pytest_gpuperf.tuning.compiling import Candidate, Compilers
from pytest_gpuperf.tuning.evaluator import BrokenError, Evaluator
from pytest_gpuperf.tuning.search import score
from pytest_gpuperf.tuning.space import Space
from pytest_gpuperf.tuning.study import Result
from pytest_gpuperf.workload.tunable import Chosen

_FINALISTS = 6
# Builds within this factor count as equally fast, and the plainer one is taken.
_TIE = 1.004
# Enough to rank builds that differ by more than a tie. A slow kernel's race ends earlier.
_FINAL = UpTo(most_rounds=20, budget_s=0.5, first_rounds=5)
# Each candidate costs a compile, so so many ways of leaving settings out are tried at once.
_MOST_CUTS = 8
# A setting may only have made up for one that is now left out.
_MOST_PASSES = 3


@dataclass(frozen=True)
class Winner:
    candidate: Candidate
    effects: dict[str, float]  # how many times slower it is without each setting, and without each fact


class Doubts:
    """Winners that failed on fresh values, and the builds that are likely to fail as they did."""

    def __init__(self, space: Space) -> None:
        self._numeric = {knob.name for knob in space.knobs if knob.changes_numerics}
        self._codes, self._causes = set[str | None](), list[Chosen]()

    def add(self, winner: Candidate) -> None:
        """The cause is taken to be its settings that change what is computed; if it has none, all of them."""
        self._codes.add(winner.code)
        if cause := {name: v for name, v in winner.settings.items() if name in self._numeric} or winner.settings:
            self._causes.append(cause)

    def cover(self, build: Candidate | Result) -> bool:
        return build.code in self._codes or any(cause.items() <= build.settings.items() for cause in self._causes)


@dataclass(frozen=True)
class Finals:
    space: Space
    compilers: Compilers
    evaluator: Evaluator
    doubts: Doubts
    deadline: float  # on the monotonic clock

    def winner(self, results: Iterable[Result], favourites: Sequence[Chosen]) -> Winner | None:
        """A search's best is partly its luckiest, so the leaders are raced afresh. Favourites win ties."""
        leaders: dict[str | None, Chosen] = {}
        for result in sorted(results, key=lambda result: (result.ratio, len(result.settings))):
            if not result.problem and len(leaders) < _FINALISTS and not self.doubts.cover(result):
                leaders.setdefault(result.code, result.settings)
        field = self._race([*favourites, *sorted(leaders.values(), key=len)])
        if not field:
            return None
        best = _first_good(field)
        for _ in range(_MOST_PASSES):
            started, before, best = time.monotonic(), best, self._simplified(best)
            # After another pass, the effects and the confirmation take about as long again.
            has_time = time.monotonic() + 2 * (time.monotonic() - started) < self.deadline
            if best.settings == before.settings or not has_time:
                break
        return Winner(best, self._effects(best, with_facts=True))

    def _race(self, field: Sequence[Chosen]) -> list[tuple[Candidate, float]]:
        """Those that build and are right, in the same order, with their scores."""
        with self.evaluator.bench.idle():
            built = [future.result() for future in list(map(self.compilers.start, field))]
        sound = [candidate for candidate in built if self._is_sound(candidate)]
        if not sound:
            return []
        try:
            scores = self._scores(sound)
        except BrokenError:  # a fault does not tell whose it was
            scored = []
            for candidate in sound:
                with suppress(BrokenError):
                    scored.append((candidate, self._scores([candidate])[0]))
            return scored
        return list(zip(sound, scores, strict=True))

    def _is_sound(self, candidate: Candidate) -> bool:
        with suppress(BrokenError):
            if not candidate.problem and not self.doubts.cover(candidate):
                self.evaluator.check(candidate)
                return True
        return False

    def _scores(self, candidates: Sequence[Candidate]) -> list[float]:
        ratios = self.evaluator.race(candidates, _FINAL)
        return [score(ratios[:, index]) for index in range(len(candidates))]

    def _effects(self, best: Candidate, *, with_facts: bool) -> dict[str, float]:
        others = {name: _without(best.settings, [name]) for name in best.settings}
        facts = [knob.name for knob in self.space.knobs if with_facts and knob.is_fact and knob.name not in others]
        others |= {name: best.settings | {name: False} for name in facts}
        field = self._race([best.settings, *(settings for settings in others.values() if settings in self.space)])
        scores = {self.space.point(candidate.settings): value for candidate, value in field}
        own = scores.get(self.space.point(best.settings))
        points = {name: self.space.point(settings) for name, settings in others.items()}
        return {name: scores[point] / own for name, point in points.items() if own and point in scores}

    def _simplified(self, best: Candidate) -> Candidate:
        """Two settings may each stand in for the other, so they are left out together only as far as that holds."""
        effects = self._effects(best, with_facts=False) if best.settings else {}
        idle = sorted((name for name, effect in effects.items() if effect <= _TIE), key=effects.__getitem__)
        if not idle:
            return best
        counts = dict.fromkeys(np.linspace(len(idle), 1, _MOST_CUTS).round().astype(int).tolist())
        cuts = [_without(best.settings, idle[:count]) for count in counts]
        field = self._race([*(settings for settings in cuts if settings in self.space), best.settings])
        return _first_good(field) if field else best


def _without(settings: Chosen, names: Sequence[str]) -> Chosen:
    return {name: value for name, value in settings.items() if name not in names}


def _first_good(field: Sequence[tuple[Candidate, float]]) -> Candidate:
    lowest = min(value for _, value in field)
    return next(candidate for candidate, value in field if value <= _TIE * lowest)
