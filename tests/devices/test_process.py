"""The worker that starts while tests are collected."""

import os

from pytest_gpuperf.capture.pools import keep_jax_from_pooling
from pytest_gpuperf.devices.process import Worker


def test_a_worker_goes_stale_by_a_users_variable_and_not_by_ours(monkeypatch):
    monkeypatch.setattr(os, "environ", {"PATH": os.environ["PATH"]})
    worker = Worker()
    worker.stop()
    keep_jax_from_pooling()
    assert not worker.is_stale
    os.environ["CUDA_VISIBLE_DEVICES"] = "1"
    assert worker.is_stale
