"""The C++ header of an export: runtime.hpp, the cubins as arrays, and a function for each kernel."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from pytest_gpuperf.shipping.launches import Data

_NUMBERS = {"bool": "bool", "float32": "float", "float64": "double"} | {
    f"{sign}int{bits}": f"std::{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
_BYTES_A_LINE = 32


def _identifier(text: str) -> str:
    return "_".join(re.findall(r"\w+", text, re.ASCII))


def _unique(wanted: Sequence[str], taken: Sequence[str] = ()) -> list[str]:
    names = list(taken)
    for name in wanted:
        name = name if re.match(r"[A-Za-z_]", name) else f"x{name}"
        names.append(next(n for n in (name, *(f"{name}_{k}" for k in range(2, len(names) + 3))) if n not in names))
    return names[len(taken) :]


def _comment(text: str) -> str:
    """With nothing that could end the line, or join the next to it."""
    return "// " + re.sub(r"[^ -~]|\\|\?(?=\?)", "_", text)


def _literal(data: bytes) -> str:
    return '"' + "".join(f"\\{byte:03o}" for byte in data) + '"'


def _symbol(cubin: str) -> str:
    return f"cubins::{_identifier(cubin.removesuffix('.cubin'))}"


def _geometry(data: Data) -> str:
    return f"dim3{tuple(data['grid'])}, dim3{tuple(data['block'])}, {data['shared_mem']}"


def _run(code: Data, launch: str, arguments: Sequence[str]) -> Iterator[str]:
    entry = code["entry"] if re.fullmatch(r"[\w$]+", code["entry"], re.ASCII) else None
    name = f'"{entry}"' if entry else _literal(code["entry"].encode())
    library = f"::gpuperf::detail::library<{_symbol(code['cubin'])}>()"
    yield f"static ::gpuperf::detail::Function function({library}, {name});"
    yield f"const void* arguments[] = {{{', '.join(arguments)}}};"
    yield f"return function.run(device, {launch}, arguments);"


def _conditions(assumes: Data, names: Sequence[str]) -> Iterator[str]:
    sizes = [argument.get("size_bytes") for argument in assumes["arguments"]]
    yield f"launch.is({_geometry(assumes)})"
    for name, argument, size in zip(names, assumes["arguments"], sizes, strict=True):
        if "bytes" in argument:
            yield f"::gpuperf::detail::equals({name}, {_literal(bytes.fromhex(argument['bytes']))})"
        else:
            yield f"!{name}.address" if size is None else f"{name}.fits({size}ull, {assumes['alignment_bytes']})"
    yield from (f"{names[a]}.address == {names[b]}.address" for a, b in assumes["same"])
    for a, b in assumes["apart"]:
        yield f"::gpuperf::detail::apart({names[a]}, {sizes[a]}ull, {names[b]}, {sizes[b]}ull)"


def _signature(function: str, parameters: Sequence[Data], names: Sequence[str]) -> Iterator[str]:
    known = {"pointer": "::gpuperf::Array", **_NUMBERS}
    types = [known.get(next(iter(p["types"]), ""), f"const Type{at}_&") for at, p in enumerate(parameters)]
    unknown = [at for at, kind in enumerate(types) if kind not in known.values()]
    if unknown:
        yield f"template <{', '.join(f'class Type{at}_' for at in unknown)}>"
    declared = "".join(f", {kind} {name}" for kind, name in zip(types, names, strict=True))
    yield f"inline cudaError_t {function}(const ::gpuperf::Launch& launch{declared}, bool* tuned = nullptr) {{"
    for at in unknown:
        size = parameters[at]["size_bytes"]
        yield f'  static_assert(sizeof(Type{at}_) == {size}, "the parameter {names[at]} takes {size} bytes");'


def _function(function: str, name: str, kernel: Data) -> Iterator[str]:
    parameters, builds = kernel["parameters"], kernel["architectures"]
    # The prefix keeps them clear of the function's own names, of types such as dim3, and of the program's macros.
    names = _unique([f"arg_{_identifier(p['name'])}" for p in parameters])
    addresses = [
        f"&{n}.address" if p["types"] == ["pointer"] else f"&{n}" for n, p in zip(names, parameters, strict=True)
    ]
    yield _comment(name)
    yield from _signature(function, parameters, names)
    yield "  const ::gpuperf::detail::Device device;"
    yield "  if (tuned) *tuned = false;"
    yield "  if (device.error) return device.error;"
    for arch, case in ((arch, case) for arch, build in builds.items() for case in build["tuned"]):
        runs, conditions = case["runs"], [f"device.arch == {arch[3:]}", *_conditions(case["assumes"], names)]
        arguments = [
            addresses[a["argument"]] if "argument" in a else _literal(bytes.fromhex(a["bytes"]))
            for a in runs["arguments"]
        ]
        yield f"  {_comment(case['test'])}"
        yield "  if (" + "\n      && ".join(conditions) + ") {"
        yield "    if (tuned) *tuned = true;"
        yield from (f"    {line}" for line in _run(runs, f"{{{_geometry(runs)}, launch.stream}}", arguments))
        yield "  }"
    for arch in sorted(builds, key=lambda arch: -int(arch[3:])):
        fits = f"device.arch == {arch[3:]}" if builds[arch].get("arch_specific") else f"device.runs({arch[3:]})"
        yield f"  if ({fits}) {{"
        yield from (f"    {line}" for line in _run(builds[arch]["vendor"], "launch", addresses))
        yield "  }"
    yield "  return cudaErrorNoKernelImageForDevice;\n}\n"


def _array(name: str, data: bytes) -> Iterator[str]:
    yield f"alignas(16) inline constexpr unsigned char {_symbol(name).removeprefix('cubins::')}[] = {{"
    yield from (",".join(map(str, data[at : at + _BYTES_A_LINE])) + "," for at in range(0, len(data), _BYTES_A_LINE))
    yield "};"


def header(folder_name: str, kernels: Mapping[str, Data], cubins: Mapping[str, bytes]) -> str:
    lines = [Path(__file__).with_name("runtime.hpp").read_text(), f"namespace gpuperf_{_identifier(folder_name)} {{"]
    lines += ["namespace cubins {", *(line for item in cubins.items() for line in _array(*item)), "}\n"]
    for function, (name, kernel) in zip(
        _unique(list(map(_identifier, kernels)), ["cubins"]), kernels.items(), strict=True
    ):
        lines += _function(function, name, kernel)
    return "\n".join(["// Written by `gpuperf export`, which replaces it.", "#pragma once", *lines, "}\n"])
