import pytest

from pytest_gpuperf.errors import GpuperfError, LiftError
from pytest_gpuperf.sass.llvm import backend

EMPTY_KERNEL = "define ptx_kernel void @k() { ret void }"


def test_an_abort_in_llvm_is_an_error_that_gives_the_assertion(tmp_path, monkeypatch):
    (tmp_path / "aborting.py").write_text(
        "import os, resource, sys\n"
        "open(sys.argv[2], 'w').close()\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        """os.write(2, b"python: /build/llvm/IR.cpp:30: void f(): Assertion `isValid' failed.")\n"""
        "os.abort()\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(backend, "PROGRAM_MODULE", "aborting")
    with pytest.raises(LiftError, match=r"with signal 6: Assertion `isValid' failed\.$"):
        backend.to_ptx(EMPTY_KERNEL, 90)


def test_an_llvm_that_does_not_start_is_not_taken_for_a_refusal(monkeypatch):
    monkeypatch.setattr(backend, "PROGRAM_MODULE", "absent")
    with pytest.raises(GpuperfError, match=r"(?s)LLVM does not start.*No module named absent") as raised:
        backend.to_ptx(EMPTY_KERNEL, 90)
    assert not isinstance(raised.value, LiftError)


def test_invalid_ir_is_an_error_with_llvms_reason():
    with pytest.raises(LiftError, match=r"with status 1: LLVM IR parsing error .*undefined value '%missing'"):
        backend.to_object("define i32 @f() { ret i32 %missing }")


def test_ptx_is_for_the_architecture_asked_for():
    assert ".target sm_80" in backend.to_ptx(EMPTY_KERNEL, 80)
