"""A test's tuned recipes, and the JSON file that holds them."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from pytest_gpuperf.baselines import schema
from pytest_gpuperf.baselines.document import RECIPES, explained, parse, to_json
from pytest_gpuperf.model.hardware import Hardware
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


def _record(recipe: Recipe) -> schema.RecipeRecord:
    return schema.RecipeRecord(
        build="vendor" if recipe.is_vendor else "specialize",
        settings=dict(sorted(recipe.settings.items())),
        measured=recipe.figures,
        found_for=schema.FoundForRecord(recipe.toolkit, recipe.vendor_fingerprint, recipe.fingerprint),
    )


def dumps(recipes: Recipes, project: str | None = None) -> bytes:
    records = {call: _record(recipe) for call, recipe in sorted(recipes.calls.items())}
    hardware = schema.HardwareRecord.of(recipes.hardware)
    document = schema.RecipeFile(RECIPES.format, recipes.test, hardware, records, project)
    return to_json(document, indent=2)


def _read(record: schema.RecipeRecord) -> Recipe:
    is_vendor, found = record.build == "vendor", record.found_for
    if is_vendor and record.settings:
        raise ValueError("the vendor's build takes no settings")
    for name, value in record.settings.items():
        if not isinstance(value, int | float | str):
            raise ValueError(f"{name} is {value!r:.40}")
    return Recipe(is_vendor, record.settings, found.toolkit, found.vendor, found.optimized, record.measured)


def loads(data: bytes) -> Recipes:
    """Raises UnreadableError, saying what is wrong and what to do."""
    parsed = parse(data, RECIPES)
    with explained(RECIPES):
        document = msgspec.convert(parsed, schema.RecipeFile)
        calls = {call: _read(record) for call, record in document.recipes.items()}
        return Recipes(document.test, document.hardware.read(), calls)
