"""Trains Stable-Baselines3 or Sample Factory on one of `own_envs`, for `own_work.py`. It runs in the peer's Python."""

import json
import sys
from typing import Any

import gymnasium
import numpy as np
import own_envs

ENDLESS = 10**10


def stable_baselines3(mode: str, work: dict[str, Any]) -> None:
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

    vector = {"dummy": DummyVecEnv, "subproc": SubprocVecEnv}[mode]
    envs = vector([getattr(own_envs, work["env"])] * work["num_envs"])
    batch = work["num_envs"] * work["num_steps"]
    model = PPO(
        "CnnPolicy" if work["images"] else "MlpPolicy",
        envs,
        n_steps=work["num_steps"],
        batch_size=batch // work["num_minibatches"],
        n_epochs=work["update_epochs"],
        device="cpu",
    )
    while True:
        model.learn(batch, reset_num_timesteps=False)
        print(f"global_step={model.num_timesteps}", flush=True)


def make_for_sample_factory(name: str, *_: Any, **__: Any) -> gymnasium.Env:
    """It takes images with their channels first."""
    env = getattr(own_envs, name)()
    if len(env.observation_space.shape) == 3:
        env = gymnasium.wrappers.TransformObservation(env, lambda image: image.transpose(2, 0, 1))
        env.observation_space = gymnasium.spaces.Box(0, 255, (3, *env.observation_space.shape[:2]), np.uint8)
    return env


def sample_factory(mode: str, work: dict[str, Any]) -> None:
    from sample_factory.cfg.arguments import parse_full_cfg, parse_sf_args
    from sample_factory.envs.env_utils import register_env
    from sample_factory.train import run_rl

    workers = 1 if mode == "serial" else work["cores"]
    flags = {
        "env": work["env"],
        "device": "cpu",
        "train_dir": ".",
        "train_for_env_steps": ENDLESS,
        "serial_mode": mode == "serial",
        "async_rl": mode != "serial",
        "batched_sampling": True,
        "num_workers": workers,
        "worker_num_splits": 1,
        "num_envs_per_worker": work["num_envs"] // workers,
        "rollout": work["num_steps"],
        "batch_size": work["num_envs"] * work["num_steps"] // work["num_minibatches"],
        "num_batches_per_epoch": work["num_minibatches"],
        "num_epochs": work["update_epochs"],
        "normalize_input": False,
        "normalize_returns": False,
        "actor_critic_share_weights": not work["separate_critic"],
        "use_rnn": "recurrent" in work,
    }
    if work["images"]:
        flags |= {"encoder_conv_architecture": "convnet_atari", "nonlinearity": "relu", "obs_scale": 255}
    else:
        flags |= {"nonlinearity": "tanh"}
    if "recurrent" in work:
        flags |= {"rnn_type": work["recurrent"], "rnn_size": work["recurrent_size"], "recurrence": work["num_steps"]}
    words = [*(f"--{name}={value}" for name, value in flags.items()), "--encoder_mlp_layers", "64", "64"]
    register_env(work["env"], make_for_sample_factory)
    run_rl(parse_full_cfg(parse_sf_args(words)[0], words))


if __name__ == "__main__":
    peer = {"Stable-Baselines3": stable_baselines3, "Sample Factory": sample_factory}[sys.argv[1]]
    peer(sys.argv[2], json.loads(sys.argv[3]))
