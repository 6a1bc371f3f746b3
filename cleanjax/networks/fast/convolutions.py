"""Convolutions that give the plain one's values and gradients in less time. Images are `[N, H, W, C]`.

*Folding* moves blocks of pixels into channels, which turns a first layer with few channels into a 2 x 2
convolution with many. On a CPU a convolution can also be a matrix product over patches. Only that gains from
bfloat16, and it stays fast inside a scan.
"""

import itertools
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from cleanjax.networks.fast.layers import materialise

# A kernel's gradient is faster as a few products, each over a share of the images, than as one.
GROUPS = 4


def plain_convolution(x: Array, kernel: Array, stride: int, padding: int, dtype: Any) -> Array:
    x, kernel, layout = x.astype(dtype), kernel.astype(dtype), ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, kernel, (stride, stride), [(padding, padding)] * 2, None, None, layout)


def fold(x: Array, block: int, padding: int = 0) -> Array:
    """Pads, and makes each `block` x `block` square one pixel. An incomplete square is filled with zeros."""
    x = _pad(x, *((padding, padding + -(side + 2 * padding) % block) for side in x.shape[1:3]))
    count, rows, columns = x.shape[0], x.shape[1] // block, x.shape[2] // block
    x = x.reshape(count, rows, block, columns, block * x.shape[3]).swapaxes(2, 3)
    return x.reshape(count, rows, columns, block * x.shape[4])


def unfold(x: Array, block: int) -> Array:
    count, rows, columns, channels = x.shape
    x = x.reshape(count, rows, columns, block, channels // block).swapaxes(2, 3)
    return x.reshape(count, rows * block, columns * block, channels // block**2)


def fold_kernel(kernel: Array, stride: int, block: int) -> Array:
    """The stride-1 kernel for folded images. Its output is folded too, by `block // stride`."""
    spare = block - stride
    offsets = range(0, block, stride)
    shifted = [jnp.pad(kernel, [(i, spare - i), (j, spare - j), (0, 0), (0, 0)]) for i in offsets for j in offsets]
    return jnp.moveaxis(fold(jnp.moveaxis(jnp.concatenate(shifted, -1), 3, 0), block), 0, 3)


@partial(jax.custom_vjp, nondiff_argnums=(2, 3, 4))
def patch_convolution(x: Array, kernel: Array, stride: int, padding: int, dtype: Any) -> Array:
    """Multiplies in `dtype`, and adds up in float32. Only a stride of 1 may have padding."""
    if dtype == jnp.float32:
        # With no gradient to follow, XLA's own is the faster.
        return plain_convolution(x, kernel, stride, padding, dtype)
    return _forward(x, kernel, stride, padding, dtype)[0]


def row_convolution(x: Array, kernel: Array) -> Array:
    """With a stride of 1 and no padding, as a product of whole rows with a band matrix. It pays on a narrow grid.

    That multiplies by many zeros, but a CPU takes longer to copy out patches of a few channels.
    """
    (size, _, channels, features), (_, height, width, _) = kernel.shape, x.shape
    rows, columns = height - size + 1, width - size + 1
    selector = jnp.stack([jnp.eye(width, columns, -shift) for shift in range(size)])
    band = jnp.einsum("jwv,ijcf->iwcvf", selector, kernel).reshape(size * width * channels, -1)
    x = x.reshape(-1, height, width * channels)
    stripes = jnp.concatenate([x[:, i : i + rows] for i in range(size)], -1)
    return (stripes.reshape(-1, len(band)) @ band).reshape(-1, rows, columns, features)


def tap_convolution(x: Array, kernel: Array) -> Array:
    """With a stride of 1 and no padding: one product of each pixel with all of the kernel's taps, then shifted sums.

    A folded first layer has few features, so a CPU copies less this way than it would for patches.
    """
    (size, _, channels, features), (_, height, width, _) = kernel.shape, x.shape
    products = x.reshape(-1, channels) @ jnp.moveaxis(kernel, 2, 0).reshape(channels, -1)
    taps = jax.lax.optimization_barrier(products).reshape(-1, height, width, size * size * features)
    rows, columns = height - size + 1, width - size + 1
    first, *others = (
        taps[:, i : i + rows, j : j + columns, tap * features : (tap + 1) * features]
        for tap, (i, j) in enumerate(itertools.product(range(size), repeat=2))
    )
    return sum(others, first)


def _forward(x: Array, kernel: Array, stride: int, padding: int, dtype: Any) -> tuple[Array, Any]:
    x = x.astype(dtype)
    return _dot(_patches(x, len(kernel), stride, padding), kernel.reshape(-1, kernel.shape[3])), (x, kernel)


def _backward(stride: int, padding: int, dtype: Any, saved: Any, grad: Array) -> tuple[Array, Array]:
    x, kernel = saved
    size, _, channels, features = kernel.shape
    if padding:
        # The gradient's own patches serve both results.
        patches = _patches(grad.astype(dtype), size, 1, size - 1 - padding)
        x_grad = _dot(patches, kernel[::-1, ::-1].swapaxes(2, 3).reshape(-1, channels))
        kernel_grad = _sum_of_outer_products(x, patches).reshape(channels, size, size, features)
        return x_grad, kernel_grad.transpose(1, 2, 0, 3)[::-1, ::-1]
    patch_grad = _dot(grad.astype(dtype), kernel.reshape(-1, features).T)
    x_grad = _add_up_patches(patch_grad, size, stride)
    x_grad = _pad(x_grad, (0, x.shape[1] - x_grad.shape[1]), (0, x.shape[2] - x_grad.shape[2]))
    return x_grad, _sum_of_outer_products(grad, _patches(x, size, stride, 0)).T.reshape(kernel.shape)


patch_convolution.defvjp(_forward, _backward)


def _patches(x: Array, size: int, stride: int, padding: int) -> Array:
    """`[N, H', W', size * size * C]`. One axis at a time, so that the second copies longer runs."""
    x = _pad(x, (padding, padding), (padding, padding))
    for axis in (2, 1):
        reach = x.shape[axis] - size + 1
        x = jnp.concatenate([jax.lax.slice_in_dim(x, i, i + reach, stride, axis) for i in range(size)], -1)
    return x


def _add_up_patches(patches: Array, size: int, stride: int) -> Array:
    """The transpose of `_patches`. In a folded image the stride is 1, so the overlaps are plain shifts."""
    *outer, width = patches.shape
    blocks, channels = -(-size // stride), width // size**2
    spare, run = blocks * stride - size, stride * channels
    patches = jnp.pad(patches.reshape(*outer, size, -1), [(0, 0)] * 3 + [(0, spare), (0, spare * channels)])

    def shifted(i: int, j: int) -> Array:
        block = patches[..., i * stride : (i + 1) * stride, j * run : (j + 1) * run].reshape(*outer, -1)
        return _pad(block, (i, blocks - 1 - i), (j, blocks - 1 - j))

    first, *others = (shifted(i, j) for i in range(blocks) for j in range(blocks))
    return unfold(sum(others, first), stride)


def _sum_of_outer_products(narrow: Array, wide: Array) -> Array:
    """Over all pixels."""
    if len(narrow) % GROUPS == 0:
        narrow, wide = (x.reshape(GROUPS, -1, x.shape[3]) for x in (materialise(narrow.astype(wide.dtype)), wide))
        parts = jnp.einsum("gpi,gpj->gij", narrow, wide, preferred_element_type=jnp.float32)
        return materialise(materialise(parts).sum(0))
    # Outside a batch of products, only transposing by hand keeps XLA on its fast bfloat16 kernel.
    transposed = materialise(narrow).reshape(-1, narrow.shape[3]).T.astype(wide.dtype)
    return materialise(_dot(materialise(transposed), wide.reshape(-1, wide.shape[3])))


def _dot(left: Array, right: Array) -> Array:
    return jnp.dot(left, right.astype(left.dtype), preferred_element_type=jnp.float32)


def _pad(x: Array, *sides: tuple[int, int]) -> Array:
    """Rows, then columns. A negative amount crops."""
    return jax.lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0), *((*side, 0) for side in sides), (0, 0, 0)])
