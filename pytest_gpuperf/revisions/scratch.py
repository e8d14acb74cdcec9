"""A temporary folder, and the programs that run in it. Neither outlives this process, even if that is killed."""

import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pytest_gpuperf.errors import InputError

# It leads a process group of its own, and waits for its input to close, as that does however this process ends.
# A program that is being stopped may still write a last file, hence the second try.
_JANITOR = 'trap "" TERM HUP; read -r _; kill -TERM 0; rm -rf -- "$0" || { sleep 1; rm -rf -- "$0"; }'
_LOG_LINES_SHOWN = 20


@dataclass(frozen=True)
class Finished:
    status: int
    log: str

    @property
    def last_lines(self) -> str:
        return "\n".join(f"  {line}" for line in self.log.strip().splitlines()[-_LOG_LINES_SHOWN:])


@dataclass(frozen=True)
class Scratch:
    folder: Path
    process_group: int

    def run(self, command: Sequence[str], start: Path, environment: Mapping[str, str]) -> Finished:
        # Not a pipe, which a daemon that a build leaves behind would hold open.
        with tempfile.TemporaryFile("w+", errors="replace", dir=self.folder) as log:
            try:
                process = subprocess.run(
                    command,
                    cwd=start,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    process_group=self.process_group,
                    check=False,
                )
            except OSError as error:
                raise InputError(f"cannot run {command[0]}: {error.strerror}") from None
            log.seek(0)
            return Finished(process.returncode, log.read())


@contextmanager
def scratch_space() -> Iterator[Scratch]:
    folder = Path(tempfile.mkdtemp(prefix="gpuperf-aside-")).resolve()
    quiet = subprocess.DEVNULL
    command = ["/bin/sh", "-c", _JANITOR, str(folder)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, process_group=0) as janitor:
        yield Scratch(folder, janitor.pid)
