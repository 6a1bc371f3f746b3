"""Scores a policy on whole episodes."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import Any

import numpy as np
from scipy.special import stdtrit

from cleanjax.atari57 import human_normalised
from cleanjax.envs.batch import EnvSpec
from cleanjax.envs.catalogue import open_envs
from cleanjax.errors import UsageError
from cleanjax.evaluation.playing import Player
from cleanjax.evaluation.policy import TrainedPolicy
from cleanjax.rl.seeds import evaluation_seeds

# One pool steps while the other is inferred.
POOLS = 2


def score(
    policy: TrainedPolicy,
    env: EnvSpec,
    episodes: int,
    *,
    seed: int = 0,
    greedy: bool = False,
    num_envs: int = 20,
    max_steps: int = 1_000_000,
) -> dict[str, Any]:
    """Each environment owes a fixed number of episodes. Taking the first to end would favour short ones."""
    envs = range(min(num_envs, episodes))
    owed = np.array([len(range(index, episodes, len(envs))) for index in envs])
    env_seeds = np.array(evaluation_seeds(seed, envs))
    with ExitStack() as stack:
        players = []
        for share in np.array_split(envs, min(POOLS, len(envs))):
            own = env_seeds[share].tolist()
            batch = stack.enter_context(closing(open_envs(env, own, policy.config["settings"]["env_workers"])))
            players.append((Player(policy, env, batch, own, greedy), owed[share].tolist()))
        playing = players
        while playing := [(player, debts) for player, debts in playing if _play_on(player, debts, max_steps)]:
            pass
    games = [
        game for player, debts in players for own, debt in zip(player.games, debts, strict=True) for game in own[:debt]
    ]
    returns, lengths = map(list, zip(*games, strict=True))
    mean = float(np.mean(returns))
    return {
        "env_id": env.env_id,
        "protocol": env.protocol,
        "update": policy.progress.update,
        "global_step": policy.progress.global_step,
        "episodes": episodes,
        "greedy": greedy,
        "seed": seed,
        "mean_return": mean,
        "interval": _interval(returns),
        "human_normalised": human_normalised(env.env_id, mean),
        "mean_length": float(np.mean(lengths)),
        "returns": returns,
    }


def describe(result: dict[str, Any]) -> str:
    words = [f"Mean return {result['mean_return']:,.2f}"]
    if result["interval"]:
        words.append("(95% interval {:,.2f} to {:,.2f})".format(*result["interval"]))
    actions = "greedy" if result["greedy"] else "sampled"
    words.append(f"over {result['episodes']} episodes of {result['env_id']}, with {actions} actions,")
    words.append(f"after {result['global_step']:,} steps.")
    if result["human_normalised"] is not None:
        words.append(f"Human-normalised: {result['human_normalised']:.2f}.")
    return " ".join(words)


def _play_on(player: Player, debts: Sequence[int], max_steps: int) -> bool:
    step = player.observe()
    if all(len(games) >= debt for games, debt in zip(player.games, debts, strict=True)):
        return False
    if player.lengths.max() > max_steps:
        raise UsageError(
            f"an episode has not ended after {max_steps:,} steps; give it a time limit, or raise --max-steps"
        )
    player.act(step)
    return True


def _interval(returns: Sequence[float]) -> list[float] | None:
    """Student's 95% interval for the mean."""
    if len(returns) < 2:
        return None
    half = stdtrit(len(returns) - 1, 0.975) * np.std(returns, ddof=1) / len(returns) ** 0.5
    return [float(np.mean(returns) - half), float(np.mean(returns) + half)]
