"""Times one run of Rejax or PureJaxRL, in a Python that has it, and prints JSON. `speed.py` starts it.

python jax_peer.py rejax|FOLDER_WITH_PUREJAXRLS_PPO SETTINGS_AS_JSON
"""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import jax


def purejaxrl(folder: str, work: dict[str, Any]) -> Callable[[jax.Array], jax.Array]:
    sys.path.insert(0, folder)
    from ppo import make_train

    names = ("num_envs", "num_steps", "num_minibatches", "update_epochs", "total_timesteps", "activation")
    config = {name.upper(): work[name] for name in names}
    config |= {"ENV_NAME": work["env_id"].removeprefix("gymnax::"), "LR": work["learning_rate"]}
    config |= {"GAMMA": 0.99, "GAE_LAMBDA": 0.95, "CLIP_EPS": 0.2, "ENT_COEF": 0.01, "VF_COEF": 0.5}
    train = make_train(config | {"MAX_GRAD_NORM": 0.5, "ANNEAL_LR": True})
    # The mean of each environment's last whole episode.
    return lambda key: train(key)["metrics"]["returned_episode_returns"][-1, -1].mean()


def playground(name: str) -> Any:
    """A task of MuJoCo Playground as a gymnax environment, which is what Rejax takes."""
    from gymnax.environments import environment, spaces
    from mujoco_playground import registry

    task = registry.load(name, config_overrides={"impl": "jax"})
    limit = registry.get_default_config(name).episode_length

    class Task(environment.Environment):
        default_params = environment.EnvParams(limit)

        def reset_env(self, key: jax.Array, params: Any) -> tuple:
            state = task.reset(key)
            return state.obs, (state, 0)

        def step_env(self, key: jax.Array, carried: tuple, action: jax.Array, params: Any) -> tuple:
            state, steps = task.step(carried[0], action), carried[1] + 1
            return state.obs, (state, steps), state.reward, (state.done != 0) | (steps >= limit), {}

        def action_space(self, params: Any) -> Any:
            return spaces.Box(-1.0, 1.0, (task.action_size,))

        def observation_space(self, params: Any) -> Any:
            return spaces.Box(-jax.numpy.inf, jax.numpy.inf, (task.observation_size,))

    return Task()


def rejax(work: dict[str, Any]) -> Callable[[jax.Array], Any]:
    from rejax import PPO

    suite, name = work["env_id"].split("::")
    algorithm = PPO.create(
        **{name: work[name] for name in ("num_envs", "num_steps", "num_minibatches", "learning_rate")},
        env=playground(name) if suite == "playground" else name,
        num_epochs=work["update_epochs"],
        total_timesteps=work["total_timesteps"],
        eval_freq=work["total_timesteps"],
        skip_initial_evaluation=True,
        max_grad_norm=0.5,
        agent_kwargs={"activation": work["activation"]},
    )
    # Without its evaluation, which the others do not make. The sum keeps the compiler from dropping the training.
    silent = algorithm.replace(eval_callback=lambda *_: 0)
    return lambda key: sum(leaf.sum() for leaf in jax.tree.leaves(silent.train(key)[0].actor_ts.params))


def main(peer: str, work: dict[str, Any]) -> None:
    train = rejax(work) if peer == "rejax" else purejaxrl(peer, work)
    keys = jax.random.PRNGKey(work.get("seed", 1))
    if seeds := work.get("seeds"):
        train, keys = jax.vmap(train), jax.random.split(keys, seeds)
    started = time.monotonic()
    program = jax.jit(train).lower(keys).compile()
    compiled = time.monotonic()
    score = float(program(keys).mean())
    print(json.dumps({"compiling": compiled - started, "training": time.monotonic() - compiled, "score": score}))


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]))
