"""Keeps a test that is marked `alone` from running beside any other, whatever the number of workers."""

import fcntl
from contextlib import contextmanager


@contextmanager
def turn(folder, *, is_alone):
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "running.lock").open("w") as running:
        # Whoever waits holds the queue, or tests that overlap would keep one that is alone waiting for ever.
        with (folder / "queue.lock").open("w") as queue:
            fcntl.flock(queue, fcntl.LOCK_EX)
            fcntl.flock(running, fcntl.LOCK_EX if is_alone else fcntl.LOCK_SH)
        try:
            yield
        finally:
            fcntl.flock(running, fcntl.LOCK_UN)  # closing would not do, if the test has left a fork behind
