"""`gpuperf diff`."""

import argparse
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from pytest_gpuperf.baselines.lookup import identity_of
from pytest_gpuperf.baselines.snapshot import Snapshot
from pytest_gpuperf.baselines.store import Store
from pytest_gpuperf.cli.differences import Difference, code_lines, explanation, kind_of, slowdown_of
from pytest_gpuperf.cli.output import say, say_table, with_progress
from pytest_gpuperf.cli.stored import Place, Selection, Stored, in_order
from pytest_gpuperf.errors import BaselineError, InputError
from pytest_gpuperf.pipelines import OPTIMIZED, VENDOR
from pytest_gpuperf.report.markdown_page import Part, blocks_part, escaped, page, table_part
from pytest_gpuperf.report.table import Table
from pytest_gpuperf.revisions.committed import CommittedBaselines
from pytest_gpuperf.revisions.git import Repository
from pytest_gpuperf.settings import Settings, parse_threshold

_FIGURES = ("before", "after", "change")
_HEADERS = ["test", "build", *_FIGURES, "what"]

Revisions = tuple[str, str | None]  # None for the working tree


def _revisions(repository: Repository, old: str, new: str | None) -> Revisions:
    ends = repository.ends_of(old)
    if ends and new:
        raise InputError(f"give either {old} or two revisions, not both")
    return ends or (old, new)


def _differing_builds(
    repository: Repository, revisions: Revisions, selection: Selection, settings: Settings
) -> list[dict[Place, Stored]]:
    """Of each side, those in the files that differ."""
    committed = CommittedBaselines(repository, settings.baselines)
    files = [committed.files(name) if name else Store(settings.baselines).files() for name in revisions]
    stores = [Snapshot(settings.baselines, side, cache_dir=settings.cache_dir) for side in files]
    if not any(selection.takes(store, path) for store in stores for path in store.paths()):
        advice = "gpuperf show lists what there is" if any(files) else "Name the folder with --baselines"
        raise InputError(f"neither side has any baselines{selection} in {settings.baselines}. {advice}.")

    differing = {settings.baselines / name for name in files[0] | files[1] if files[0].get(name) != files[1].get(name)}

    def builds(revision: str | None, store: Store) -> dict[Place, Stored]:
        paths = [path for path in store.paths() if path in differing and selection.takes(store, path)]
        return selection.builds(store, with_progress(paths, "reading baselines"), revision)

    return list(map(builds, revisions, stores))


def _gates(place: Place, settings: Settings) -> bool:
    pipeline = place.build.rpartition("/")[2]
    store = Store(settings.baselines)
    has_recipe = pipeline == OPTIMIZED and store.has(store.recipe_path(place.hardware, place.test))
    return pipeline in (VENDOR, *settings.pipelines) or has_recipe


def _former_places(old: dict[Place, Stored], new: dict[Place, Stored]) -> dict[Place, Place]:
    """Of the builds of renamed tests, which are known as the gate knows them."""

    def key(place: Place, stored: Stored) -> tuple[Place, str]:
        return place._replace(test=""), identity_of(stored.entry.program)

    removed = {key(place, old[place]): place for place in old if place not in new and old[place].entry.program.codes}
    former = {}
    for place in new:
        if place not in old and (found := removed.pop(key(place, new[place]), None)):
            former[place] = found
    return former


def _differences(
    old: dict[Place, Stored],
    new: dict[Place, Stored],
    selection: Selection,
    arguments: argparse.Namespace,
    settings: Settings,
) -> Iterator[Difference]:
    threshold = parse_threshold(arguments.threshold) if arguments.threshold else settings.threshold
    former = _former_places(old, new)
    left = set(former.values())
    changed = [place for place in in_order(old | new) if old.get(place) != new.get(place) and place not in left]
    for place in with_progress(changed, "comparing"):
        before, after = old.get(former.get(place, place)), new.get(place)
        if before is None or after is None:
            yield Difference(place, before, after)
            continue
        lines = explanation(before, after)
        if place in former:
            lines.insert(0, f"it was {former[place].test}")
        if kind_of(before, after) in ("code changed", "binary changed"):
            try:
                lines += code_lines(before, after, settings, arguments.sass)
            except BaselineError as error:
                selection.report(error)
        slowdown = slowdown_of(before, after, threshold) if _gates(place, settings) else None
        yield Difference(place, before, after, tuple(lines), slowdown)


def _by_hardware(differences: Sequence[Difference]) -> Iterator[tuple[str, list[Difference]]]:
    for hardware, group in groupby(differences, key=lambda difference: difference.place.hardware):
        yield hardware, list(group)


def _worst_first(differences: Sequence[Difference]) -> list[Difference]:
    return sorted(differences, key=lambda difference: (not difference.slowdown, -(difference.ratio or 1)))


def _explanations(differences: Sequence[Difference]) -> list[list[str]]:
    """Builds of which the same is said are listed together."""
    groups: dict[tuple[str, ...], list[str]] = {}
    for difference in differences:
        if difference.explanation:
            groups.setdefault(difference.explanation, []).append(f"{difference.place.label}, {difference.place.build}")
    return [[*names, *(f"  {line}" for line in said)] for said, names in groups.items()]


def _summary(differences: Sequence[Difference], revisions: Revisions, selection: Selection) -> list[str]:
    between = f"from {revisions[0]} to {revisions[1] or 'the working tree'}"
    if not differences:
        return [f"No {'readable ' if selection.saw_damage else ''}baseline{selection} differs {between}."]
    counts = Counter(difference.kind for difference in differences)
    lines = [f"Builds {between}: {', '.join(f'{count} {kind}' for kind, count in sorted(counts.items()))}."]
    if slower := [difference for difference in _worst_first(differences) if difference.slowdown]:
        place = slower[0].place
        lines.append(f"{len(slower)} got slower. The worst is {place.label}, {place.build}: {slower[0].slowdown}.")
    if any(
        difference.old and difference.old.time and difference.new and difference.new.time for difference in differences
    ):
        lines.append("These are stored times, from separate runs: cards of one model differ by up to 5%.")
    return lines


def _say_as_text(differences: Sequence[Difference], summary: Sequence[str]) -> None:
    for hardware, own in _by_hardware(differences):
        say(f"hardware: {hardware}")
        say_table(_HEADERS, [difference.row for difference in own], _FIGURES)
        for block in _explanations(own):
            say("", *block)
        say("")
    say(*summary)


def _say_as_markdown(differences: Sequence[Difference], summary: Sequence[str]) -> None:
    parts = [Part("# gpuperf diff"), Part(" ".join(map(escaped, summary)))]
    for hardware, own in _by_hardware(differences):
        ordered = _worst_first(own)
        rows = [difference.row for difference in ordered]
        parts += [Part(f"## {escaped(hardware)}"), table_part(Table.of(_HEADERS, rows, _FIGURES))]
        parts.append(blocks_part(_explanations(ordered)))
    say(page(parts).rstrip())


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    repository, selection = Repository(settings.baselines), Selection.of(arguments, settings.root)
    revisions = _revisions(repository, arguments.old, arguments.new)
    old, new = _differing_builds(repository, revisions, selection, settings)
    differences = list(_differences(old, new, selection, arguments, settings))
    say_all = _say_as_markdown if arguments.markdown else _say_as_text
    say_all(differences, _summary(differences, revisions, selection))
    is_slower = any(difference.slowdown for difference in differences)
    return int(selection.saw_damage or (arguments.fail_on_slowdown and is_slower))
