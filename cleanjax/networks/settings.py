"""The settings from which a network is built, and rebuilt from a run's folder."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal

from cleanjax.ranges import Count, Positive
from cleanjax.rl.spaces import Part


@dataclass(frozen=True)
class NetworkSettings:
    """Network"""

    network: Literal["resnet", "nature", "small", "grid", "mlp"] = "mlp"
    """The encoder for images: IMPALA's ResNet, the Nature CNN, a smaller CNN, one convolution for a grid of cells,
    or an MLP on the flattened image."""
    channels: tuple[Count, ...] = (16, 32, 32)
    """The number of channels in each stage of the ResNet."""
    hiddens: tuple[Count, ...] = (64, 64)
    """The sizes of the dense layers that end the encoder."""
    activation: Literal["relu", "elu", "tanh", "silu", "gelu"] = "tanh"
    """The encoder's activation function."""
    layer_norm: bool = False
    """Apply layer normalisation to each dense layer of the encoder, before its activation."""
    weight_init: Literal["orthogonal", "lecun", "xavier", "he"] = "orthogonal"
    """How the hidden layers' weights are initialised."""
    separate_critic: bool = False
    """Give the critic an encoder and a recurrent core of its own."""
    actor_obs: tuple[str, ...] = ()
    """The keys of a dictionary observation that the actor sees. By default it sees all but privileged_state. The
    critic sees every key."""
    frame_stack: Count = 1
    """Show the network this many of the latest observations. On Atari it replaces the usual 4."""
    recurrent: Literal["gru", "lstm", "core"] | None = None
    """Add a recurrent core after the encoder. The value core stands for your own module, given in Python as core=."""
    recurrent_size: Count = 128
    """The number of units in each recurrent layer."""
    recurrent_layers: Count = 1
    """The number of recurrent layers."""
    bptt_length: Count | None = None
    """Truncate backpropagation through time to this many steps. None is the whole rollout."""
    state_dependent_std: bool = False
    """Compute the standard deviation of continuous actions from the observation."""
    initial_std: Positive = 1.0
    """The initial standard deviation of continuous actions, on a scale where their bounds are -1 and 1."""
    normalize_obs: bool = False
    """Standardise each element of the observation with its running mean and standard deviation."""
    obs_clip: Positive = 10.0
    """Clip standardised observations to this bound."""
    normalize_reward: bool = False
    """Divide rewards by the running standard deviation of the discounted return."""
    normalize_value: bool = False
    """Train the critic on standardised targets, with PopArt."""
    reward_scale: Positive = 1.0
    """Multiply rewards by this, before any clipping."""
    reward_clip: Positive | None = None
    """Clip the rewards that are learned from to this bound. Logged returns are never clipped."""

    @staticmethod
    def among(settings: Mapping[str, Any]) -> NetworkSettings:
        """From all of a run's settings, also as JSON gives them."""
        own = {field.name: settings[field.name] for field in fields(NetworkSettings) if field.name in settings}
        values: dict[str, Any] = {name: tuple(x) if isinstance(x, list) else x for name, x in own.items()}
        return NetworkSettings(**values)

    def actor_sees(self, part: Part) -> bool:
        return not self.actor_obs or part.kind == "mask" or any(is_under(part, key) for key in self.actor_obs)


def is_under(part: Part, key: str) -> bool:
    """An observation whose mask comes from elsewhere is wrapped as "observation", which the user need not know."""
    return f"{part.name}/".startswith((f"{key}/", f"observation/{key}/"))
