"""A kernel's name for a report. In libraries of templates, the whole one can take thousands of characters."""

import re

from pytest_gpuperf.toolchain.names import CppName, demangle

MOST_CHARACTERS = 100
_CUT = "..."
_NAMESPACE = re.compile(r"\b\w+::")
_WORD = re.compile(r"(?:(?:unsigned|signed|long) )*-?\w+")
_LAMBDA = re.compile(r"\{lambda\((.*?)\)#\d+\}")
_PARENTHESES = re.compile(r"\([^()]*\)")
_INTEGER_SUFFIX = re.compile(r"(?<![\w.])(\d+)[ul]+\b")
# These say how a kernel is handed its work, not what it computes.
_PLUMBING = re.compile(r"const|operator|gpu_kernel_impl\w*|__nv_\w+|\w*OffsetCalculator")
_POINTER_ARRAY = re.compile(r"\b[aA]rray<char\*, \d+>")
# A number is the length of the identifier after it, unless it is in a reference, a value or a lambda's name.
_MANGLED_NUMBER = re.compile(r"[STA][0-9A-Z]{0,3}_|\d+E(?![a-z])|E\d_|(?P<length>[1-9]\d{0,3})")
_ANONYMOUS = ("_GLOBAL__N", "_INTERNAL_")  # the rest of such a name changes with every build


def short_name(entry: str) -> str:
    """`ops::scale<float, 4>` where that fits. Else the template's arguments are a flat list of their words."""
    if not entry.startswith("_Z"):
        return _cut(entry, MOST_CHARACTERS)
    if demangle(entry) == entry:
        return _from_mangled(entry)
    name = CppName.parse(entry)
    arguments = _NAMESPACE.sub("", name.template_arguments)
    arguments = _INTEGER_SUFFIX.sub(r"\1", arguments).replace(" >", ">")
    if len(name.qualified + arguments) <= MOST_CHARACTERS:
        return name.qualified + arguments
    return _with_words(name.qualified, _telling_words(arguments))


def _telling_words(arguments: str) -> list[str]:
    """A lambda's parameters tell the type of the data. Those of the function around it tell nothing."""
    text = _LAMBDA.sub(r" \1 ", arguments)
    text = _POINTER_ARRAY.sub("", text)
    while _PARENTHESES.search(text):
        text = _PARENTHESES.sub(" ", text)
    words: list[str] = []
    for word in _WORD.findall(text):
        is_value = word.lstrip("-").isdigit() or word in ("true", "false")
        if is_value or not (word in words or _PLUMBING.fullmatch(word)):
            words.append(word)
    return words


def _from_mangled(entry: str) -> str:
    """libstdc++ refuses symbols of over 1,024 characters. Their identifiers can still be read."""
    scopes: list[str] = []
    words: list[str] = []
    position = 0
    is_in_name = True
    while number := _MANGLED_NUMBER.search(entry, position):
        if scopes and number.start() > position:
            is_in_name = False
        position = number.end() + int(number["length"] or 0)
        identifier = entry[number.end() : position]
        if not identifier:
            continue
        is_namespace = entry[position : position + 1].isdigit()
        if is_in_name:
            scopes.append(identifier)
        elif not (is_namespace or identifier.startswith(_ANONYMOUS) or _PLUMBING.fullmatch(identifier)):
            words.append(identifier)
    qualified = "::".join(scope for scope in scopes if not scope.startswith(_ANONYMOUS))
    return _with_words(qualified or entry, list(dict.fromkeys(words)))


def _with_words(qualified: str, words: list[str]) -> str:
    if not words:
        return _cut(qualified, MOST_CHARACTERS)
    arguments = ", ".join(words)
    if len(f"{qualified}<{arguments}>") > MOST_CHARACTERS:
        qualified = _cut(qualified.rpartition("::")[2], MOST_CHARACTERS // 2)
    room = MOST_CHARACTERS - len(f"{qualified}<>")
    return f"{qualified}<{_cut(arguments, room)}>"


def _cut(text: str, most_characters: int) -> str:
    if len(text) <= most_characters:
        return text
    return text[: most_characters - len(_CUT)] + _CUT
