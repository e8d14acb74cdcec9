"""Asks the compiler for a kernel's symbol and parameter types.

Lines added after the user's code take each kernel's address, which instantiates a template and
yields the symbol. They also instantiate an empty kernel whose own symbol spells the parameter types,
with aliases and enums resolved, also for `extern "C"`. None of it reaches the machine code.
"""

import re
from collections.abc import Sequence

from pytest_gpuperf.toolchain.names import CppName, demangle, split_list

FILE_NAME = "(the kernel's name)"
TRAITS = f"""
# 1 "{FILE_NAME}"
namespace __gpuperf {{
template <class... T> struct list {{}};
template <class T, int Bytes> struct parameter {{}};
template <class T, class = void> struct pointee {{ enum {{ bytes = 0 }}; }};
template <class T> struct pointee<T*, decltype(void(sizeof(T)))> {{ enum {{ bytes = sizeof(T) }}; }};
template <class T, bool = __is_enum(T)> struct plain {{ typedef T type; }};
template <class T> struct plain<T, true> {{ typedef __underlying_type(T) type; }};
template <class F> struct of;
template <class... A> struct of<void (*)(A...)> {{
  typedef list<parameter<typename plain<A>::type, pointee<A>::bytes>...> type;
}};
template <class... A> auto address(void (*kernel)(A...)) -> void (*)(A...);
template <class L> __attribute__((global)) void signature() {{}}
}}
"""
LAYOUT_PREFIX = "__gpuperf_layout_"
_PARAMETER_LIST = f"""
template <class... T> struct {LAYOUT_PREFIX}list {{}};
template <class T, class... Rest> struct {LAYOUT_PREFIX}list<T, Rest...> {{
  T first;
  {LAYOUT_PREFIX}list<Rest...> rest;
}};
template <class... T> {LAYOUT_PREFIX}list<T...> {LAYOUT_PREFIX}of(void (*)(T...));
"""


def _address(name: CppName) -> str:
    address = f"&{name.qualified}{name.template_arguments}"
    return address if name.parameters is None else f"static_cast<void (*)({', '.join(name.parameters)})>({address})"


def instantiations(names: Sequence[CppName]) -> str:
    """Lines that only make a compiler emit these kernels."""
    return f"\n__device__ void* __gpuperf_kept[] = {{{', '.join(f'(void*){_address(name)}' for name in names)}}};\n"


def probe_source(names: Sequence[CppName]) -> str:
    lines = [TRAITS]
    for index, name in enumerate(names):
        address = _address(name)
        lines += [
            f"typedef decltype(__gpuperf::address(\n{address}\n)) __gpuperf_type_{index};",
            f"__attribute__((device)) void* __gpuperf_probe_{index}[] = {{"
            f"(void*)static_cast<__gpuperf_type_{index}>({address}),",
            f"(void*)&__gpuperf::signature<__gpuperf::of<__gpuperf_type_{index}>::type>}};",
        ]
    return "\n".join(lines) + "\n"


def layout_source(names: Sequence[CppName]) -> str:
    """For each kernel, a variable whose type holds its parameters' types, so that debug information describes them.

    The kernel's own entry there would not do: it leaves out a `__grid_constant__` parameter.
    """
    lines = [_PARAMETER_LIST]
    for index, name in enumerate(names):
        listed = f"decltype({LAYOUT_PREFIX}of({_address(name)}))"
        lines.append(f'static_assert(sizeof({listed}) > 0, "");')
        lines.append(f"__attribute__((device)) {listed}* {LAYOUT_PREFIX}{index};")
    return "\n".join(lines) + "\n"


def expressions(name: CppName) -> tuple[str, str]:
    """For NVRTC, which is asked for symbols directly: the kernel's, and the one that spells its types."""
    address = _address(name)
    return address, f"&__gpuperf::signature<__gpuperf::of<decltype(__gpuperf::address({address}))>::type>"


def read_probe(ptx: str, index: int) -> tuple[str, str]:
    """The kernel's symbol, and the one that spells its types."""
    match = re.search(rf"__gpuperf_probe_{index}\[2\] = \{{([^,]+), ([^}}]+)\}}", ptx)
    assert match, "a variable with external linkage is never dropped"
    return match[1], match[2]


def types_in(symbol: str) -> list[tuple[str, int]]:
    """Each parameter's type, with the size of what it points at."""
    listed = demangle(symbol).partition("list<")[2].rpartition(">")[0].rpartition(">")[0]
    types = [split_list(item.partition("<")[2].rpartition(">")[0]) for item in split_list(listed)]
    return [(declared, int(size)) for declared, size in types]
