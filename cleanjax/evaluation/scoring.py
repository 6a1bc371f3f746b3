"""Scores a policy on whole episodes."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from statistics import fmean, stdev

import numpy as np

from cleanjax.atari57 import human_normalised
from cleanjax.envs.batch import EnvBatch, EnvSpec
from cleanjax.envs.catalogue import open_envs, steps_in_background
from cleanjax.evaluation.playing import Player, with_limit
from cleanjax.evaluation.policy import TrainedPolicy
from cleanjax.rl.seeds import evaluation_seeds
from cleanjax.storage.progress import mean_info


@dataclass(frozen=True)
class Score:
    """What `cleanjax.evaluate` returns, and `cleanjax eval --json` prints."""

    env_id: str
    """The environment that was played."""
    protocol: str
    """The environment's settings that matter when scores are compared, such as Atari's sticky actions."""
    update: int
    """The update that the policy is from."""
    global_step: int
    """The steps that the policy was trained for."""
    episodes: int
    """The number of episodes."""
    greedy: bool
    """Whether the actions were the most likely ones."""
    seed: int
    """The seed of the evaluation."""
    mean_return: float
    """The mean of the episodes' returns."""
    interval: list[float] | None
    """Student's 95% interval for that mean."""
    human_normalised: float | None
    """For a game of Atari-57, the mean on a scale where random play is 0 and a human is 1."""
    mean_length: float
    """The mean number of steps in an episode."""
    returns: list[float] = field(repr=False)
    """The return of each episode."""
    info: dict[str, float]
    """The mean of each number in the `info` of an episode's last step."""
    cut_episodes: int
    """The number of episodes that were truncated at `max_steps`. They count as far as they came."""
    max_steps: int | None
    """The limit on an episode's steps that the evaluation added, if any."""

    @property
    def metrics(self) -> dict[str, float]:
        infos = {f"eval/info/{name}": value for name, value in self.info.items()}
        return {"eval/mean_return": self.mean_return, "eval/mean_length": self.mean_length} | infos

    def __str__(self) -> str:
        words = [f"Mean return {readable(self.mean_return)}"]
        if self.interval:
            words.append("(95% interval {} to {})".format(*map(readable, self.interval)))
        actions = "greedy" if self.greedy else "sampled"
        words.append(f"over {self.episodes} episodes of {self.env_id}, with {actions} actions,")
        words.append(f"after {self.global_step:,} steps.")
        if self.human_normalised is not None:
            words.append(f"Human-normalised: {self.human_normalised:.2f}.")
        if self.cut_episodes:
            words.append(f"{self.cut_episodes} of the episodes were cut at the limit of {self.max_steps:,} steps.")
        return "\n".join([" ".join(words), *(f"  info/{name}: {readable(x)}" for name, x in self.info.items())])


def readable(number: float) -> str:
    """With at least three significant digits."""
    return f"{number:,.2f}" if 1 <= abs(number) < 1e12 or number == 0 else f"{number:#.3g}"


def score(
    policy: TrainedPolicy,
    env: EnvSpec,
    episodes: int,
    *,
    seed: int = 0,
    greedy: bool = False,
    num_envs: int = 20,
    max_steps: int | None = None,
    open_batch: Callable[..., EnvBatch] = open_envs,
) -> Score:
    """Each environment plays a number of episodes that is fixed beforehand. The first to end would be the short."""
    limited, limit = with_limit(env, policy, max_steps)
    envs = range(min(num_envs, episodes))
    quotas = np.array([len(range(index, episodes, len(envs))) for index in envs])
    env_seeds = np.array(evaluation_seeds(seed, envs))
    trained_with = policy.config["settings"]
    workers = trained_with["env_workers"] and trained_with["env_workers"] * trained_with["num_actor_threads"]
    # A second pool can step while the first is inferred, but it doubles the calls to the policy.
    pools = 2 if steps_in_background(env, workers) and not env.steps_quickly else 1
    with ExitStack() as stack:
        players = []
        for pool in np.array_split(envs, min(pools, len(envs))):
            own = env_seeds[pool].tolist()
            batch = stack.enter_context(closing(open_batch(limited, own, workers)))
            players.append((Player(policy, env, batch, own, greedy), quotas[pool].tolist()))
        playing = players
        while playing := [each for each in playing if _play_on(*each)]:
            pass
    games = [game for player, own in players for each, n in zip(player.games, own, strict=True) for game in each[:n]]
    returns = [game.score for game in games]
    return Score(
        env_id=env.env_id,
        protocol=env.protocol,
        update=policy.progress.update,
        global_step=policy.progress.global_step,
        episodes=episodes,
        greedy=greedy,
        seed=seed,
        mean_return=fmean(returns),
        interval=_interval(returns),
        human_normalised=human_normalised(env.env_id, fmean(returns)),
        mean_length=fmean(game.length for game in games),
        returns=returns,
        info=mean_info(game.info for game in games),
        cut_episodes=sum(game.length == limit for game in games),
        max_steps=limit,
    )


def _play_on(player: Player, quotas: list[int]) -> bool:
    step = player.observe()
    if all(len(games) >= quota for games, quota in zip(player.games, quotas, strict=True)):
        return False
    player.act(step)
    return True


def _interval(returns: list[float]) -> list[float] | None:
    from scipy.special import stdtrit  # Slow to import, and most runs score nothing.

    if len(returns) < 2 or not np.isfinite(returns).all():
        return None
    half = float(stdtrit(len(returns) - 1, 0.975)) * stdev(returns) / len(returns) ** 0.5
    return [fmean(returns) - half, fmean(returns) + half]
