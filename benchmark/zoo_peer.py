"""Stable-Baselines3's PPO with the settings that its Zoo (Raffin 2020) has tuned for a task. Prints one JSON line.

    python benchmark/zoo_peer.py LunarLander-v3 --seed 1

Run it in an environment that has `stable-baselines3`, `gymnasium[mujoco]` and `box2d`.
"""

import argparse
import json
import time

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

ZOO = {
    "LunarLander-v3": {
        "envs": 16,
        "n_steps": 1024,
        "n_epochs": 4,
        "gamma": 0.999,
        "gae_lambda": 0.98,
        "ent_coef": 0.01,
    },
    "HalfCheetah-v4": {
        "envs": 1,
        "normalised": True,
        "n_steps": 512,
        "n_epochs": 20,
        "gamma": 0.98,
        "gae_lambda": 0.92,
        "ent_coef": 0.000401762,
        "learning_rate": 2.0633e-05,
        "clip_range": 0.1,
        "max_grad_norm": 0.8,
        "vf_coef": 0.58096,
        "policy_kwargs": {
            "net_arch": [256, 256],
            "activation_fn": torch.nn.ReLU,
            "log_std_init": -2,
            "ortho_init": False,
        },
    },
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("env_id", choices=ZOO)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--steps", type=int, default=1_000_000)
    args = parser.parse_args()

    settings = dict(ZOO[args.env_id])
    envs = make_vec_env(args.env_id, settings.pop("envs"), args.seed)
    if settings.pop("normalised", False):
        envs = VecNormalize(envs, gamma=settings["gamma"])
    model = PPO("MlpPolicy", envs, batch_size=64, seed=args.seed, device="cpu", **settings)
    start = time.monotonic()
    model.learn(args.steps)
    seconds = time.monotonic() - start

    if isinstance(envs, VecNormalize):
        envs.training = False
    score, _ = evaluate_policy(model, envs, n_eval_episodes=100)
    print(json.dumps({"steps": model.num_timesteps, "seconds": seconds, "score": float(score)}))


if __name__ == "__main__":
    main()
