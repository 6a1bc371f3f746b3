"""The ONNX export: ONNX Runtime computes what JAX does, for each operation, each network and the command."""

import json
from dataclasses import asdict
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
from jax import lax
from support import Process, exit_status, train

import cleanjax
from cleanjax.cli import console
from cleanjax.errors import UsageError
from cleanjax.evaluation.exporting import export
from cleanjax.evaluation.inference import Inference
from cleanjax.evaluation.onnx.conversion import to_onnx
from cleanjax.evaluation.policy import TrainedPolicy
from cleanjax.networks.agent import Agent
from cleanjax.networks.settings import NetworkSettings
from cleanjax.rl.spaces import Part, Spaces, flatten, nest
from cleanjax.storage.progress import Progress

TOLERANCE = {"atol": 1e-4, "rtol": 0}


def any_batch(shape):
    return jax.ShapeDtypeStruct((*jax.export.symbolic_shape("batch"), *shape), np.float32)


def convert(function, shape):
    """By way of a stored artefact for several platforms, as a user's own network goes."""
    stored = jax.export.export(jax.jit(function), platforms=("cpu", "cuda", "tpu"))(any_batch(shape)).serialize()
    exported = jax.export.export(jax.jit(jax.export.deserialize(stored).call), platforms=["cpu"])(any_batch(shape))
    return to_onnx(exported, ["x"], [f"y{index}" for index in range(len(exported.out_avals))])


def start(model):
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def assert_converts(function, shape):
    session = start(convert(function, shape))
    x = np.random.default_rng(0).standard_normal((3, *shape), np.float32)
    expected = jax.tree.leaves(jax.device_get(jax.jit(function)(x)))
    for batch in (1, 3):
        for index, (ours, theirs) in enumerate(zip(session.run(None, {"x": x[:batch]}), expected, strict=True)):
            np.testing.assert_allclose(ours, theirs[:batch], **TOLERANCE, strict=True, err_msg=f"output {index}")


def random_weights(shapes):
    """Nothing is zero or one, as a fresh bias or scale would be, and no layer's output is far from 1."""
    rng = np.random.default_rng(1)

    def draw(leaf):
        return (rng.standard_normal(leaf.shape) / max(4, np.prod(leaf.shape[:-1])) ** 0.5).astype(leaf.dtype)

    return jax.tree.map(draw, shapes)


def integers(x, dtype=jnp.int32):
    return (x * 40).astype(jnp.int32).astype(dtype)


def index_below(size, x):
    return jnp.abs(integers(x)) % size


def activations(x):
    names = "celu elu gelu glu hard_sigmoid hard_swish hard_tanh leaky_relu log_sigmoid log_softmax mish relu relu6"
    names += " selu sigmoid silu soft_sign softmax softplus squareplus standardize tanh"
    return [getattr(jax.nn, name)(3 * x) for name in names.split()], nn.gelu(x, approximate=False), lax.erf(x)


def arithmetic(x):
    unary = jnp.sin, jnp.cos, jnp.floor, jnp.ceil, jnp.round, lax.round, jnp.sign, jnp.square, jnp.expm1
    positive = jnp.abs(x) + 0.5
    return (
        [function(x) for function in unary],
        [jnp.tan(x / 4), positive**x, x**3, lax.rsqrt(positive), x % 0.7, lax.clamp(-0.5, x, 0.2)],
        [jnp.arctan2(x, x[:, ::-1]), jnp.arctan2(jnp.round(x), x[:, ::-1]), jnp.arctan2(0, nn.relu(x))],
        [function(x / 5) for function in (jnp.acos, jnp.asin, jnp.atan, jnp.asinh, jnp.atanh, jnp.cosh, jnp.sinh)],
        [
            jnp.acosh(positive + 1),
            jnp.isfinite(jnp.log(x)),
            jnp.nan_to_num(jnp.sqrt(x)),
            (x > 0) ^ (x <= 1) | ~(x >= -1) & (x != 0),
        ],
        [jnp.full_like(x, 2) * 3, jnp.maximum(jnp.ones_like(x), 0), lax.select(jnp.array(True), x * 0 + 1, x)],
    )


def whole_numbers(x):
    signed, byte, word = integers(x), integers(x, jnp.uint8), integers(x, jnp.uint32)
    return (
        [signed // 7, signed % 7, lax.div(signed, 7), lax.rem(signed, 7), signed + lax.div(-9, 2) + lax.rem(-9, 2)],
        [signed >> 2, signed << 3, lax.shift_right_logical(signed, 5), signed & 12 | 1, ~signed ^ 5],
        [byte + 200, byte * byte, byte >> 1, byte << 3, byte > 100, jnp.where(x > 0, byte, 3), byte.view(jnp.int8)],
        [word >> 8, word // 256 % 256, (x * 300).astype(jnp.uint8), jnp.where(x > 0, x > 1, x < -1)],
    )


def reductions(x):
    return (
        [function(x, axis=1) for function in (jnp.sum, jnp.prod, jnp.min, jnp.std, jnp.argmin, jnp.cumsum)],
        [x.max((1, 2)), (x > 0).argmax(2), (x > 1).any(1), (x > -1).all(2), integers(x).sum(2)],
        [lax.reduce(x, 1.0, lax.max, (1,)), jnp.linalg.norm(x, axis=2), nn.logsumexp(x, 1)],
        [jnp.einsum("bij,bkj->bki", x, x), jnp.einsum("bij,ik->bjk", x, np.arange(8.0).reshape(4, 2))],
    )


def rearrangements(x):
    twice = jnp.concatenate([x, 2 * x])
    return (
        [x[:, 1:3], x[:, ::2, 1::3], x[:, -1], x[:, ::-1], x[..., None, 2], jnp.roll(x, 2, 2), x.transpose(0, 2, 1)],
        [jnp.tile(x, (1, 2, 1)), jnp.repeat(x, 2, 2), jnp.stack([x, -x], 2), jnp.split(x, [0, 2], 2), jnp.tril(x)],
        [lax.pad(x, 7.0, [(0, 0, 0), (-1, 2, 1), (1, -2, 0)]), jnp.pad(x, [(0, 0), (1, 1), (2, 2)], "reflect")],
        [x.at[:, 0].set(x[:, 1]), x.at[:, 1:3, -1].add(x[:, :2, 0]), x.at[:, 9].set(1), x.at[..., 2:].max(0)],
        [jnp.split(twice, 2), x.reshape(-1, 6)[::4]],
        lax.dynamic_update_slice(twice, -x, (0, 0, 0))[x.shape[0] :],
    )


def lookups(x):
    rows, table = index_below(4, x[:, 0, 0]), jnp.arange(24.0).reshape(4, 6)
    return (
        [x[..., np.array([5, 0, 0])], x[:, np.array([1, 3]), np.array([2, 0])], x[jnp.arange(x.shape[0]), rows]],
        [
            x[:, :2, np.array([1, 0])],
            table[rows, :2],
            table[rows],
            table[rows + 2],
            jnp.take(table, rows + 2, 0),
            nn.one_hot(rows, 4),
        ],
        [jnp.take_along_axis(x, index_below(6, x[..., :2]), 2), jnp.take_along_axis(x, index_below(4, x), 1)],
        jax.vmap(lambda sample, row: lax.dynamic_slice(sample, (row, row), (2, 3)))(x, rows),
    )


def control_flow(x):
    last, steps = lax.scan(lambda total, row: (total / 2 + row, total * row), x[:, 0], x.swapaxes(0, 1), reverse=True)
    branches = [jnp.sin, jnp.cos, jnp.abs]
    chosen = [lax.switch(index_below(3, x[0, 0, 0]) + shift, branches, x) for shift in range(-2, 3)]
    return (
        last,
        steps.swapaxes(0, 1),
        chosen,
        lax.fori_loop(0, 3, lambda i, x: x * i + 1, x),
        jax.checkpoint(jnp.sin)(x),
    )


@pytest.mark.parametrize(
    "function", [activations, arithmetic, whole_numbers, reductions, rearrangements, lookups, control_flow]
)
def test_operations(function):
    assert_converts(function, (4, 6))


def convolutions(x):
    return (
        nn.Conv(4, (3, 2), strides=(2, 1))(x),
        nn.Conv(4, (3, 3), padding=[(2, 0), (-1, 1)], kernel_dilation=(2, 1), feature_group_count=2)(x),
        nn.Conv(2, (3, 3), padding="CIRCULAR")(x),
        nn.Conv(2, (3,), padding="CAUSAL")(x[:, 0]),
        nn.Conv(2, (3,), padding="VALID")(x),
        nn.Conv(2, (2, 2, 2))(x[..., None]),
        nn.ConvTranspose(2, (3, 3), strides=(2, 2))(x),
    )


def pooling(x):
    return (
        nn.max_pool(x, (3, 3), (2, 2), "SAME"),
        nn.max_pool(jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), (2, 2)),
        nn.max_pool(x[:, 0], (2,), (3,)),
        nn.avg_pool(x, (2, 3), (2, 2)),
        nn.avg_pool(x, (3, 3), padding="SAME", count_include_pad=False),
    )


def normalisation(x):
    return nn.LayerNorm()(x), nn.GroupNorm(2)(x), nn.RMSNorm()(x), nn.InstanceNorm()(x), nn.PReLU()(x)


def half_precision(x):
    """Whole numbers, on which bfloat16 and the float32 that replaces it agree."""
    x = jnp.round(x).astype(jnp.bfloat16)
    return nn.relu(x @ x[0, 0, :4] * 2 + 1).astype(jnp.float32)


def attention(x):
    tokens = nn.Embed(5, 8)(index_below(5, x[:, 0, :, 0])) + nn.Dense(8)(x[:, 1])
    attended = nn.MultiHeadDotProductAttention(2)(tokens, mask=nn.make_causal_mask(tokens[..., 0]))
    return attended, jax.nn.dot_product_attention(x, x, x, is_causal=True), nn.DenseGeneral(3, (1, 3))(x)


def recurrence(x):
    first, second = x[:, 0, 0], x[:, 0, 1]
    cells = nn.GRUCell(4)(first, second), nn.OptimizedLSTMCell(4)((first, second), second)
    return cells, nn.Bidirectional(nn.RNN(nn.GRUCell(3)), nn.RNN(nn.LSTMCell(3)))(x[:, 0, :3])


@pytest.mark.parametrize("layers", [convolutions, pooling, normalisation, half_precision, attention, recurrence])
def test_flax_layers(layers):
    class Own(nn.Module):
        @nn.compact
        def __call__(self, x):
            return layers(x)

    shape = (7, 6, 4)
    weights = random_weights(jax.eval_shape(Own().init, jax.random.key(0), np.zeros((1, *shape), np.float32)))
    assert_converts(lambda x: Own().apply(weights, x), shape)


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (jnp.sort, "the operation sort"),
        (lambda x: x.at[:, np.array([0, 2])].set(0), "the operation scatter on more than a fixed slice"),
        (lambda x: jax.random.normal(jax.random.key(0), x.shape), "the bits of uint32 as float32"),
        (lambda x: jnp.fft.rfft(x).real, "the operation fft"),
        (lambda x: x * np.arange(4).astype(jnp.bfloat16), "weights that are stored as bfloat16"),
        (lambda x: lax.while_loop(lambda x: x.sum() < 9, jnp.exp, x), "a loop whose length depends on its inputs"),
        (lambda x: lax.reduce(integers(x), 0, lax.bitwise_or, (1,)), "the operation reduce with or"),
    ],
)
def test_what_cannot_be_converted_is_named_in_one_line(function, named):
    with pytest.raises(UsageError, match=f"^the network uses {named}, .*jax$"):
        convert(function, (4,))


VECTOR = Part((), "vector", (5,), "float32")
FRAMES = Part((), "image", (2, 36, 36), "uint8", scale=1 / 255)
DEPTH = Part((), "image", (13, 15, 1), "float32", scale=0.5, offset=1.0)
CELL = Part((), "discrete", (), "int32", (-2,), (2,))
CAMERA = Part(("camera",), "image", (24, 26, 3), "uint8", scale=1 / 255)
JOINTS = Part(("arm", 0), "vector", (2, 2), "float32")
CODES = Part(("arm", 1), "discrete", (2,), "int32", (0, -1), (2, 3))
MASK = Part(("action_mask",), "mask", (7,), "bool")
PRIVILEGED = Part(("privileged_state",), "vector", (3,), "float32")

DISCRETE = (Part((), "discrete", (), "int64", (5,), (11,)),)
MULTI_DISCRETE = (Part((), "discrete", (2,), "int64", (0, -1), (1, 3)),)
CONTINUOUS = (Part((), "vector", (3,), "float32", (2.0, None, 0.0), (3.0, None, None)),)
MIXED = (
    Part(("force",), "vector", (2, 2), "float32", (-0.1,) * 4, (0.3,) * 4),
    Part(("keys", 0), "discrete", (), "int64", (0,), (2,)),
    Part(("keys", 1), "discrete", (2,), "int8", (0, 0), (1, 1)),
)
NORMALISED = {"normalize_obs": True, "obs_clip": 2.0, "normalize_reward": True, "normalize_value": True}


class OwnEncoder(nn.Module):
    @nn.compact
    def __call__(self, inputs):
        x = nn.max_pool(nn.relu(nn.Conv(4, (3, 3), 2)(inputs["obs"])), (2, 2), (2, 2))
        return nn.LayerNorm()(nn.Dense(8)(x.reshape(x.shape[0], -1)))


class CountingCell(nn.Module):
    """Its carry has floats, integers too large for a float, booleans and a key."""

    def initialize_carry(self, key, input_shape):
        batch = input_shape[0]
        keys = jnp.broadcast_to(key, (batch,))
        return jnp.full((batch, 8), 0.5), jnp.full(batch, -(2**30) - 1), jnp.zeros(batch, bool), keys

    @nn.compact
    def __call__(self, carry, x):
        hidden, count, odd, keys = carry
        hidden, y = nn.GRUCell(8)(hidden, x + (count % 3 + odd)[:, None])
        return (hidden, count + 2**29 + 1, ~odd, jax.vmap(jax.random.fold_in)(keys, count)), y


def untrained(observation, action, encoder=None, core=None, **settings):
    small = {"hiddens": (16,), "channels": (4, 4), "recurrent_size": 8}
    settings, spaces = NetworkSettings(**small | settings), Spaces(observation, action)
    inference = Inference.of(Agent(settings, spaces, encoder, core))
    arrays = {name: abs(x) + 0.5 if "variance" in name else x for name, x in random_weights(inference.arrays).items()}
    return TrainedPolicy(inference, arrays, Progress(), {"spaces": asdict(spaces), "settings": asdict(settings)}, None)


def observe(parts, batch, step):
    rng = np.random.default_rng(step)

    def draw(part):
        if part.kind == "discrete":
            return rng.integers(*part.bounds, (batch, part.size), endpoint=True)
        if part.dtype == "float32":
            return 2 * rng.standard_normal((batch, part.size))
        return rng.integers(2 if part.kind == "mask" else 256, size=(batch, part.size))

    return [draw(part).astype(part.dtype).reshape(batch, *part.shape) for part in parts]


def expected_outputs(policy, parts, arrays):
    obs = nest(parts, arrays)
    value = [policy.value(obs)] if parts == policy.spaces.observation else []
    return [*flatten(policy.spaces.action, policy.act(obs)), *value]


def assert_exports(policy, parts=None):
    """Over several steps, with one episode that starts anew among them. Returns the names of inputs and outputs."""
    export(policy, Path("policy.onnx"))
    session, parts = start(Path("policy.onnx").read_bytes()), parts or policy.spaces.observation
    inputs, outputs = ([each.name for each in side] for side in (session.get_inputs(), session.get_outputs()))
    for batch in (1, 9):
        policy.reset()
        carry = [] if policy.blank_carry(batch) is None else [policy.blank_carry(batch)]
        for step in range(4):
            if carry and step == 3:
                carry[0][0] = 0
                policy.reset(np.arange(batch) == 0)
            arrays = observe(parts, batch, step)
            results = session.run(None, dict(zip(inputs, arrays + carry, strict=True)))
            carry = [results.pop()] if carry else []
            for ours, theirs in zip(results, expected_outputs(policy, parts, arrays), strict=True):
                assert (ours.shape, ours.dtype.kind) == (theirs.shape, theirs.dtype.kind)
                np.testing.assert_allclose(ours, theirs, **TOLERANCE)
    return inputs, outputs


NETWORKS = {
    "mlp": ((VECTOR,), CONTINUOUS, {"separate_critic": True, "reward_scale": 0.5, **NORMALISED}),
    "one-hot": ((CELL,), MULTI_DISCRETE, {"activation": "gelu"}),
    "nature": ((FRAMES,), DISCRETE, {"network": "nature", "activation": "relu"}),
    "grid": ((FRAMES,), CONTINUOUS, {"network": "grid"}),
    "small": ((FRAMES,), CONTINUOUS, {"network": "small", "activation": "silu", "state_dependent_std": True}),
    "resnet": ((FRAMES,), DISCRETE, {"network": "resnet", "activation": "elu"}),
    "resnet on odd sides": ((DEPTH,), DISCRETE, {"network": "resnet", "activation": "relu", **NORMALISED}),
    "gru": ((VECTOR,), CONTINUOUS, {"recurrent": "gru", "recurrent_layers": 2}),
    "stacked images": ((DEPTH,), CONTINUOUS, {"network": "resnet", "frame_stack": 3}),
    "own core": ((VECTOR,), CONTINUOUS, {"recurrent": "core", "core": CountingCell()}),
}


@pytest.mark.long
@pytest.mark.parametrize("name", NETWORKS)
def test_networks(name, here):
    observation, action, settings = NETWORKS[name]
    inputs, outputs = assert_exports(untrained(observation, action, **settings))
    remembers = "recurrent" in settings or "frame_stack" in settings
    assert (inputs, outputs) == (["obs"] + remembers * ["carry"], ["action", "value"] + remembers * ["next_carry"])


def test_structured_observations_and_actions_are_named_by_their_parts(here):
    settings = {"network": "small", "recurrent": "lstm", "separate_critic": True, "frame_stack": 2}
    inputs, outputs = assert_exports(untrained((MASK, JOINTS, CODES, CAMERA), MIXED, **settings))
    assert inputs == ["action_mask", "arm/0", "arm/1", "camera", "carry"]
    assert outputs == ["action.force", "action.keys/0", "action.keys/1", "value", "next_carry"]


def test_an_observation_may_have_the_name_of_an_output(here):
    parts = tuple(Part((name,), "vector", (2,), "float32") for name in ("action", "carry", "price", "value"))
    inputs, _ = assert_exports(untrained(parts, DISCRETE, recurrent="gru"))
    assert inputs == ["obs.action", "obs.carry", "price", "obs.value", "carry"]


def test_what_only_the_critic_sees_is_left_out_with_the_value(here):
    settings = {"actor_obs": ("arm",), "separate_critic": True, "recurrent": "gru"}
    policy = untrained((MASK, JOINTS, PRIVILEGED), MULTI_DISCRETE, **settings)
    assert assert_exports(policy, (MASK, JOINTS)) == (["action_mask", "arm/0", "carry"], ["action", "next_carry"])


WITHOUT_JAX = """
import json, sys
sys.modules.update(dict.fromkeys(["jax", "jaxlib", "cleanjax", "onnx"]))
import numpy as np, onnxruntime

session = onnxruntime.InferenceSession("policy.onnx")
steps, results = np.load("steps.npy"), []
carry = np.zeros((steps.shape[1], session.get_inputs()[-1].shape[1]), np.float32)
for obs in steps:
    action, value, carry = session.run(["action", "value", "next_carry"], {"obs": obs, "carry": carry})
    results.append([action.tolist(), value.tolist()])
json.dump(results, open("results.json", "w"))
"""


def assert_the_command_exports():
    assert exit_status(console.main, ["export", "run", "--output", "policy.onnx"]) is None
    policy = cleanjax.load_policy("run")
    parts = policy.spaces.observation
    steps = [observe(parts, 5, step) for step in range(3)]
    np.save("steps.npy", [obs for (obs,) in steps])
    Process("-c", WITHOUT_JAX).expect(0)
    for results, arrays in zip(json.loads(Path("results.json").read_text()), steps, strict=True):
        for ours, theirs in zip(results, expected_outputs(policy, parts, arrays), strict=True):
            np.testing.assert_allclose(ours, theirs, **TOLERANCE)


@pytest.mark.long
def test_a_trained_policy_runs_without_jax(here):
    train("ppo", "--env-id Pendulum-v1 --recurrent lstm --normalize-obs --smoke-test")
    assert_the_command_exports()


@pytest.mark.long
def test_an_own_encoder_and_core_export_without_their_code(here):
    own = {"encoder": OwnEncoder, "core": nn.GRUCell(8), "env_kwargs": {"sees": "first", "does": "box"}}
    cleanjax.train("toy_envs:Shapes", "impala", run_dir="run", smoke_test=True, **own)
    assert_the_command_exports()
