"""The tokens of preprocessed C++, without its strings, line markers and pragmas."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

SKIPPED = r"""^\#.*$ | R"(?P<tag>[^(\s"]*)\([\s\S]*?\)(?P=tag)" | "(?:\\.|[^"\\\n])*" | '(?:\\.[^'\n]*|[^'\\\n])'"""
_TOKEN = re.compile(rf"{SKIPPED} | (?P<token>[\w$\\\x80-\xff]+|::|\.\.\.|\S)", re.MULTILINE | re.VERBOSE)
CLOSING = {"(": ")", "[": "]", "{": "}", "<": ">"}


@dataclass(frozen=True)
class Token:
    text: str
    start: int

    @property
    def is_word(self) -> bool:
        return bool(re.match(r"[A-Za-z_$\\\x80-\xff]", self.text))

    @property
    def readable(self) -> str:
        """The preprocessor leaves a letter outside ASCII as UTF-8 bytes, or as an escape."""
        text = self.text.encode("latin-1").decode(errors="replace")
        return re.sub(r"\\U(\w{8})", lambda escape: chr(int(escape[1], 16)), text)


def tokens_from(text: str, start: int) -> Iterator[Token]:
    return (Token(match["token"], match.start()) for match in _TOKEN.finditer(text, start) if match["token"])


def after_group(tokens: list[Token], start: int) -> int:
    """The position after the bracket that closes the one at `start`. A `<` may turn out to open nothing."""
    index = start + 1
    while index < len(tokens):
        word = tokens[index].text
        if word == CLOSING[tokens[start].text]:
            return index + 1
        nested = word in CLOSING and (word != "<" or tokens[start].text == "<")
        index = after_group(tokens, index) if nested else index + 1
    return start + 1
