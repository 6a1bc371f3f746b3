"""Each fast layer against the plain one, in values and gradients."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cleanjax.networks.encoders import CONVOLUTIONS, Arithmetic, Encoder, fold_image
from cleanjax.networks.fast.convolutions import patch_convolution
from cleanjax.networks.fast.layers import LayerNorm, elu, max_pool
from cleanjax.networks.fast.recurrent import RecurrentLayer
from cleanjax.networks.settings import NetworkSettings
from cleanjax.rl.spaces import Part, Spaces


def value_and_gradients(function, *inputs):
    @jax.jit
    def both(*inputs):
        value, backward = jax.vjp(function, *inputs)
        # Where no gradient is taken, a layer may run other code.
        return value, function(*inputs), backward(jnp.sin(jnp.arange(value.size) * 0.7).reshape(value.shape))

    return jax.tree.leaves(both(*inputs))


def assert_same(fast, plain, *inputs, tolerance=1e-5):
    for ours, theirs in zip(value_and_gradients(fast, *inputs), value_and_gradients(plain, *inputs), strict=True):
        assert ours.shape == theirs.shape
        assert np.linalg.norm(ours - theirs) <= tolerance * np.linalg.norm(theirs)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def convolve(x, kernel, stride, padding):
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, kernel, (stride, stride), padding, dimension_numbers=layout)


@pytest.mark.long
@pytest.mark.parametrize(
    ("images", "size", "stride", "padding"),
    [(2, 3, 1, 1), (4, 3, 1, 1), (1, 3, 1, 0), (8, 4, 2, 0), (3, 3, 2, 0), (4, 2, 1, 0)],
)
@pytest.mark.parametrize(("dtype", "tolerance"), [(jnp.float32, 1e-5), (jnp.bfloat16, 1e-2)])
def test_patch_convolution(images, size, stride, padding, dtype, tolerance):
    assert_same(
        lambda x, kernel: patch_convolution(x, kernel, stride, padding, dtype),
        lambda x, kernel: convolve(x, kernel, stride, "SAME" if padding else "VALID"),
        normal(images, 10, 13, 5),
        normal(size, size, 5, 7),
        tolerance=tolerance,
    )


@pytest.mark.parametrize("shape", [(8, 12), (11, 7), (2, 1)])
def test_max_pool_also_with_ties(shape):
    assert_same(max_pool, lambda x: nn.max_pool(x, (3, 3), (2, 2), "SAME"), normal(2, *shape, 3).round())


@pytest.mark.parametrize("shape", [(23, 87), (1, 3, 23, 29)])
def test_elu(shape):
    assert_same(elu, nn.elu, np.linspace(-100, 100, 2001, dtype=np.float32).reshape(shape))


@pytest.mark.parametrize("spread", [0, 1e-3, 1, 1e3])
def test_layer_norm_takes_the_parameters_of_flaxs(spread):
    params = {"params": {"scale": normal(7), "bias": normal(2, 7)[0]}}
    assert_same(LayerNorm().apply, nn.LayerNorm().apply, params, spread * normal(5, 7))


def plain_recurrence(kind, params, x, stored, valid, bptt_length):
    outputs, size = [], len(params["kernel"])
    for t in range(len(x)):
        if t % (bptt_length or len(x)) == 0:
            memory = stored[t]
        last = memory[:, :size]
        inputs = jnp.split(x[t] @ params["Dense_0"]["kernel"] + params["Dense_0"]["bias"], 3 + (kind == "lstm"), -1)
        recurrent = jnp.split(last @ params["kernel"], len(inputs), -1)
        gates = [a + b for a, b in zip(inputs, recurrent, strict=True)]
        if kind == "gru":
            new = nn.tanh(inputs[2] + nn.sigmoid(gates[0]) * recurrent[2])
            memory = new + nn.sigmoid(gates[1]) * (last - new)
        else:
            cell = nn.sigmoid(gates[1] + 1) * memory[:, size:] + nn.sigmoid(gates[0]) * nn.tanh(gates[2])
            memory = jnp.hstack([nn.sigmoid(gates[3]) * nn.tanh(cell), cell])
        outputs.append(memory[:, :size])
        memory = memory * valid[t][:, None]
    return jnp.stack(outputs), memory


@pytest.mark.long
@pytest.mark.parametrize(("kind", "bptt_length"), [("gru", None), ("gru", 2), ("lstm", 3), ("lstm", 16)])
def test_recurrent_layers_with_restarts_and_episode_ends(kind, bptt_length):
    layer, x, valid = RecurrentLayer(kind, 4, bptt_length), normal(7, 5, 3), normal(7, 5) > -0.8
    stored = normal(7, 5, 8 if kind == "lstm" else 4)
    starts = stored[:: bptt_length or 7]
    params = jax.tree.map(lambda p: normal(*p.shape), jax.eval_shape(layer.init, jax.random.key(0), x, starts, valid))

    def joined(outputs, memory):
        return jnp.hstack([outputs.ravel(), memory.ravel()])

    assert not valid.all()
    assert_same(
        lambda params, x: joined(*layer.apply(params, x, starts, valid)),
        lambda params, x: joined(*plain_recurrence(kind, params["params"], x, stored, valid, bptt_length)),
        params,
        x,
    )


def plain_encoder(network, params, x):
    layers = iter(params[f"Conv_{index}"] for index in range(len(params)))

    def conv(x, stride=1, padding="SAME"):
        layer = next(layers)
        return convolve(x, layer["kernel"], stride, padding) + layer["bias"]

    if network == "resnet":
        for _ in range(2):
            x = nn.max_pool(conv(x), (3, 3), (2, 2), "SAME")
            for _ in range(2):
                x = x + conv(nn.tanh(conv(nn.tanh(x))))
        x = nn.tanh(x)
    for _, _, stride in CONVOLUTIONS.get(network, ()):
        x = nn.tanh(conv(x, stride, "VALID"))
    return x.reshape(len(x), -1)


@pytest.mark.parametrize(
    ("network", "shape", "arithmetic", "tolerance"),
    [
        ("resnet", (13, 10, 3), Arithmetic(on_cpu=True), 1e-4),
        ("resnet", (12, 10, 4), Arithmetic(on_cpu=True), 1e-4),
        ("resnet", (12, 8, 4), Arithmetic(), 1e-4),
        ("nature", (47, 38, 4), Arithmetic(on_cpu=True), 1e-4),
        ("nature", (66, 61, 3), Arithmetic(on_cpu=True), 1e-4),
        ("nature", (36, 44, 1), Arithmetic(jnp.bfloat16), 3e-2),
        ("small", (42, 32, 4), Arithmetic(jnp.bfloat16, on_cpu=True), 3e-2),
        ("small", (26, 31, 1), Arithmetic(on_cpu=True), 1e-4),
        ("small", (25, 29, 3), Arithmetic(), 1e-4),
        ("grid", (12, 9, 5), Arithmetic(jnp.bfloat16, on_cpu=True), 1e-4),
        ("grid", (8, 20, 2), Arithmetic(on_cpu=True), 1e-4),
    ],
)
def test_a_folded_encoder_is_the_plain_network(network, shape, arithmetic, tolerance):
    settings = NetworkSettings(network=network, channels=(4, 6), hiddens=(), weight_init="lecun")
    encoder = Encoder(settings, Spaces((Part((), "image", shape, "float32"),), ()), arithmetic)
    image = normal(2, *shape)
    shapes = jax.eval_shape(lambda: encoder.init(jax.random.key(0), {"obs": fold_image(network, image)}))
    params = jax.tree.map(lambda x: normal(*x.shape) * (x.size / x.shape[-1] + 9) ** -0.5, shapes["params"])
    assert_same(
        lambda params: encoder.apply({"params": params}, {"obs": fold_image(network, image)}),
        lambda params: plain_encoder(network, params, image),
        params,
        tolerance=tolerance,
    )
