"""One launch of each training kernel. `LAUNCHES` maps a kernel's name to the function that makes its launch."""

from training import graphs, images, linear_algebra, networks, numerics, optimizers, particles, stencils

_FIELDS = (linear_algebra, stencils, images, graphs, particles, networks, optimizers, numerics)
LAUNCHES = {name: make_launch for field in _FIELDS for name, make_launch in field.LAUNCHES.items()}
