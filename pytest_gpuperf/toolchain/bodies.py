"""Finds, in preprocessed C++, the user's own functions that a kernel calls, and the loops in them."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from pytest_gpuperf.toolchain.definitions import Definition, definition_at
from pytest_gpuperf.toolchain.preprocess import users_spans
from pytest_gpuperf.toolchain.tokens import Token, after_group, tokens_from

_DEVICE = re.compile(r"__attribute__\(\(device\)\)")
_UNROLL_PRAGMA = re.compile(r"^#\s*pragma\s+(nv_)?unroll\b", re.MULTILINE)
_NO_LOOP = ("while(0)", "while(false)")  # as a macro ends
_INLINING = re.compile(r"\b(__)?(noinline|always_inline)(__)?\b")


@dataclass(frozen=True)
class Loop:
    start: int
    is_innermost: bool  # among the loops that have no pragma of their author's


@dataclass(frozen=True)
class Reach:
    """What a kernel's definition leads to. What its author has already marked is left out."""

    loops: tuple[Loop, ...]
    functions: tuple[int, ...]  # where each can take an attribute


def _body(text: str, definition: Definition) -> list[Token]:
    tokens, depth = [], 0
    for token in tokens_from(text, definition.body_at - 1):
        tokens.append(token)
        depth += (token.text == "{") - (token.text == "}")
        if not depth:
            break
    return tokens


def _after_statement(tokens: list[Token], at: int) -> int:
    word = tokens[at].text if at < len(tokens) else None
    if word == "{":
        return after_group(tokens, at)
    if word == "do":
        return _after_statement(tokens, _after_statement(tokens, at + 1))
    if word in ("for", "while", "switch", "if"):
        opening = next((index for index in range(at, len(tokens)) if tokens[index].text == "("), at)
        end = _after_statement(tokens, after_group(tokens, opening) if opening > at else at + 1)
        has_else = word == "if" and [token.text for token in tokens[end : end + 1]] == ["else"]
        return _after_statement(tokens, end + 1) if has_else else end
    while at < len(tokens) and tokens[at].text != ";":
        at = after_group(tokens, at) if tokens[at].text in ("(", "[", "{") else at + 1
    return at + 1


def _loops(text: str, tokens: list[Token]) -> Iterator[Loop]:
    tails = {_after_statement(tokens, at + 1): at for at, token in enumerate(tokens) if token.text == "do"}
    once = {at for tail, at in tails.items() if "".join(token.text for token in tokens[tail : tail + 4]) in _NO_LOOP}
    free = [
        at
        for at, token in enumerate(tokens)
        if token.text in ("for", "while", "do") and at not in tails and at not in once
        if not _UNROLL_PRAGMA.search(text, tokens[at - 1].start, token.start)
    ]
    for at, following in zip(free, [*free[1:], None], strict=False):
        yield Loop(tokens[at].start, following is None or following >= _after_statement(tokens, at))


def _is_marked(text: str, function: Definition) -> bool:
    head_at = max(text.rfind(mark, 0, function.attributes_at) for mark in ";{}")
    return bool(_INLINING.search(text, head_at + 1, function.body_at))


@lru_cache(maxsize=16)
def _users_functions(text: str) -> dict[str, list[Definition]]:
    """By their last name, which is all that a call may show."""
    found = defaultdict(list)
    for start, end in users_spans(text):
        for match in _DEVICE.finditer(text, start, end):
            if function := definition_at(text, match.end()):
                found[function.qualified.rpartition("::")[2]].append(function)
    return dict(found)


@lru_cache(maxsize=64)
def reach_of(text: str, kernel: Definition) -> Reach:
    known, bodies, waiting = _users_functions(text), dict[Definition, list[Token]](), [kernel]
    while waiting:
        if (function := waiting.pop()) not in bodies:
            bodies[function] = _body(text, function)
            waiting += [called for token in bodies[function] if token.is_word for called in known.get(token.text, ())]
    return Reach(
        tuple(dict.fromkeys(loop for tokens in bodies.values() for loop in _loops(text, tokens))),
        tuple(f.attributes_at for f in bodies if f.body_at != kernel.body_at and not _is_marked(text, f)),
    )
