"""From observations to features."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from cleanjax.networks.fast.convolutions import (
    fold,
    fold_kernel,
    patch_convolution,
    plain_convolution,
    row_convolution,
    tap_convolution,
    unfold,
)
from cleanjax.networks.fast.layers import LayerNorm, elu, max_pool, max_pool_folded
from cleanjax.networks.settings import NetworkSettings
from cleanjax.rl.spaces import Spaces

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": nn.relu,
    "elu": elu,
    "tanh": nn.tanh,
    "silu": nn.silu,
    "gelu": nn.gelu,
}
INITIALISERS = {
    "orthogonal": nn.initializers.orthogonal(2**0.5),
    "lecun": nn.initializers.lecun_normal(),
    "xavier": nn.initializers.xavier_uniform(),
    "he": nn.initializers.he_normal(),
}
# Each convolution's features, size and stride. "nature" is from Mnih et al. 2015.
CONVOLUTIONS = {
    "nature": ((32, 8, 4), (64, 4, 2), (64, 3, 1)),
    "small": ((16, 6, 3), (32, 3, 2), (32, 3, 1)),
    "grid": ((8, 3, 1),),
}
# These take their images as they are, and multiply in float32. The others' first layer takes blocks of pixels.
UNFOLDED = ("mlp", "grid")
WIDEST_NARROW_GRID = 16
# A CPU takes a first layer's images one at a time if each gives this many outputs.
OUTPUTS_WORTH_A_LOOP = 8000


def smallest_image(network: str) -> int:
    side = 1
    for _, size, stride in reversed(CONVOLUTIONS.get(network, ())):
        side = (side - 1) * stride + size
    return side


def is_narrow_grid(network: str, image_shape: tuple[int, ...]) -> bool:
    """Whether a CPU convolves it as one plain matrix product."""
    return network == "grid" and image_shape[1] <= WIDEST_NARROW_GRID


def fold_image(network: str, image: Array) -> Array:
    """An `[N, H, W, C]` image as `network` takes it. Actors do this once, and learners never."""
    return image if network in UNFOLDED else fold(image, *_folding(network))


def unfold_image(network: str, folded: Array, image_shape: tuple[int, ...]) -> Array:
    """The inverse of `fold_image`."""
    if network in UNFOLDED:
        return folded
    block, padding = _folding(network)
    return unfold(folded, block)[:, padding : padding + image_shape[0], padding : padding + image_shape[1]]


def _folding(network: str) -> tuple[int, int]:
    """The side of the blocks, and the padding."""
    return (2, 1) if network == "resnet" else (CONVOLUTIONS[network][0][2], 0)


class Arithmetic(NamedTuple):
    """How convolutions are computed. It changes the speed and the rounding, and not the function."""

    dtype: Any = jnp.float32
    on_cpu: bool = False
    """There `dtype` is for the convolutions' products alone."""


class Conv(nn.Module):
    features: int
    size: int
    kernel_init: nn.initializers.Initializer
    dtype: Any
    patches: bool
    stride: int = 1
    padding: int = 0
    pool: bool = False
    by_rows: bool = False
    by_taps: bool = False
    """For a folded image alone."""

    @nn.compact
    def __call__(self, x: Array, image_shape: tuple[int, ...] | None = None) -> Array:
        """With `image_shape`, `x` is an image of that shape after `fold_image`."""
        height, width, channels = image_shape or x.shape[1:]
        kernel = self.param("kernel", self.kernel_init, (self.size, self.size, channels, self.features))
        convolve = patch_convolution if self.patches else plain_convolution
        if self.by_rows:
            x = row_convolution(x, kernel)
        elif image_shape is None:
            x = convolve(x, kernel, self.stride, self.padding, self.dtype)
            x = max_pool(x) if self.pool else x
        else:
            folded = fold_kernel(kernel, self.stride, max(self.stride, 2))
            x = tap_convolution(x, folded) if self.by_taps else convolve(x, folded, 1, 0, self.dtype)
            rows, columns = ((side + 2 * self.padding - self.size) // self.stride + 1 for side in (height, width))
            # Only the ResNet's first layer has a stride of 1. Its output comes folded too, and is pooled.
            if not self.pool:
                x = x[:, :rows, :columns]
            elif rows % 2 or columns % 2:
                x = max_pool(unfold(x, 2)[:, :rows, :columns])
            else:
                x = max_pool_folded(x)
        # A bias does not change which pixel wins, and after pooling there are fewer to add it to.
        return x + self.param("bias", nn.initializers.zeros, (self.features,)).astype(x.dtype)


class Encoder(nn.Module):
    """Convolves each image, joins the results with the other inputs, and ends in dense layers."""

    settings: NetworkSettings
    spaces: Spaces
    arithmetic: Arithmetic

    @nn.compact
    def __call__(self, inputs: dict[str, Array]) -> Array:
        settings, inputs = self.settings, dict(inputs)
        dtype = jnp.float32 if self.arithmetic.on_cpu or settings.network in UNFOLDED else self.arithmetic.dtype
        if settings.network != "mlp":
            convolve = self._resnet if settings.network == "resnet" else self._convolutions
            images = [part for part in self.spaces.images if part.name in inputs]
            inputs |= {part.name: convolve(inputs[part.name], part.image_shape) for part in images}
        x = jnp.concatenate([x.reshape(x.shape[0], math.prod(x.shape[1:])) for x in inputs.values()], -1, dtype)
        for size in settings.hiddens:
            x = nn.Dense(size, dtype=dtype, kernel_init=INITIALISERS[settings.weight_init])(x)
            x = ACTIVATIONS[settings.activation](LayerNorm()(x) if settings.layer_norm else x)
        return x.astype(jnp.float32)

    @nn.nowrap
    def _convolutions(self, x: Array, image_shape: tuple[int, ...]) -> Array:
        settings, on_cpu = self.settings, self.arithmetic.on_cpu
        folded, layers = settings.network not in UNFOLDED, CONVOLUTIONS[settings.network]
        dtype = self.arithmetic.dtype if folded else jnp.float32
        by_rows = on_cpu and is_narrow_grid(settings.network, image_shape)
        by_taps = on_cpu and folded and dtype == jnp.float32
        # In float32, XLA's own convolution is as fast for the later layers.
        conv = partial(Conv, kernel_init=INITIALISERS[settings.weight_init], dtype=dtype, by_rows=by_rows)
        conv = partial(conv, patches=on_cpu and dtype != jnp.float32, by_taps=by_taps)

        def layer(index: int, encoder: Encoder, x: Array) -> Array:
            features, size, stride = layers[index]
            own = conv(features, size, stride=stride, parent=encoder, name=f"Conv_{index}")
            return ACTIVATIONS[settings.activation](own(x, image_shape if folded and not index else None))

        is_large = x.shape[1] * x.shape[2] * layers[0][0] >= OUTPUTS_WORTH_A_LOOP
        x = self._each_image(partial(layer, 0), x) if by_taps and is_large else layer(0, self, x)
        for index in range(1, len(layers)):
            x = layer(index, self, x)
        return x

    @nn.nowrap
    def _resnet(self, x: Array, image_shape: tuple[int, ...]) -> Array:
        stages = partial(Encoder._residual_stages, image_shape=image_shape)
        return self._each_image(stages, x) if self.arithmetic.on_cpu else stages(self, x)

    @nn.nowrap
    def _each_image(self, layers: Callable[[Encoder, Array], Array], x: Array) -> Array:
        """One image's products stay in a CPU's cache. Being matrix products, they are as fast inside a scan."""

        def one_image(encoder: Encoder, _: None, image: Array) -> tuple[None, Array]:
            return None, layers(encoder, image[None])[0]

        return nn.scan(one_image, variable_broadcast="params", split_rngs={"params": False})(self, None, x)[1]

    @nn.nowrap
    def _residual_stages(self, x: Array, image_shape: tuple[int, ...]) -> Array:
        """Espeholt et al. 2018, figure 3."""
        activation = ACTIVATIONS[self.settings.activation]
        # The orthogonal gain above 1 would compound over the residual sums.
        init = INITIALISERS[self.settings.weight_init.replace("orthogonal", "lecun")]
        conv = partial(
            Conv, size=3, kernel_init=init, dtype=self.arithmetic.dtype, patches=self.arithmetic.on_cpu, padding=1
        )
        for stage, features in enumerate(self.settings.channels):
            x = conv(features, pool=True)(x, None if stage else image_shape)
            for _ in range(2):
                inner = conv(features)(activation(x))
                x = x + conv(features)(activation(inner))
        return activation(x)
