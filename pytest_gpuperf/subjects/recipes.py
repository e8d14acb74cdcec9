"""Builds a call's main launches with chosen settings: those of a trial, or of a stored recipe."""

import difflib
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from pytest_gpuperf.baselines.recipes import Recipe
from pytest_gpuperf.errors import CompileError, InputError, LiftError
from pytest_gpuperf.model.program import Program
from pytest_gpuperf.pipelines import OPTIMIZED
from pytest_gpuperf.pipelines.fitting import first_error
from pytest_gpuperf.pipelines.knobs import CONTROLS, LIFT, PIPELINE, Knob, is_of_launches, knobs_of, pipeline_for
from pytest_gpuperf.pipelines.proposals import Proposals
from pytest_gpuperf.pipelines.protocol import Job, Product
from pytest_gpuperf.pipelines.tweaks import family
from pytest_gpuperf.subjects.builds import Build, toolkit_of
from pytest_gpuperf.subjects.jobs import BuildContext
from pytest_gpuperf.subjects.limits import check_launchable
from pytest_gpuperf.toolchain.toolkits import spelled_toolkit
from pytest_gpuperf.toolchain.units import PtxUnit, TritonUnit
from pytest_gpuperf.verdicts import RecipeReport
from pytest_gpuperf.workload.binding import MAIN, Workload
from pytest_gpuperf.workload.kernel import Launch
from pytest_gpuperf.workload.triton_call import TRITON_SETTINGS
from pytest_gpuperf.workload.tunable import Chosen, Tunable, Value, spelled


def _configured(launch: Launch, settings: Chosen) -> Launch:
    names = {f"{family(launch.kernel.name)}.{name}": name for name in TRITON_SETTINGS}
    chosen = {names[setting]: value for setting, value in settings.items() if setting in names}
    return launch.choosing(chosen)


@dataclass(frozen=True)
class Builder:
    context: BuildContext
    workload: Workload
    job: Job  # with each macro at its default
    tunable: Tunable | None
    launches: Sequence[Launch]  # of `job`

    @property
    def macros(self) -> dict[str, tuple[Value, ...]]:
        return self.tunable.macros if self.tunable else {}

    def knobs(self, *, fast_math: bool, lifting: bool = True, layouts: bool = True) -> list[Knob]:
        macros = [Knob(name, values) for name, values in self.macros.items() if values[1:]]
        return [*macros, *knobs_of(self.job, fast_math=fast_math, lifting=lifting, layouts=layouts)]

    def allows(self, settings: Chosen) -> bool:
        """Whether a search should try them. A recipe is not held to that: its build decides."""
        return self._is_permitted(settings) and self.proposals.allows(settings)

    @cached_property
    def proposals(self) -> Proposals:
        return Proposals(self.job)

    def _is_permitted(self, settings: Chosen) -> bool:
        if self.job.captured:  # it has no source to specialize
            return settings.get(PIPELINE) == LIFT
        return self.tunable is None or self.tunable.allows(settings)

    def job_for(self, settings: Chosen) -> Job:
        if any(map(is_of_launches, settings)):
            launches = self.tunable.launches(settings) if self.tunable else self.launches
            return self.context.job_on(self.workload, [_configured(launch, settings) for launch in launches])
        return replace(self.job, compiler=self.context.compiler)

    def build(self, settings: Chosen, job: Job | None = None) -> Product:
        """Raises CompileError or InputError."""
        job = job or self.job_for(settings)
        try:
            product = pipeline_for(settings, job.compiler, self.context.settings.root).build(job)
        except LiftError as error:  # as when LLVM fails on one layout
            raise CompileError(str(error)) from None
        check_launchable(product.program, self.context.hardware)
        is_configured = any(map(is_of_launches, settings)) and all(isinstance(u, TritonUnit) for u in job.units)
        return replace(product, fallback=None) if is_configured else product

    def applicable(self, settings: Chosen) -> Chosen:
        """Those that are not at their default. Raises InputError if any has no meaning today."""
        has_layout = any(name.endswith(".layout") for name in settings)
        has_cubin = not all(isinstance(unit, PtxUnit) for unit in self.job.units)  # whose knobs come from lifting it
        lifting = PIPELINE in settings or (has_layout and has_cubin)
        knobs = self.knobs(fast_math=True, lifting=lifting, layouts=has_layout)
        offered = {knob.name: knob.choices for knob in knobs} | self.macros
        controls = {name: value for name, value in settings.items() if name == CONTROLS}  # a file, and no choice
        chosen = {}
        for name, value in settings.items():
            if name not in controls:
                chosen[name] = _choice(name, value, offered)
        if not self._is_permitted(chosen):
            raise InputError("captured code has no source" if self.job.captured else "`where` now refuses its macros")
        return {name: value for name, value in chosen.items() if value != offered[name][0]} | controls


def _choice(name: str, value: Value, offered: Mapping[str, tuple[Value, ...]]) -> Value:
    """The value as today's knob has it, since a file may say 4.0 for 4."""
    setting = spelled({name: value})
    if name == PIPELINE and name not in offered:
        raise InputError(f"it sets {setting}, and the kernels do not lift")
    if name.endswith(".layout") and name not in offered:
        raise InputError(
            f"it sets {setting}, and no such kernel is restructured: `gpuperf lift --stage layouts` says why"
        )
    if name not in offered:
        owner = "this toolkit or your own options" if " " in name else "today's code and launch"
        raise InputError(f"it sets {setting}, and there is no such setting with {owner}")
    choices = offered[name]
    if value not in choices and name.endswith(".layout"):
        nearest = difflib.get_close_matches(str(value), list(map(str, choices)), cutoff=0)
        shown = "; ".join(f"`{layout}`" for layout in nearest)
        raise InputError(f"it sets {setting}, and today's code and launch have no such layout. The nearest: {shown}")
    if value not in choices:
        raise InputError(f"it sets {setting}, and the choices are now {', '.join(map(str, choices))}")
    return choices[choices.index(value)]


def _outdated(recipe: Recipe, vendor: Build, program: Program) -> str | None:
    if recipe.toolkit != vendor.toolkit:
        return f"with {spelled_toolkit(recipe.toolkit)}"
    today = vendor.program.steady_fingerprint, program.steady_fingerprint
    if (recipe.vendor_fingerprint, recipe.fingerprint) != today:
        return "for other code or another launch"
    return None


def with_recipe(builds: list[Build], recipe: Recipe, path: str, test: str, builder: Builder) -> list[Build]:
    """The main launches' `optimized` is then that recipe, and gates."""
    vendor = builds[0]
    again = f"To search again: {shlex.join(['pytest', '--gpuperf-tune', test])}"
    try:
        settings = {} if recipe.is_vendor else builder.applicable(recipe.settings)
        product = Product(vendor.program) if recipe.is_vendor else builder.build(settings)
    except (CompileError, InputError) as error:
        product = Product(vendor.program, f"the recipe {path} no longer applies: {first_error(error)}\n{again}")
        report = RecipeReport(path, recipe.settings, is_applied=False)
    else:
        outdated = _outdated(recipe, vendor, product.program)
        note = outdated and f"the recipe {path} still applies, but was found {outdated}. {again}"
        report = RecipeReport(path, settings, is_applied=True, outdated=note)
    toolkit = toolkit_of(builder.job, product.program)
    notes = product.left_alone
    tuned = Build(MAIN, OPTIMIZED, True, product.program, product.fallback, toolkit, report, notes=notes)
    tuned = replace(tuned, is_exact=product.is_exact and not any(map(is_of_launches, settings)), advice=product.advice)
    if all(build.name != tuned.name for build in builds):
        return [vendor, tuned, *builds[1:]]
    return [tuned if build.name == tuned.name else build for build in builds]
