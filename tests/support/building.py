"""Builds launches as the gate does, with no pytest run around it."""

from dataclasses import fields
from pathlib import Path

from pytest_gpuperf.model.hardware import Hardware
from pytest_gpuperf.settings import Settings
from pytest_gpuperf.subjects.builds import build_all, builds_wanted
from pytest_gpuperf.subjects.given import read_subjects
from pytest_gpuperf.subjects.jobs import BuildContext
from pytest_gpuperf.subjects.recipes import Builder


def settings(pipelines=()):
    given = {"pipelines": pipelines, "defines": (), "include_dirs": (), "options": (), "options_dir": Path()}
    return Settings(
        **dict.fromkeys(field.name for field in fields(Settings)) | given | {"root": Path(), "own_pipelines": {}}
    )


def build_context(compiler, arch="sm_90"):
    return BuildContext(settings(), compiler, Hardware.without_gpu(arch))


def builds_of(compiler, launches, *, pipelines=("vendor", "specialize"), arch="sm_90"):
    subjects, context = read_subjects(launches), build_context(compiler, arch)
    _, jobs = context.jobs(subjects.launches)
    specs = builds_wanted(subjects, settings(pipelines), context.hardware.target)
    return {build.name: build for build in build_all(specs, jobs, settings(pipelines))}


def builder_of(compiler, launches, arch="sm_90"):
    subjects, context = read_subjects(launches), build_context(compiler, arch)
    workload, jobs = context.jobs(subjects.launches)
    return Builder(context, workload, jobs[""], subjects.tunable, subjects.launches[""])


def vendor_code(compiler, kernel, arch="sm_90"):
    return compiler.assemble(compiler.read(kernel.source, [kernel.name], arch))[kernel.name]


def nvcc_output(compiler, source, kind, *options, arch="sm_90"):
    """What a user's own nvcc command gives."""
    output = source.with_suffix(f".{kind}")
    compiler.nvcc.run([f"-{kind}", f"-arch={arch}", *options, source.name, "-o", output.name], source.parent)
    return output
