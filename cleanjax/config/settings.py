"""The flags that every script has, in the groups that `--help` shows."""

import dataclasses
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from cleanjax.networks.settings import NetworkSettings
from cleanjax.ranges import Count, Decay, Fraction, Index, Positive, Weight

FAMILY_MAY_CHANGE = "family may change"


@dataclass(frozen=True)
class TaskSettings:
    """Task"""

    env_id: str = "Breakout-v5"
    """The environment: an EnvPool or Gymnasium id, module:name for your own class or function, or suite::name for
    one that is written in JAX."""
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    """Arguments for the environment, as key=value pairs or JSON. They are added to those of the preset."""
    max_episode_steps: Count | None = None
    """Truncate episodes after this many steps. None keeps the environment's own time limit, if it has one."""
    seed: Index = 1
    """The random seed. The same seed and --num-envs give the same experiment on any devices."""
    num_envs: Count = 16
    """The number of parallel environments, on all hosts together."""
    num_steps: Count = 32
    """The number of steps that each environment takes in one rollout."""
    concurrency: bool = True
    """Collect the next rollout while learning from this one. The policy lag is then exactly one update."""
    stagger: bool = False
    """Cut one early episode short at a different point in each environment, so that episodes of a fixed length do
    not all run in step."""
    sampler_only: bool = False
    """Measure the speed of acting alone. The run learns nothing, and gets a new folder."""
    init_from: Path | None = None
    """Start from the policy and the optimiser state of the run in this folder."""


@dataclass(frozen=True)
class LearningSettings:
    """Learning"""

    gamma: Fraction = 0.99
    """The discount factor."""
    num_minibatches: Count = 4
    """The number of minibatches, and so of gradient steps, in each epoch."""
    learning_rate: Weight = 2.5e-4
    """The learning rate at the start of the run."""
    critic_learning_rate: Weight | None = None
    """A separate learning rate for the critic, which --adaptive-lr-kl leaves alone. With None, the critic learns at
    the actor's rate."""
    std_learning_rate: Weight | None = None
    """A separate learning rate for the standard deviation of continuous actions, which --adaptive-lr-kl leaves
    alone. With None, it learns at the actor's rate."""
    anneal_lr: bool = True
    """Lower the learning rates linearly to zero over the run."""
    lr_schedule: dict[Count, Weight] = field(default_factory=dict)
    """Change --learning-rate at the given updates, as in 20000=5e-4 60000=1e-4."""
    adaptive_lr_kl: Positive | None = None
    """Raise or lower the learning rate so that each update changes the policy by about this KL divergence."""
    optimizer: Literal["adam", "rmsprop", "muon"] = "adam"
    """The optimiser. Muon trains the hidden layers' weights, and leaves the other parameters to Adam."""
    adam_betas: tuple[Decay, Decay] = (0.9, 0.999)
    """Adam's two decay rates. The first is also Muon's momentum."""
    adam_eps: Positive = 1e-5
    """Adam's epsilon."""
    rmsprop_decay: Decay = 0.99
    """RMSProp's decay rate."""
    rmsprop_eps: Positive = 0.01
    """RMSProp's epsilon, which is added outside the square root."""
    max_grad_norm: Weight = 0.5
    """Clip the gradient to this norm. A value of 0 turns clipping off."""
    vf_coef: Weight = 0.5
    """The weight of the value loss, which is half the squared error."""
    ent_coef: Weight = 0.01
    """The weight of the entropy bonus, or of the penalty that --exploration chooses."""
    anneal_ent_coef: bool = False
    """Lower that weight linearly to zero over the run."""
    ent_schedule: dict[Count, Weight] = field(default_factory=dict)
    """Change --ent-coef at the given updates, as in 40000=0.005."""
    exploration: Literal["entropy", "symmetric_kl"] = "entropy"
    """How exploration is encouraged: by a bonus for entropy, or by a penalty on the symmetric KL divergence from the
    uniform distribution (the standard normal one, for continuous actions)."""
    schedule_start: Index = 0
    """The step of the schedules at which this run starts, when several runs continue one another."""
    schedule_length: Count | None = None
    """The number of steps over which the learning rates and --ent-coef anneal. None is the length of the run."""


@dataclass(frozen=True)
class StopSettings:
    """When to stop"""

    total_timesteps: Count = 50_000_000
    """The number of agent steps to train for, as in 5e7, 50_000_000 or 50M. A larger number extends the run in
    --run-dir."""
    train_for_seconds: Positive | None = None
    """Stop after this much training time, including the time before any resumption."""
    target_return: float | None = None
    """Stop when the mean return of 100 recent episodes reaches this. With --eval-every, the mean of an evaluation
    decides."""
    smoke_test: bool = False
    """Check that everything works with three tiny updates, in a new folder."""
    dry_run: bool = False
    """Check the settings and train nothing. Give --num-processes to check the sizes for several hosts."""
    stall_timeout: Positive = 300.0
    """Fail if an environment, or another host, does not answer for this many seconds."""


@dataclass(frozen=True)
class EvalSettings:
    """Evaluation during training"""

    eval_every: Count | None = None
    """Evaluate the policy every this many steps, and at the end. That score then chooses the best policy, and
    decides whether --target-return is reached."""
    eval_episodes: Count = 10
    """The number of episodes in each evaluation."""
    eval_env_kwargs: dict[str, Any] = field(default_factory=dict)
    """Changes to --env-kwargs for the evaluations, such as another split of the data."""
    eval_greedy: bool = False
    """Evaluate with the most likely actions instead of sampled ones."""


@dataclass(frozen=True)
class LayoutSettings:
    """Devices and hosts"""

    platform: Literal["auto", "cpu", "gpu", "tpu"] = "auto"
    """Refuse to start without this kind of device. With auto, JAX chooses."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """The type in which an image encoder multiplies. With auto, it is bfloat16 where the hardware supports that.
    Everything else is computed in float32."""
    actor_device_ids: tuple[Index, ...] = (0,)
    """The devices of this process that choose actions."""
    learner_device_ids: tuple[Index, ...] = (0,)
    """The devices of this process that learn. They may be actor devices too."""
    num_actor_threads: Count = 1
    """The number of actor threads on each actor device."""
    local_num_envs: Count | None = None
    """The number of environments in each actor thread. Give either this or --num-envs."""
    async_batch_size: Count | None = None
    """Split each thread's environments into pools of this size, so that some step while the policy chooses actions
    for another."""
    env_workers: Index | None = None
    """The number of threads (EnvPool) or processes (Gymnasium and PettingZoo) that step each pool. With None,
    EnvPool gets as many as suit the task, and the others step in the actor's thread."""
    gradient_accumulation_steps: Count = 1
    """Split each minibatch into at least this many chunks, to save memory. The result is the same."""
    distributed: bool = False
    """Train together with other processes: those that the next three flags describe, those of a SLURM step, or those
    of a TPU pod."""
    coordinator_address: str | None = None
    """The HOST:PORT at which process 0 listens for the others."""
    num_processes: Count | None = None
    """The number of processes that train together."""
    process_id: Index | None = None
    """The number of this process, counted from 0."""


@dataclass(frozen=True)
class RecordSettings:
    """Preset, folder and logs"""

    preset: str | None = None
    """The name of a built-in set of settings, or the path of your own TOML file."""
    exp_name: str | None = None
    """The experiment's name in folders and reports. None is the script's name."""
    run_dir: Path | None = None
    """The run's folder. With None it is CLEANJAX_RUN_DIR, or else a folder under runs/."""
    resume: Path | None = None
    """Resume the run in this folder, with the settings that are stored there."""
    fresh: bool = False
    """Start a new run, even if an unfinished one has the same settings."""
    allow_changed_code: bool = False
    """Resume a run although the script or the package has changed. A run in --run-dir keeps the defaults that it
    began with."""
    checkpoint_every_seconds: Positive = 300.0
    """The number of seconds between checkpoints."""
    log_frequency: Count | None = None
    """Log the metrics every this many updates. With None, that is every update at first and every tenth later."""
    quiet: bool = False
    """Print no progress. It is still written to train.log."""
    track: bool = False
    """Also log to Weights & Biases."""
    wandb_project_name: str = "cleanjax"
    """The Weights & Biases project."""
    wandb_entity: str | None = None
    """The Weights & Biases team."""
    capture_video: bool = False
    """Record a video of the final policy, in videos/ in the run's folder."""
    save_model: bool = False
    """Export the final policy as one file, and evaluate it on 10 episodes."""
    upload_model: bool = False
    """Upload the final policy, a video and a model card to the Hugging Face Hub."""
    hf_entity: str | None = None
    """The user or organisation on the Hub. None is the user who is logged in."""
    hf_public: bool = False
    """Make a new repository on the Hub public instead of private."""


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
    | {"anneal_ent_coef", "critic_learning_rate", "std_learning_rate"}
)
"""The settings that reach a program as its arguments, or not at all."""


def by_family[T](default: T) -> T:
    """For a script's `Args`: a default that the environment's family may change. A plain one always holds."""
    return field(default=default, metadata={FAMILY_MAY_CHANGE: True})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
