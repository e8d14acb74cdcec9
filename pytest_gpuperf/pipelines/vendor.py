"""nvcc with its defaults and the user's options."""

from dataclasses import dataclass

from pytest_gpuperf.pipelines.protocol import Job, Product
from pytest_gpuperf.toolchain.tools import in_parallel


@dataclass(frozen=True)
class Vendor:
    def build(self, job: Job) -> Product:
        return Product(job.program(in_parallel(job.vendor_codes, range(len(job.units)))))
