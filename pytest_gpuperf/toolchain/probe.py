"""Asks the compiler for a kernel's symbol and parameter types.

Lines added after the user's code take each kernel's address, which instantiates a template and
yields the symbol. They also instantiate an empty kernel whose own symbol spells the parameter types,
with aliases and enums resolved, also for `extern "C"`. None of it reaches the machine code.
"""

import re
from collections.abc import Sequence

from pytest_gpuperf.toolchain.names import CppName, demangle, split_list

FILE_NAME = "(the kernel's name)"
_TRAITS = f"""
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


def probe_source(names: Sequence[CppName]) -> str:
    lines = [_TRAITS]
    for index, name in enumerate(names):
        address = f"&{name.qualified}{name.template_arguments}"
        if name.parameters is not None:
            address = f"static_cast<void (*)({', '.join(name.parameters)})>({address})"
        lines += [
            f"typedef decltype(__gpuperf::address(\n{address}\n)) __gpuperf_type_{index};",
            f"__attribute__((device)) void* __gpuperf_probe_{index}[] = {{"
            f"(void*)static_cast<__gpuperf_type_{index}>({address}),",
            f"(void*)&__gpuperf::signature<__gpuperf::of<__gpuperf_type_{index}>::type>}};",
        ]
    return "\n".join(lines) + "\n"


def read_probe(ptx: str, index: int) -> tuple[str, list[tuple[str, int]]]:
    """The symbol, and each parameter's type with the size of what it points at."""
    match = re.search(rf"__gpuperf_probe_{index}\[2\] = \{{([^,]+), ([^}}]+)\}}", ptx)
    assert match, "a variable with external linkage is never dropped"
    listed = demangle(match[2]).partition("list<")[2].rpartition(">")[0].rpartition(">")[0]
    types = [split_list(item.partition("<")[2].rpartition(">")[0]) for item in split_list(listed)]
    return match[1], [(declared, int(size)) for declared, size in types]
