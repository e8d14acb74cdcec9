"""What the restructurer is asked, and what it answers. These are plain data, and need no xDSL."""

from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from pytest_gpuperf.model.facts import LaunchFacts

PREDICTED = "predicted"  # names the layout that the cost model chooses, which may be to leave the kernel as it is
# For each better offer of the same design, and for each from the same pass, an offer counts as so much slower.
_DESIGN_HANDICAP, _KIND_HANDICAP = 1.2, 1.01


@dataclass(frozen=True)
class Original:
    """A kernel as the vendor built it, and how it is launched."""

    cubin: bytes = field(repr=False)
    entry: str
    launch: LaunchFacts
    sm_count: int


@dataclass(frozen=True)
class Offer:
    """One legal way to lay a kernel's work over threads."""

    name: str  # as recipes have it
    cycles: float  # by the cost model
    form: tuple[str, ...]  # what is done to the loops first
    kind: str  # the name of the pass
    settings: dict[str, Any]  # of the pass

    @property
    def design(self) -> object:
        """Equal for layouts that differ only in their blocks, or in the length of a round."""
        return self.form, self.kind, *(str(self.settings.get(name)) for name in ("copies", "interleaves", "lanes"))


class Stay(StrEnum):
    """Why a kernel that could be restructured is not."""

    TOO_SHORT = "it does too little for its layout to matter"
    NO_GAIN = "its loops mostly compute, and the cost model expects no gain"


@dataclass(frozen=True)
class Plan:
    offers: tuple[Offer, ...] = ()  # the best first
    choice: Offer | None = None  # the one that `optimized` takes
    why_not: str | None = None  # if there is no choice
    has_failed: bool = False  # by a fault of ours, or for lack of memory or time. Such a plan is not cached

    def named(self, layout: str) -> Offer | None:
        if layout == PREDICTED:
            return self.choice
        return next((offer for offer in self.offers if offer.name == layout), None)

    def varied(self, count: int) -> list[Offer]:
        """The best, but each after those of other designs: the cost model errs alike on layouts that are alike."""
        seen: Counter[object] = Counter()
        ranked = []
        for offer in self.offers:
            handicap = _DESIGN_HANDICAP ** seen[offer.design] * _KIND_HANDICAP ** seen[offer.form, offer.kind]
            ranked.append((offer.cycles * handicap, offer))
            seen.update([offer.design, (offer.form, offer.kind)])
        ranked.sort(key=lambda entry: entry[0])
        return [offer for _, offer in ranked[:count]]


class Change(StrEnum):
    FOLDED_DIVISION = "folded division"
    KEPT_SUMS = "kept sums"
    FREED_LOADS = "freed loads"
    PARALLEL_LOOPS = "parallel loops"
    UNROLLED = "unrolled"
    SPLIT = "split"
    MERGED = "merged"
    SPREAD = "spread"
    STAGED = "staged"
    JOINED = "joined"


@dataclass(frozen=True)
class Done:
    """One thing that was done to a kernel."""

    change: Change
    sizes: tuple[int, ...] = ()
    parameters: tuple[int, ...] = ()  # the positions of those that it concerns


@dataclass(frozen=True)
class Restructured:
    """Its grid and its blocks have one dimension."""

    ptx: str
    blocks: int
    threads: int
    registers: int  # that the cost model expects it to need
    done: tuple[Done, ...]
