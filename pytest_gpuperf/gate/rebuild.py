"""The fourth stage: captured code gets its other builds, under the run's `lift` pipelines, and from a recipe."""

from dataclasses import replace

from pytest_gpuperf.gate.baselines import Baselines
from pytest_gpuperf.gate.build import Built, with_stored_recipe
from pytest_gpuperf.gate.check import Checked
from pytest_gpuperf.gate.checker import Checker
from pytest_gpuperf.subjects.builds import Build
from pytest_gpuperf.subjects.captured import builder_of, lifted_builds
from pytest_gpuperf.subjects.jobs import BuildContext


def rebuild(
    built: Built, checked: Checked, checker: Checker, context: BuildContext, baselines: Baselines
) -> tuple[Built, Checked]:
    builds: list[Build] = []
    captured_variants = set()
    for build in built.builds:
        builds.append(build)
        if build.program.captured_from and not checked.findings[build.program.key].failure:
            builds += lifted_builds(build, context)
            captured_variants.add(build.variant)
    built = replace(built, builds=builds, compiled_variants=built.compiled_variants | captured_variants)

    main = builds[0]
    if main.variant in captured_variants:
        built = with_stored_recipe(built, baselines, lambda: builder_of(main.program, built.workload, context))

    findings = dict(checked.findings)
    for build in built.builds:
        if build.program.captured_from:
            baselines.keep_closed(build.program)
            if build.program.key not in findings:
                findings[build.program.key] = checker.examine(build.program)
    return built, replace(checked, findings=findings)
