"""The launch that `gpuperf lift` is told of by --grid, --block and --args."""

import argparse
import json
import re
from dataclasses import replace

import numpy as np

from pytest_gpuperf.errors import InputError
from pytest_gpuperf.model.arguments import Argument, Pointer
from pytest_gpuperf.model.buffers import Buffer, Role
from pytest_gpuperf.model.facts import LaunchFacts, facts_of
from pytest_gpuperf.model.steps import Call
from pytest_gpuperf.toolchain.units import Signature
from pytest_gpuperf.workload.kernel import Kernel
from pytest_gpuperf.workload.parameters import Parameter, pack_value

_AMPLE_BYTES = 1 << 40  # the command is not told the arrays' sizes, and some layouts are legal only within them

_Given = str | list["_Given"]  # a list is what stood in braces


def _sizes(text: str, option: str) -> tuple[int, ...]:
    try:
        return tuple(int(size) for size in text.split(","))
    except ValueError:
        raise InputError(f"{option} takes one to three sizes, such as 32,8, not {text!r}") from None


def _number(text: str) -> object:
    dtype, _, digits = text.rpartition(":")
    try:
        value = int(digits) if digits.lstrip("+-").isdigit() else float(digits)
        return np.dtype(dtype).type(value) if dtype else value
    except (ValueError, TypeError, OverflowError):
        raise InputError(
            f"{text!r} in --args is no array's name, number, typed number such as int32:5, or None"
        ) from None


def _parsed(text: str) -> list[_Given]:
    quoted = re.sub(r"[^{},\s][^{},]*", lambda word: json.dumps(word[0].strip()), text)
    try:
        given: list[_Given] = json.loads("[" + quoted.translate(str.maketrans("{}", "[]")) + "]")
    except ValueError:
        raise InputError(f"--args takes a list such as 'a,b,512,{{c,64}}', not {text!r}") from None
    return given


def _members(parameter: Parameter) -> list[tuple[Parameter, int]]:
    """A struct's fields, or an array's elements, each with its offset in bytes."""
    layout = parameter.layout
    if layout and layout.element and layout.length is not None:
        element = Parameter.of_layout(f"{parameter.name}[]", layout.element)
        return [(element, index * element.size_bytes) for index in range(layout.length)]
    if not (layout and layout.is_struct) or any(field.bits for field in layout.fields):
        raise InputError(f"{parameter} was given braces, which are for a struct in C++ source, with no bit fields")
    return [
        (Parameter.of_layout(f"{parameter.name}.{field.name}", field.type), field.offset_bytes)
        for field in layout.fields
    ]


def _aggregate(parameter: Parameter, given: list[_Given]) -> Argument:
    members = _members(parameter)
    if len(given) != len(members):
        listed = ", ".join(str(member) for member, _ in members)
        raise InputError(f"--args gives {len(given)} for {parameter}, which has {len(members)}: {listed}")
    data = bytearray(parameter.size_bytes)
    pointers: list[Pointer] = []
    for (member, offset), own in zip(members, given, strict=True):
        argument = _argument(member, own)
        data[offset : offset + len(argument.data)] = argument.data
        pointers += [replace(pointer, at=pointer.at + offset) for pointer in argument.pointers]
    return Argument(parameter.name, bytes(data), tuple(pointers))


def _argument(parameter: Parameter, given: _Given) -> Argument:
    if isinstance(given, list):
        return _aggregate(parameter, given)
    if parameter.declared and not (parameter.number_dtypes or parameter.may_point):
        raise InputError(
            f"{parameter} is no number or pointer: give its fields in braces, such as '{{a,64}}', not {given}"
        )
    if given == "None":
        return Argument(parameter.name, pack_value(parameter, None))
    if given.isidentifier():
        if not parameter.may_point:
            raise InputError(f"{parameter} is not a pointer, but was given the array {given}")
        return Argument.pointing_at(parameter.name, given)
    number = _number(given)
    if parameter.pointee is not None:
        raise InputError(f"{parameter} takes an array's name or None, not {given}")
    return Argument(parameter.name, pack_value(parameter, number))


def launch_of(arguments: argparse.Namespace, kernel: Kernel, signature: Signature) -> LaunchFacts:
    shape = kernel(_sizes(arguments.grid or "1", "--grid"), _sizes(arguments.block or "1", "--block"), ())
    given = _parsed(arguments.args or "")
    if given and len(given) != len(signature.parameters):
        listed = ", ".join(map(str, signature.parameters))
        raise InputError(f"--args gives {len(given)}, but {kernel.name} takes {len(signature.parameters)}: {listed}")
    call = Call(shape.grid, shape.block, 0, tuple(map(_argument, signature.parameters, given)))
    size_bytes = _AMPLE_BYTES if arguments.layout or arguments.stage in ("nest", "layouts") else 0
    buffers = {name: Buffer(name, Role.INOUT, (), "", size_bytes) for name in call.buffer_names}
    facts = facts_of(call, buffers)
    facts = facts if arguments.block else replace(facts, block=None, max_threads=None)
    return replace(facts, grid=facts.grid if arguments.grid else None, pointers=facts.pointers if given else None)
