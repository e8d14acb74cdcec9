"""What the tests keep, so that they compile nothing twice."""

import hashlib
import re
import shutil

from support import REPOSITORY

KEPT = REPOSITORY / "build" / "test-cache"
# The packages whose code makes the entries. All that other code gives them is part of an entry's key.
_MAKERS = ("toolchain", "sass")
_FOLDERS_OF_ENTRIES = [f"{number:02x}" for number in range(256)]
_UNIT, _DEFINES, _PREPROCESSED = "gpuperf-unit.cu", "gpuperf-defines.h", "gpuperf-unit.cup"


def makers_digest(package):
    digest = hashlib.sha256()
    for maker in _MAKERS:
        for path in sorted((package / maker).rglob("*")):
            if path.is_file() and path.suffix != ".pyc":
                digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def link_compiled_code(cache_dir, kept=KEPT, package=REPOSITORY / "pytest_gpuperf"):
    """Only compiled code outlives `cache_dir`. With kept CPU results or trials, a test would run nothing."""
    current = kept / makers_digest(package)
    for folder in kept.glob("*/"):
        if folder != current:
            shutil.rmtree(folder, ignore_errors=True)
    cache_dir.mkdir()
    for name in _FOLDERS_OF_ENTRIES:
        (current / name).mkdir(parents=True, exist_ok=True)
        (cache_dir / name).symlink_to(current / name)


def in_the_same_cache(compiler, folder):
    """For `Compiler.caching_in`. A search keeps its trials out of the cache, but the tests repeat the same ones."""
    return compiler


def _preprocessor_inputs(nvcc, arguments, folder):
    """None unless this preprocesses one file that no other file of the user's can affect."""
    if arguments[0] != "-E" or any(word.startswith(("-I", "-isystem")) for word in arguments):
        return None
    unit = (folder / _UNIT).read_bytes()
    included = re.fullmatch(rb'#include "([\w/.-]+)"\n', unit)
    if not included:
        return None
    source = (folder / included[1].decode()).read_bytes()
    if b"include" in source:
        return None
    return nvcc.identity, tuple(arguments), unit, source, (folder / _DEFINES).read_bytes()


def preprocessing_once(run):
    """Wraps `Nvcc.run`. The plugin preprocesses in every run, and most tests share a few files with no headers."""
    known = {}

    def run_or_recall(nvcc, arguments, folder):
        inputs = _preprocessor_inputs(nvcc, arguments, folder)
        if inputs is None:
            return run(nvcc, arguments, folder)
        if inputs not in known:
            log = run(nvcc, arguments, folder)
            known[inputs] = log, (folder / _PREPROCESSED).read_bytes()
        log, text = known[inputs]
        (folder / _PREPROCESSED).write_bytes(text)
        return log

    return run_or_recall
