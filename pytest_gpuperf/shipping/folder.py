"""Writes an export: cubins, their manifest, and the two loaders."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from pytest_gpuperf.baselines.document import binary_id
from pytest_gpuperf.errors import InputError
from pytest_gpuperf.files import decode, write_atomically
from pytest_gpuperf.shipping.header import header
from pytest_gpuperf.shipping.launches import Data
from pytest_gpuperf.toolchain.cubin import read_cubin

FORMAT = 1
_MANIFEST, _LOADER, _HEADER = "manifest.json", "__init__.py", "kernels.hpp"
_WRITER = "pytest-gpuperf"
_CUBIN_NAME = re.compile(r"sm_\d+-[0-9a-f]{16}\.cubin")


class _Origin(msgspec.Struct):
    """All that is read of an earlier manifest."""

    written_by: str


def check_replaceable(folder: Path) -> None:
    """An export replaces an earlier one, and nothing else."""
    with suppress(OSError, ValueError, msgspec.ValidationError):
        manifest = msgspec.convert(json.loads(decode((folder / _MANIFEST).read_bytes())), _Origin)
        if manifest.written_by == _WRITER:
            return
    if taken := next((name for name in (_MANIFEST, _LOADER, _HEADER) if (folder / name).exists()), None):
        raise InputError(f"{folder / taken} is not from an earlier export, and would be lost: choose another folder")


def _kernel(name: str, launches: Sequence[Data], cubins: dict[str, bytes]) -> Data:
    def filed(code: Data, arch: str) -> Data:
        file = f"{arch}-{binary_id(code['cubin'])}.cubin"
        cubins[file] = code["cubin"]
        return code | {"cubin": file}

    by_arch: dict[str, list[Data]] = defaultdict(list)
    for launch in launches:
        first = by_arch[launch["arch"]][0] if by_arch[launch["arch"]] else launch
        if launch["code_hash"] != first["code_hash"] or launch["parameters"] != launches[0]["parameters"]:
            raise InputError(
                f"{first['test']} and {launch['test']} launch different kernels that are both called {name}: "
                "export them to separate folders, choosing with -k"
            )
        by_arch[launch["arch"]].append(launch)
    architectures: dict[str, Data] = {}
    for arch, own in sorted(by_arch.items()):
        # Kernels that share variables must come from the one cubin that has them all.
        vendor = max((launch["vendor"] for launch in own), key=lambda code: len(read_cubin(code["cubin"]).entries))
        cases = {launch["situation"]: launch["tuned"] for launch in own if launch["tuned"]}
        tuned = [case | {"runs": filed(case["runs"], arch)} for case in cases.values()]
        architectures[arch] = {"vendor": filed(vendor, arch), "tuned": tuned}
        if read_cubin(vendor["cubin"]).is_arch_specific:
            architectures[arch]["arch_specific"] = True
    return {"parameters": launches[0]["parameters"], "architectures": architectures}


def export(folder: Path, launches: Sequence[Data]) -> Data:
    """Returns the manifest's kernels. It is written after the cubins that it names, and old ones go after that."""
    check_replaceable(folder)
    by_name, cubins = defaultdict(list), dict[str, bytes]()
    for launch in sorted(launches, key=lambda launch: (launch["kernel"], launch["test"])):
        by_name[launch["kernel"]].append(launch)
    kernels = {name: _kernel(name, own, cubins) for name, own in by_name.items()}
    files = {
        **cubins,
        _MANIFEST: json.dumps({"format": FORMAT, "written_by": _WRITER, "kernels": kernels}, indent=1).encode() + b"\n",
        _LOADER: Path(__file__).with_name("loader.py").read_bytes(),
        _HEADER: header(folder.resolve().name, kernels, cubins).encode(),
    }
    for name, data in files.items():
        with suppress(OSError):
            if (folder / name).read_bytes() == data:
                continue  # so that a build system has nothing to do
        write_atomically(folder / name, data)
    for path in folder.iterdir():
        if _CUBIN_NAME.fullmatch(path.name) and path.name not in cubins:
            path.unlink()
    return kernels
