"""A test's tuned recipes, and the JSON file that holds them. docs/tuning.md describes the format."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from pytest_gpuperf.baselines.document import RECIPES, explained, parse
from pytest_gpuperf.baselines.format import hardware_from, required
from pytest_gpuperf.workload.hardware import Hardware
from pytest_gpuperf.workload.tunable import Chosen


@dataclass(frozen=True)
class Recipe:
    is_vendor: bool  # nothing beat the vendor's build
    settings: Chosen  # how it departs from plain `specialize`
    toolkit: str | None
    vendor_fingerprint: str  # of the code that it was found for
    fingerprint: str  # of the build that was confirmed
    figures: dict[str, Any] = field(default_factory=dict, compare=False)  # only for people to read


@dataclass(frozen=True)
class Recipes:
    test: str
    hardware: Hardware
    calls: dict[str, Recipe]  # by the call's name ("" for none)


def _recipe_data(recipe: Recipe) -> dict[str, Any]:
    return {
        "build": "vendor" if recipe.is_vendor else "specialize",
        "settings": dict(sorted(recipe.settings.items())),
        "measured": recipe.figures,
        "found_for": {"toolkit": recipe.toolkit, "vendor": recipe.vendor_fingerprint, "optimized": recipe.fingerprint},
    }


def dumps(recipes: Recipes) -> bytes:
    document = {
        "format": RECIPES.format,
        "test": recipes.test,
        "hardware": asdict(recipes.hardware),
        "recipes": {call: _recipe_data(recipe) for call, recipe in sorted(recipes.calls.items())},
    }
    return json.dumps(document, indent=2).encode() + b"\n"


def _recipe(data: dict[str, Any]) -> Recipe:
    build, settings, found = (
        required(data, "build", str),
        required(data, "settings", dict),
        required(data, "found_for", dict),
    )
    if build not in ("vendor", "specialize"):
        raise ValueError(f"build is {build!r:.40}, not vendor or specialize")
    if build == "vendor" and settings:
        raise ValueError("the vendor's build takes no settings")
    for name, value in settings.items():
        if not isinstance(value, int | float | str):
            raise TypeError(f"{name} is {value!r:.40}")
    toolkit = found["toolkit"] and required(found, "toolkit", str)
    fingerprints = required(found, "vendor", str), required(found, "optimized", str)
    return Recipe(build == "vendor", settings, toolkit, *fingerprints, required(data, "measured", dict))


def loads(data: bytes) -> Recipes:
    """Raises UnreadableError, saying what is wrong and what to do."""
    document = parse(data, RECIPES)
    with explained(RECIPES):
        calls = {call: _recipe(recipe) for call, recipe in required(document, "recipes", dict).items()}
        return Recipes(required(document, "test", str), hardware_from(document), calls)
