"""Builds launches as the gate does, with no pytest run around it."""

from dataclasses import fields
from pathlib import Path

from pytest_gpuperf.settings import Settings
from pytest_gpuperf.stages.build import build_all
from pytest_gpuperf.stages.request import Request, all_variants
from pytest_gpuperf.workload.hardware import Hardware


def builds_of(compiler, launches, *, pipelines=("vendor", "specialize"), arch="sm_90"):
    settings = dict.fromkeys(field.name for field in fields(Settings))
    settings |= {"pipelines": pipelines, "defines": (), "include_dirs": (), "options": (), "options_dir": Path()}
    request = dict.fromkeys(field.name for field in fields(Request)) | {"variants": all_variants(launches, None)}
    _, builds = build_all(Request(**request), Settings(**settings), compiler, Hardware.without_gpu(arch))
    return {build.name: build for build in builds}


def vendor_code(compiler, kernel, arch="sm_90"):
    return compiler.assemble(compiler.read(kernel.source, [kernel.name], arch))[kernel.name]


def nvcc_output(compiler, source, kind, *options, arch="sm_90"):
    """What a user's own nvcc command gives."""
    output = source.with_suffix(f".{kind}")
    compiler.nvcc.run([f"-{kind}", f"-arch={arch}", *options, source.name, "-o", output.name], source.parent)
    return output
