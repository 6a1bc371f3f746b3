"""The flags that every script has, in the groups that `--help` shows."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from cleanjax.networks.settings import NetworkSettings


@dataclass(frozen=True)
class TaskSettings:
    """Task"""

    env_id: str = "Breakout-v5"
    """An EnvPool or Gymnasium id, or module:Name for your own Gymnasium or PettingZoo environment."""
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    """Settings for the environment, as key=value pairs or JSON. They join those of the preset."""
    seed: int = 1
    """With --num-envs, this defines the experiment."""
    num_envs: int = 16
    """The number of environments on all hosts together."""
    num_steps: int = 32
    """The steps of each environment in one rollout."""
    concurrency: bool = True
    """Collect the next rollout while learning from this one, with a lag of exactly one update."""
    sampler_only: bool = False
    """Time acting alone: learn nothing, in a fresh folder."""
    init_from: Path | None = None
    """Start from the policy and optimiser moments in this run folder."""


@dataclass(frozen=True)
class LearningSettings:
    """Learning"""

    gamma: float = 0.99
    """The discount."""
    num_minibatches: int = 4
    """The gradient steps in one pass over a rollout."""
    learning_rate: float = 2.5e-4
    """The optimiser's starting rate."""
    anneal_lr: bool = True
    """Lower the rate linearly to zero over the run."""
    lr_schedule: dict[int, float] = field(default_factory=dict)
    """New rates from given updates on, as in 20000=5e-4 60000=1e-4."""
    adaptive_lr_kl: float | None = None
    """Scale the rate by 1.5 after each update whose mean KL is below half of this, or above twice it."""
    optimizer: Literal["adam", "rmsprop", "muon"] = "adam"
    """Muon takes the hidden layers and leaves the rest to Adam."""
    adam_betas: tuple[float, float] = (0.9, 0.999)
    """Adam's decay rates; the first is also Muon's momentum."""
    adam_eps: float = 1e-5
    """Adam's epsilon."""
    rmsprop_decay: float = 0.99
    """RMSProp's decay rate."""
    rmsprop_eps: float = 0.01
    """RMSProp's epsilon, outside the root."""
    max_grad_norm: float = 0.5
    """The bound on the gradient's norm; 0 is none."""
    vf_coef: float = 0.5
    """The weight of the value loss, which is half the squared error."""
    ent_coef: float = 0.01
    """The weight of the exploration loss."""
    ent_schedule: dict[int, float] = field(default_factory=dict)
    """New values of --ent-coef from given updates on."""
    exploration: Literal["entropy", "symmetric_kl"] = "entropy"
    """Reward entropy, or penalise the symmetric KL to the uniform policy."""
    schedule_start: int = 0
    """The step at which this run enters the schedules, when several runs share them."""
    schedule_length: int | None = None
    """The steps over which the rate anneals; None is the run's own."""


@dataclass(frozen=True)
class StopSettings:
    """When to stop"""

    total_timesteps: int = 50_000_000
    """Agent steps in all, as in 5e7, 50_000_000 or 50M. Give a larger number to extend a run."""
    train_for_seconds: float | None = None
    """Stop after this much time, counted over all resumptions."""
    target_return: float | None = None
    """Stop when the mean of the last 100 episodes reaches this."""
    smoke_test: bool = False
    """Do three tiny updates of the real thing, in a fresh folder."""
    stall_timeout: float = 300.0
    """Fail if an environment, or another host, does not answer for this many seconds."""


@dataclass(frozen=True)
class LayoutSettings:
    """Devices and hosts"""

    platform: Literal["auto", "cpu", "gpu", "tpu"] = "auto"
    """Insist on this kind of device."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of the products in an image encoder; auto is bfloat16 where the hardware has it. All else is float32."""
    actor_device_ids: tuple[int, ...] = (0,)
    """This process's devices that choose actions."""
    learner_device_ids: tuple[int, ...] = (0,)
    """This process's devices that learn; they may be actors too."""
    num_actor_threads: int = 1
    """Actor threads on each actor device."""
    local_num_envs: int | None = None
    """Environments in each actor thread: another way to say --num-envs."""
    async_batch_size: int | None = None
    """Split each thread's environments into pools of this size, which step while another is inferred."""
    env_workers: int | None = None
    """For each pool: EnvPool's threads (None: one a core), or Gymnasium's processes (None: no process)."""
    gradient_accumulation_steps: int = 1
    """Cut each minibatch into at least this many chunks. It changes memory and speed, nothing else."""
    distributed: bool = False
    """Join other processes: those of the next three flags, of a SLURM step, or of a TPU pod."""
    coordinator_address: str | None = None
    """HOST:PORT at which process 0 listens."""
    num_processes: int | None = None
    """How many processes there are."""
    process_id: int | None = None
    """This process's number, from 0."""


@dataclass(frozen=True)
class RecordSettings:
    """Preset, folder and logs"""

    preset: str | None = None
    """A named set of defaults."""
    exp_name: str | None = None
    """The experiment's name; None is the script's."""
    run_dir: Path | None = None
    """The run's folder; None is CLEANJAX_RUN_DIR, or else one under runs/."""
    allow_changed_code: bool = False
    """Resume a run although the script or the package has changed."""
    checkpoint_every_seconds: float = 300.0
    """The time between checkpoints."""
    log_frequency: int = 10
    """The updates between log points."""
    track: bool = False
    """Also log to Weights & Biases."""
    wandb_project_name: str = "cleanjax"
    """The Weights & Biases project."""
    wandb_entity: str | None = None
    """The Weights & Biases team."""
    capture_video: bool = False
    """Film the final policy into the folder's videos/."""
    save_model: bool = False
    """Export the final policy as one file, and score it on 10 episodes."""
    upload_model: bool = False
    """Upload the final policy, a video and a model card to the Hugging Face Hub."""
    hf_entity: str | None = None
    """The Hub user or organisation; None is the one who is logged in."""


@dataclass(frozen=True)
class Settings(RecordSettings, LayoutSettings, StopSettings, NetworkSettings, LearningSettings, TaskSettings):
    """A script's `Args` extends this with the flags of its algorithm."""

    @property
    def learns_whole_rollouts(self) -> bool:
        """Whether the loss needs all `num_steps + 1` rows of an environment at once, as V-trace does."""
        return False

    @property
    def learns_sequences(self) -> bool:
        return self.learns_whole_rollouts or self.recurrent is not None

    def problems(self) -> list[str]:
        """What is wrong with a script's own flags."""
        return []


OPERATIONAL = frozenset(
    field.name for group in (StopSettings, LayoutSettings, RecordSettings) for field in dataclasses.fields(group)
)
"""The settings that do not change what is learned, and so may change when a run resumes."""


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
