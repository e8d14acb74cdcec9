"""Small edits to CUDA source, of the kinds that people make by mistake."""

import random
import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import zip_longest

# Comments, strings, directives, templates' parameters and compile-time checks.
NOT_CODE = re.compile(r'//.*|"[^"\n]*"|^\s*#.*|template <.*>|static_assert.*|__launch_bounds__\(.*?\)', re.MULTILINE)
# A pattern, and what takes its place. The kernels put spaces around a binary operator, and none around a template's <>.
RULES = {
    "bound": [(" < ", " <= "), (" <= ", " < "), (" > ", " >= "), (" >= ", " > "), (r" < (?=[^;()]+;)", " < -1 + ")],
    "index": [
        (r"(?<=[\w)])\]", " + 1]"),
        (r"(?<=[\w)])\]", " - 1]"),
        (r"(?<=Idx|Dim)\.x", ".y"),
        (r"(?<=Idx|Dim)\.[yz]", ".x"),
    ],
    "operator": [
        (r" \+ ", " - "),
        (" - ", " + "),
        (r" \* ", " + "),
        (" / ", " * "),
        (" % ", " / "),
        (r" [-+*/]= ", " = "),
        (" && ", " || "),
        (r" \|\| ", " && "),
        (" == ", " != "),
        ("fmaxf", "fminf"),
    ],
    "constant": [(r"(?<![\w.])\d+(?![\w.])", r"(\g<0> + 1)"), (r"\d+\.\d+f", r"(\g<0> * 1.01f)"), ("-INFINITY", "0")],
    "barrier": [(r"__syncthreads\(\)", "")],
    "initialisation": [(r" = (0|\{\}|-INFINITY|LOWEST)(?=[,;])", "")],
}


@dataclass(frozen=True)
class Mutant:
    kind: str
    file: str
    start: int
    end: int
    replacement: str

    def applied_to(self, source: str) -> str:
        return source[: self.start] + self.replacement + source[self.end :]

    def describe(self, source: str) -> str:
        line = source.count("\n", 0, self.start)
        return f"{self.file}:{line + 1}: {self.applied_to(source).splitlines()[line].strip()}"


def mutants_of(file: str, source: str) -> list[Mutant]:
    code = NOT_CODE.sub(lambda match: re.sub(".", "\0", match[0]), source)
    return [
        Mutant(kind, file, *match.span(), match.expand(replacement))
        for kind, rules in RULES.items()
        for pattern, replacement in rules
        for match in re.finditer(pattern, code)
    ]


def draw(sources: dict[str, str], count: int, seed: int) -> list[Mutant]:
    """Each file gives each kind in turn, so that neither long files nor common kinds crowd out the rest."""
    groups = defaultdict(list)
    for file, source in sorted(sources.items()):
        for mutant in mutants_of(file, source):
            groups[file, mutant.kind].append(mutant)
    rng = random.Random(seed)
    shuffled = [rng.sample(group, len(group)) for group in groups.values()]
    rng.shuffle(shuffled)
    return [mutant for turn in zip_longest(*shuffled) for mutant in turn if mutant][:count]
