"""Another user of the card: matrix products in bursts, for as long as its standard input stays open."""

import random
import select
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def busy_card() -> Iterator[None]:
    with subprocess.Popen([sys.executable, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline(), "the neighbour did not start"
            yield
            assert process.poll() is None, "the neighbour ended early"
        finally:
            process.kill()


def main() -> None:
    import cupy

    matrix = cupy.random.default_rng(0).random((4096, 4096), dtype="f4").astype("f2")
    (matrix @ matrix).get()
    print("ready", flush=True)
    while not select.select([sys.stdin], [], [], random.uniform(0, 0.1))[0]:
        for _ in range(random.randrange(20, 400)):
            matrix @ matrix
        cupy.cuda.Device().synchronize()


if __name__ == "__main__":
    main()
