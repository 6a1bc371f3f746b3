"""The flags that every script has, in the groups that `--help` shows."""

import dataclasses
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

from cleanjax.networks.settings import NetworkSettings
from cleanjax.ranges import Count, Decay, Fraction, Index, Positive, Weight

T = TypeVar("T")
FAMILY_MAY_CHANGE = "family may change"


@dataclass(frozen=True)
class TaskSettings:
    """Task"""

    env_id: str = "Breakout-v5"
    """An EnvPool or Gymnasium id; module:name for your own class or factory; or suite::name for one in JAX."""
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    """Settings for the environment, as key=value pairs or JSON. They join those of the preset."""
    max_episode_steps: Count | None = None
    """Cut episodes at this length; None is the environment's own limit, if it has one."""
    seed: Index = 1
    """With --num-envs, this defines the experiment."""
    num_envs: Count = 16
    """The number of environments on all hosts together."""
    num_steps: Count = 32
    """The steps of each environment in one rollout."""
    concurrency: bool = True
    """Collect the next rollout while learning from this one, with a lag of exactly one update."""
    stagger: bool = False
    """Cut each environment's second episode at another point, so that episodes of one length do not stay in step."""
    sampler_only: bool = False
    """Time acting alone: learn nothing, in a fresh folder."""
    init_from: Path | None = None
    """Start from the policy and the optimiser's state in this run folder."""


@dataclass(frozen=True)
class LearningSettings:
    """Learning"""

    gamma: Fraction = 0.99
    """The discount."""
    num_minibatches: Count = 4
    """The gradient steps in one pass over a rollout."""
    learning_rate: Weight = 2.5e-4
    """The optimiser's starting rate."""
    anneal_lr: bool = True
    """Lower the rate linearly to zero over the run."""
    lr_schedule: dict[Count, Weight] = field(default_factory=dict)
    """New rates from given updates on, as in 20000=5e-4 60000=1e-4."""
    adaptive_lr_kl: Positive | None = None
    """Steer the rate so that each update moves the policy by about this KL divergence."""
    optimizer: Literal["adam", "rmsprop", "muon"] = "adam"
    """Muon takes the hidden layers and leaves the rest to Adam."""
    adam_betas: tuple[Decay, Decay] = (0.9, 0.999)
    """Adam's decay rates; the first is also Muon's momentum."""
    adam_eps: Positive = 1e-5
    """Adam's epsilon."""
    rmsprop_decay: Decay = 0.99
    """RMSProp's decay rate."""
    rmsprop_eps: Positive = 0.01
    """RMSProp's epsilon, outside the root."""
    max_grad_norm: Weight = 0.5
    """The bound on the gradient's norm; 0 is none."""
    vf_coef: Weight = 0.5
    """The weight of the value loss, which is half the squared error."""
    ent_coef: Weight = 0.01
    """The weight of the exploration loss."""
    ent_schedule: dict[Count, Weight] = field(default_factory=dict)
    """New values of --ent-coef from given updates on."""
    exploration: Literal["entropy", "symmetric_kl"] = "entropy"
    """Reward entropy, or penalise the symmetric KL to the uniform policy."""
    schedule_start: Index = 0
    """The step at which this run enters the schedules, when several runs share them."""
    schedule_length: Count | None = None
    """The steps over which the rate anneals; None is the run's own."""


@dataclass(frozen=True)
class StopSettings:
    """When to stop"""

    total_timesteps: Count = 50_000_000
    """Agent steps in all, as in 5e7, 50_000_000 or 50M. A larger number extends a named run."""
    train_for_seconds: Positive | None = None
    """Stop after this much time, counted over all resumptions."""
    target_return: float | None = None
    """Stop when the mean of 100 recent episodes reaches this, or with --eval-every, an evaluation's mean."""
    smoke_test: bool = False
    """Do three tiny updates of the real thing, in a fresh folder."""
    dry_run: bool = False
    """Check the settings and the sizes, for --num-processes if it is given, and train nothing."""
    stall_timeout: Positive = 300.0
    """Fail if an environment, or another host, does not answer for this many seconds."""


@dataclass(frozen=True)
class EvalSettings:
    """Evaluation during training"""

    eval_every: Count | None = None
    """Score the policy every this many steps, and at the end. That score then decides the best and the target."""
    eval_episodes: Count = 10
    """The episodes of each evaluation."""
    eval_env_kwargs: dict[str, Any] = field(default_factory=dict)
    """Changes to --env-kwargs for the evaluations, such as another split of the data."""
    eval_greedy: bool = False
    """Evaluate the most likely actions, and not sampled ones."""


@dataclass(frozen=True)
class LayoutSettings:
    """Devices and hosts"""

    platform: Literal["auto", "cpu", "gpu", "tpu"] = "auto"
    """Insist on this kind of device."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of the products in an image encoder; auto is bfloat16 where the hardware has it. All else is float32."""
    actor_device_ids: tuple[Index, ...] = (0,)
    """This process's devices that choose actions."""
    learner_device_ids: tuple[Index, ...] = (0,)
    """This process's devices that learn; they may be actors too."""
    num_actor_threads: Count = 1
    """Actor threads on each actor device."""
    local_num_envs: Count | None = None
    """Environments in each actor thread: another way to say --num-envs."""
    async_batch_size: Count | None = None
    """Split each thread's environments into pools of this size, which step while another is inferred."""
    env_workers: Index | None = None
    """For each pool: EnvPool's threads (None: as suits the task), or Gymnasium's processes (None: no process)."""
    gradient_accumulation_steps: Count = 1
    """Cut each minibatch into at least this many chunks. It changes memory and speed, nothing else."""
    distributed: bool = False
    """Join other processes: those of the next three flags, of a SLURM step, or of a TPU pod."""
    coordinator_address: str | None = None
    """HOST:PORT at which process 0 listens."""
    num_processes: Count | None = None
    """How many processes there are."""
    process_id: Index | None = None
    """This process's number, from 0."""


@dataclass(frozen=True)
class RecordSettings:
    """Preset, folder and logs"""

    preset: str | None = None
    """A named set of defaults, or a TOML file of your own."""
    exp_name: str | None = None
    """The experiment's name; None is the script's."""
    run_dir: Path | None = None
    """The run's folder; None is CLEANJAX_RUN_DIR, or else one under runs/."""
    resume: Path | None = None
    """Go on with the run in this folder, with the settings that it has stored."""
    fresh: bool = False
    """Start a new run, although an unfinished one has the same settings."""
    allow_changed_code: bool = False
    """Resume a run although the script or the package has changed. A named run keeps the defaults it began with."""
    checkpoint_every_seconds: Positive = 300.0
    """The time between checkpoints."""
    log_frequency: Count | None = None
    """The updates between log points; None is 1 at first, and grows to 10."""
    quiet: bool = False
    """Print no progress. train.log still gets it."""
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
    hf_public: bool = False
    """Make a new Hub repository public, and not private."""


@dataclass(frozen=True)
class Settings(
    RecordSettings, LayoutSettings, EvalSettings, StopSettings, NetworkSettings, LearningSettings, TaskSettings
):
    """A script's `Args` extends this with the flags of its algorithm."""

    @property
    def learns_whole_rollouts(self) -> bool:
        """Whether the loss needs all `num_steps + 1` rows of an environment at once, as V-trace does."""
        return False

    @property
    def learns_sequences(self) -> bool:
        return self.learns_whole_rollouts or self.recurrent is not None

    @property
    def sequence_length(self) -> int:
        """The consecutive steps of an environment that a loss sees at once."""
        if self.learns_whole_rollouts:
            return self.num_steps + 1
        return (self.bptt_length or self.num_steps) if self.recurrent else 1

    @property
    def shuffled_together(self) -> int:
        """The fewest environments whose steps, or whose sequences, divide among the minibatches."""
        return self.num_minibatches // (1 if self.learns_sequences else math.gcd(self.num_minibatches, self.num_steps))

    @property
    def stored_carries(self) -> int:
        """How many of a rollout's rows backpropagation starts from."""
        return 1 + (self.num_steps // self.bptt_length if self.bptt_length else 0)

    @property
    def traced(self) -> list[tuple[str, Any]]:
        """The settings that may be built into one of the package's programs."""
        return [item for item in vars(self).items() if item[0] not in OPERATIONAL and item[0] not in GIVEN_AS_DATA]

    def problems(self) -> list[str]:
        """What is wrong with a script's own flags, beyond the ranges that their types give."""
        return []


def _names(*groups: type) -> frozenset[str]:
    return frozenset(field.name for group in groups for field in dataclasses.fields(group))


OPERATIONAL = _names(StopSettings, EvalSettings, LayoutSettings, RecordSettings)
"""The settings that do not change what is learned, and so may change when a run resumes."""
GIVEN_AS_DATA = frozenset(
    {"seed", "env_id", "env_kwargs", "max_episode_steps", "init_from", "learning_rate", "ent_coef", "anneal_lr"}
    | {"stagger", "lr_schedule", "ent_schedule", "schedule_start", "schedule_length", "adaptive_lr_kl"}
)
"""The settings that reach a program as its arguments, or not at all."""


def by_family(default: T) -> T:
    """For a script's `Args`: a default that the environment's family may change. A plain one always holds."""
    return field(default=default, metadata={FAMILY_MAY_CHANGE: True})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
