"""Finds kernel definitions in preprocessed C++.

This is no C++ parser. It follows braces and namespaces, and reads only what stands between
`__global__` and a body. Types come from the compiler (see `probe`).
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from pytest_gpuperf.toolchain.tokens import CLOSING, SKIPPED, Token, after_group, tokens_from

_STRUCTURE = re.compile(
    rf"""{SKIPPED} | (?P<kernel>__attribute__\(\(global\)\))
    | \bnamespace\b(?P<namespace>(?:[\w\s:]|^\#.*$|\(\(.*?\)\))*)\{{ | (?P<open>\{{) | (?P<close>\}})""",
    re.MULTILINE | re.VERBOSE,
)
_NOT_A_NAME = {"__attribute__", "__declspec", "decltype", "__decltype", "alignas", "noexcept", "requires"}
_QUALIFIERS = {"const", "volatile", "__restrict__", "__restrict", "struct", "class", "enum", "typename"}
_TYPE_WORDS = {"void", "bool", "char", "short", "int", "long", "float", "double", "signed", "unsigned"}


@dataclass(frozen=True)
class Declarator:
    """One parameter as it is written."""

    name: Token | None
    words: tuple[str, ...]  # without template arguments, attributes' arguments or a default value
    array_bound: tuple[Token, ...] = ()  # the first brackets of `float x[][4]`

    @property
    def is_pack(self) -> bool:
        return "..." in self.words

    @property
    def is_pointer(self) -> bool | None:
        """None where a type's name hides it."""
        if "*" in self.words or self.array_bound:
            return True
        return False if _TYPE_WORDS.intersection(self.words) else None


@dataclass(frozen=True)
class Definition:
    qualified: str  # without anonymous namespaces
    attributes_at: int  # just after `__global__`
    body_at: int  # just after the opening brace
    parameters: tuple[Declarator, ...]


def _head(text: str, start: int) -> list[Token] | None:
    """The tokens up to and with the body's brace, or None for a mere declaration."""
    tokens, depth = [], 0
    for token in tokens_from(text, start):
        tokens.append(token)
        word = token.text
        if depth == 0 and word in ("{", ";"):
            return tokens if word == "{" else None
        depth += (word == "(") - (word == ")")
    return None


def _outer(tokens: list[Token]) -> Iterator[int]:
    """The positions outside all brackets, with the brackets that open there."""
    index = 0
    while index < len(tokens):
        yield index
        index = after_group(tokens, index) if tokens[index].text in CLOSING else index + 1


def _declarator(tokens: list[Token]) -> Declarator:
    words: list[str] = []
    name, has_type = None, False
    for index in _outer(tokens):
        token = tokens[index]
        if token.text == "=":
            break
        if token.text == "[" and has_type:
            return Declarator(name, tuple(words), tuple(tokens[index : after_group(tokens, index)]))
        if token.text == "(" and tokens[index + 1].text == "*" and words[-1:] != ["decltype"]:
            inner = tokens[index : after_group(tokens, index)]
            name = next((t for t in inner if t.is_word and t.text not in _QUALIFIERS), None)
            return Declarator(name, (*words, *(t.text for t in inner)))
        if token.is_word and token.text not in _QUALIFIERS | {"__attribute__"}:
            if has_type and token.text not in _TYPE_WORDS and words[-1] != "::":
                name = token
            has_type = True
        words.append(token.text)
    return Declarator(name, tuple(words))


def _parameters(tokens: list[Token]) -> tuple[Declarator, ...]:
    if [token.text for token in tokens] in ([], ["void"]):
        return ()
    cuts = [-1, *(index for index in _outer(tokens) if tokens[index].text == ","), len(tokens)]
    return tuple(_declarator(tokens[start + 1 : end]) for start, end in pairwise(cuts))


def definition_at(text: str, start: int, scope: Sequence[str] = ()) -> Definition | None:
    """Of the function whose head goes on from `start`."""
    tokens = _head(text, start)
    if tokens is None:
        return None
    outer = list(_outer(tokens))
    for place, index in enumerate(outer):
        if tokens[index].text != "(":
            continue
        before = [tokens[i].text for i in outer[:place]]
        if before[-1:] == ["<"]:
            before.pop()
        if "=" in before:  # a variable's initialiser
            return None
        if not before or before[-1] in _NOT_A_NAME:
            continue
        names = [Token(before.pop(), 0).readable]
        while len(before) > 1 and before[-1] == "::" and before[-2] != "void":
            names.insert(0, before[-2])
            del before[-2:]
        parameters = _parameters(tokens[index + 1 : after_group(tokens, index) - 1])
        return Definition("::".join([*scope, *names]), start, tokens[-1].start + 1, parameters)
    return None


def find_definitions(text: str) -> list[Definition]:
    scopes: list[list[str]] = []
    found = []
    for match in _STRUCTURE.finditer(text):
        if match["kernel"]:
            found.append(definition_at(text, match.end(), [name for scope in scopes for name in scope]))
        elif match["namespace"] is not None:
            names = re.sub(r"^#.*$|__attribute__\s*\(\(.*\)\)|\binline\b", "", match["namespace"], flags=re.M)
            scopes.append(re.findall(r"\w+", names))
        elif match["open"]:
            scopes.append([])
        elif match["close"] and scopes:
            scopes.pop()
    return [definition for definition in found if definition]
