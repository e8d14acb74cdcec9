from itertools import product
from math import ceil

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pytest_gpuperf import Kernel, Out


def resize_axis(images, axis, size):
    old_size = images.shape[axis]
    position = np.maximum((np.arange(size) + 0.5) * old_size / size - 0.5, 0)
    low = position.astype(int)
    high = np.minimum(low + 1, old_size - 1)
    fraction = (position - low).reshape([size] + [1] * (images.ndim - axis - 1))
    return (1 - fraction) * images.take(low, axis) + fraction * images.take(high, axis)


def test_resize_bilinear(gpuperf):
    batch, in_h, in_w, out_h, out_w, channels = 23, 427, 641, 299, 299, 3
    images = gpuperf.rng.integers(0, 256, (batch, in_h, in_w, channels), dtype=np.uint8)
    out = Out((batch, out_h, out_w, channels), np.uint8)
    resize = Kernel("images/resize_bilinear.cu", "resize_bilinear")

    def reference():
        resized = resize_axis(resize_axis(images, 1, out_h), 2, out_w)
        return resized.round().astype(np.uint8)

    gpuperf(
        resize(4096, 512, (images, out, batch, in_h, in_w, out_h, out_w, channels)),
        reference=reference,
        atol=1,  # a value near a half may round either way
        bytes_moved=images.nbytes + batch * out_h * out_w * channels,
    )


def test_bilateral_filter(gpuperf):
    height, width, radius, sigma_space, sigma_range = 901, 1351, 3, 2.0, 0.2
    image = gpuperf.rng.random((height, width), dtype=np.float32)
    out = Out(image.shape, np.float32)
    bilateral = Kernel("images/bilateral_filter.cu", "bilateral_filter")

    def reference():
        shifted = sliding_window_view(np.pad(image.astype("f8"), radius), image.shape)
        inside = sliding_window_view(np.pad(np.ones(image.shape, bool), radius), image.shape)
        total, total_weight = np.zeros((2, height, width))
        for dy, dx in product(range(-radius, radius + 1), repeat=2):
            offset = (dy + radius, dx + radius)
            exponent = (dx**2 + dy**2) / sigma_space**2 + (shifted[offset] - image) ** 2 / sigma_range**2
            weight = inside[offset] * np.exp(-exponent / 2)
            total += weight * shifted[offset]
            total_weight += weight
        return total / total_weight

    grid = (ceil(width / 16), ceil(height / 16))
    gpuperf(
        bilateral(grid, (16, 16), (image, out, width, height, radius, sigma_space, sigma_range)),
        reference=reference,
        bytes_moved=2 * image.nbytes,
    )


def test_stereo_match(gpuperf):
    """A noisy view of a road, whose disparity grows towards the bottom of the image."""
    height, width, disparities, half_window = 375, 1242, 60, 3
    left = gpuperf.rng.integers(0, 240, (height, width), dtype=np.uint8)
    right = np.array([np.roll(row, -(y * disparities // height)) for y, row in enumerate(left)])
    right += gpuperf.rng.integers(0, 16, right.shape, dtype=np.uint8)
    views = [{"pixels": pixels, "width": width, "height": height} for pixels in (left, right)]
    window = 2 * half_window + 1
    match = Kernel("images/stereo_match.cu", "stereo_match")

    def cost(disparity):
        padded_left = np.pad(left, half_window, "edge").astype(np.int16)
        padded_right = np.pad(right, [(half_window, half_window), (half_window + disparity, half_window)], "edge")
        difference = abs(padded_left - padded_right[:, : padded_left.shape[1]])
        column_sums = sum(difference[v : v + height] for v in range(window))
        return sum(column_sums[:, u : u + width] for u in range(window))

    gpuperf(
        match((ceil(width / 32), ceil(height / 4)), (32, 4), (*views, Out(left.shape, np.int16), disparities)),
        reference=lambda: np.argmin([cost(d) for d in range(disparities)], axis=0).astype(np.int16),
        flops=3 * left.size * disparities * window**2,
    )
