"""The settings from which a network is built, and rebuilt from a run's folder."""

from dataclasses import dataclass, fields
from typing import Any, Literal


@dataclass(frozen=True)
class NetworkSettings:
    """Network"""

    network: Literal["resnet", "nature", "small", "mlp"] = "mlp"
    """The encoder of images: IMPALA's ResNet, DQN's network, a small one, or none."""
    channels: tuple[int, ...] = (16, 32, 32)
    """The channels of each stage of the ResNet."""
    hiddens: tuple[int, ...] = (64, 64)
    """The sizes of the dense layers that end the encoder."""
    activation: Literal["relu", "elu", "tanh", "silu", "gelu"] = "tanh"
    """The encoder's activation."""
    weight_init: Literal["orthogonal", "lecun", "xavier", "he"] = "orthogonal"
    """How the hidden layers' weights start."""
    separate_critic: bool = False
    """Give the critic an encoder and a memory of its own."""
    recurrent: Literal["gru", "lstm"] | None = None
    """The kind of memory, if any."""
    recurrent_size: int = 128
    """The units in each recurrent layer."""
    recurrent_layers: int = 1
    """The number of recurrent layers."""
    bptt_length: int | None = None
    """Steps of backpropagation through time, from the actor's stored state; None is the whole rollout."""
    state_dependent_std: bool = False
    """Compute the spread of continuous actions from the observation."""
    initial_std: float = 1.0
    """The starting spread of continuous actions, where their bounds are -1 and 1."""
    normalize_obs: bool = False
    """Standardise each element of the observation by its running moments."""
    obs_clip: float = 10.0
    """The bound on standardised observations."""
    normalize_reward: bool = False
    """Divide rewards by the running deviation of the discounted return."""
    normalize_value: bool = False
    """Let the critic learn standardised targets."""
    reward_scale: float = 1.0
    """Multiply rewards by this, before any clipping."""
    reward_clip: float | None = None
    """The bound on the rewards that are learned from. Logged returns are never clipped."""

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "NetworkSettings":
        """From all of a run's settings."""
        names = {field.name for field in fields(NetworkSettings)} & stored.keys()
        values: dict[str, Any] = {n: tuple(stored[n]) if isinstance(stored[n], list) else stored[n] for n in names}
        return NetworkSettings(**values)
