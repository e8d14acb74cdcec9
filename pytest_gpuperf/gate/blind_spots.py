"""Says where a check that passed could hardly have failed."""

from collections.abc import Iterator, Mapping

from pytest_gpuperf.equivalence.arrays import parts
from pytest_gpuperf.equivalence.compare import share_passing_untouched
from pytest_gpuperf.gate.expect import Expectation
from pytest_gpuperf.workload.arrays import Array

_SHARE_WORTH_SAYING = 0.25
# A backward pass has a result for each weight.
_MOST_NAMED = 4


def blind_spots(expectations: Mapping[str, Expectation], outputs: Mapping[str, Array]) -> Iterator[str]:
    """`outputs` are the vendor build's, if they are whole."""
    compared = {name: expectation for name, expectation in expectations.items() if not expectation.check}
    if bare := [f"`{name}`" for name, expectation in compared.items() if expectation.reference is None]:
        if len(bare) > _MOST_NAMED:
            bare = [*bare[: _MOST_NAMED - 1], f"and {len(bare) - _MOST_NAMED + 1} more"]
        yield f"there is no reference for {', '.join(bare)}, so only builds were compared: a fault in all would pass"
    for name, expectation in compared.items():
        yield from _idle_passes(name, expectation)
        if expectation.reference is None and name in outputs:
            yield from _nans(name, expectation, outputs[name])


def _nans(name: str, expectation: Expectation, output: Array) -> Iterator[str]:
    for index, (suffix, part) in enumerate(parts(output)):
        is_nan, where = part != part, expectation.where(index)
        if count := int((is_nan if where is None else is_nan & where).sum()):
            yield f"`{name}{suffix}` has NaN in {count} of {part.size} elements, and no reference says that it should"


def _idle_passes(name: str, expectation: Expectation) -> Iterator[str]:
    reference = expectation.reference
    if reference is None or not reference.size:
        return
    for index, (suffix, _) in enumerate(parts(expectation.no_elements)):
        bounds = expectation.bounds(reference, index, expectation.tolerance)
        if share := share_passing_untouched(bounds, least=_SHARE_WORTH_SAYING):
            idle = "zeros" if bounds.before is None else "the untouched input"
            extent = "all" if share == 1 else f"about {share:.0%}"
            yield f"{idle} would pass for {extent} of `{name}{suffix}`: use other inputs, or a smaller rtol or atol"
