"""Arrays on their way to the worker and back."""

import pytest
import scale
from support.project import twice_test


def test_arrays_larger_than_the_window_arrive_whole(project, worker):
    project.kernel(0)
    project.tests(twice_test(n=256 * 20_001, after="assert (result[y] == 2 * x).all()"))
    project.run(subprocess=True).ends("passed")


def test_an_input_too_large_for_the_card_fails_its_test_before_it_is_read(project, device):
    huge = "x, y = np.broadcast_to(np.float32(1), 10**11), Out(4, 'f4')"
    project.tests(
        f"def test_huge(gpuperf): {huge}; gpuperf(Kernel('twice.cu', 'twice')(1, 4, (x, y, 4)))", twice_test()
    )
    run = project.run()
    assert run.verdicts == ["invalid", "passed"]
    run.says("need 400.00 GB on the GPU", f"which has {device.memory_bytes / 1e9:.2f} GB", "`x`")


@pytest.mark.gpu
def test_a_changed_byte_deep_in_an_input_is_located_and_repaired(project, gpu):
    project.kernel(0, spoil="if (i == 3000000) ((unsigned*)x)[i] ^= 1;")
    project.tests(twice_test(n=1 << 22))
    project.run().ends("wrong", fails=True).says("first at byte 12000000")


@pytest.mark.gpu
def test_a_fill_of_several_bytes_reaches_every_element(project, gpu):
    project.tests("""
        def test_fill(gpuperf):
            launch = Kernel("twice.cu", "twice")(4, 256, (Scratch(1000, "f4", fill=1.5), Out(1000, "f4"), 1000))
            gpuperf(launch, reference=3.0)
    """)
    project.gate().ends("new")


@pytest.mark.gpu
@pytest.mark.parametrize("spoil", ["", "y[i] *= 1 + (clock() / 16 & 1) * 1e-6f;"], ids=["repeatable", "varying"])
def test_host_memory_stays_under_four_times_the_arrays(project, spoil):
    project.kernel(0, spoil=spoil)
    project.tests(twice_test(n=256 * 200_000))
    _, peaks = scale.run(project.path, 1, "--gpuperf-update", "--gpuperf-pipelines=vendor,optimized")
    assert len(peaks) == 2
    assert sum(peaks.values()) < 4 * 409.6 + 500
