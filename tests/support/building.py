"""Builds launches as the gate does, with no pytest run around it."""

from dataclasses import fields
from pathlib import Path

from pytest_gpuperf import Tunable
from pytest_gpuperf.settings import Settings
from pytest_gpuperf.stages.build import build_all, plan_builds
from pytest_gpuperf.stages.jobs import Workshop
from pytest_gpuperf.stages.request import Request, sort_out
from pytest_gpuperf.stages.tuned import Builder
from pytest_gpuperf.workload.hardware import Hardware


def settings(pipelines=()):
    given = {"pipelines": pipelines, "defines": (), "include_dirs": (), "options": (), "options_dir": Path()}
    return Settings(
        **dict.fromkeys(field.name for field in fields(Settings)) | given | {"root": Path(), "own_pipelines": {}}
    )


def workshop(compiler, arch="sm_90"):
    return Workshop(settings(), compiler, Hardware.without_gpu(arch))


def builds_of(compiler, launches, *, pipelines=("vendor", "specialize"), arch="sm_90"):
    variants, _ = sort_out(launches, None)
    request = dict.fromkeys(field.name for field in fields(Request)) | {"variants": variants}
    _, jobs = workshop(compiler, arch).jobs(request["variants"])
    plans = plan_builds(Request(**request), settings(pipelines), arch)
    return {build.name: build for build in build_all(plans, jobs, settings(pipelines))}


def builder_of(compiler, launches, arch="sm_90"):
    shop = workshop(compiler, arch)
    variants, _ = sort_out(launches, None)
    workload, jobs = shop.jobs(variants)
    return Builder(shop, workload, jobs[""], launches if isinstance(launches, Tunable) else None, variants[""])


def vendor_code(compiler, kernel, arch="sm_90"):
    return compiler.assemble(compiler.read(kernel.source, [kernel.name], arch))[kernel.name]


def nvcc_output(compiler, source, kind, *options, arch="sm_90"):
    """What a user's own nvcc command gives."""
    output = source.with_suffix(f".{kind}")
    compiler.nvcc.run([f"-{kind}", f"-arch={arch}", *options, source.name, "-o", output.name], source.parent)
    return output
