from collections import Counter

from random_kernels.nests import kernel_source, launch

from pytest_gpuperf import At, InOut

SEEDS = range(100)


def overlaps_an_output(arguments):
    arrays = [argument.array if isinstance(argument, At) else argument for argument in arguments]
    uses = Counter(id(array) for array in arrays if isinstance(array, InOut))
    return max(uses.values()) > 1


def test_some_kernels_overlap_their_outputs_and_none_of_those_promises_not_to(tmp_path):
    overlapping = [seed for seed in SEEDS if overlaps_an_output(launch(seed, tmp_path / "nests.cu").args)]
    assert 10 <= len(overlapping) <= 30
    assert [seed for seed in overlapping if "__restrict__" in kernel_source(seed)] == []
