"""A peer's preset has its source's settings, whatever the defaults beneath it are."""

# ruff: noqa: C408

import pytest
from support import ALGORITHMS, script

from cleanjax import presets
from cleanjax.config.defaults import layered
from cleanjax.storage.identity import as_json, learned

# What a run is about, and what only counts beside a setting that is off.
NOT_A_METHOD = {"env_id", "seed", "max_episode_steps", "sampler_only", "init_from", "schedule_start"}
NOT_A_METHOD |= {"schedule_length", "recurrent_size", "recurrent_layers", "bptt_length", "kl_coef", "kl_target"}

PLAIN = dict(
    env_kwargs={}, concurrency=True, stagger=False, gamma=0.99, num_minibatches=4, anneal_lr=True, lr_schedule={},
    adaptive_lr_kl=None, optimizer="adam", adam_betas=[0.9, 0.999], adam_eps=1e-5, rmsprop_decay=0.99, rmsprop_eps=0.01,
    max_grad_norm=0.5, vf_coef=0.5, ent_coef=0.01, ent_schedule={}, exploration="entropy", network="mlp",
    channels=[16, 32, 32], hiddens=[64, 64], activation="tanh", weight_init="orthogonal", separate_critic=False,
    actor_obs=[], frame_stack=1, recurrent=None, state_dependent_std=False, initial_std=1.0, normalize_obs=False,
    obs_clip=10.0, normalize_reward=False, normalize_value=False, reward_scale=1.0, reward_clip=None, layer_norm=False,
    critic_learning_rate=None, std_learning_rate=None, anneal_ent_coef=False,
)  # fmt: skip
PPO = PLAIN | dict(
    num_steps=128, learning_rate=2.5e-4, update_epochs=4, gae_lambda=0.95, norm_adv=True, clip_coef=0.2,
    value_clip=None, target_kl=None, center_values=False,
)  # fmt: skip
ATARI = dict(network="resnet", hiddens=[256], activation="relu", reward_clip=1.0, num_envs=128)
NATURE = ATARI | dict(network="nature", hiddens=[512], env_kwargs={"episodic_life": True})
IMPALA = PLAIN | ATARI | dict(num_steps=20, learning_rate=6e-4, optimizer="rmsprop", max_grad_norm=40, vtrace_lambda=1)
CLEANRL = PPO | dict(concurrency=False, separate_critic=True, value_clip=0.2, num_envs=4)
ATARI_57 = dict(
    repeat_action_probability=0.25, full_action_space=True, episodic_life=False, noop_max=1, max_episode_steps=27_000
)
SAMPLE_FACTORY = PLAIN | dict(
    num_envs=32, num_steps=32, num_minibatches=1, update_epochs=1, learning_rate=1e-4, anneal_lr=False, adam_eps=1e-6,
    max_grad_norm=4.0, vf_coef=1.0, ent_coef=0.003, hiddens=[512, 512], activation="elu", normalize_obs=True,
    obs_clip=5.0, normalize_value=True, vtrace=False, gae_lambda=0.95, target_update_period=0, norm_adv=True,
    clip_coef=0.1, value_clip=1.0, kl_penalty=False, center_values=False,
)  # fmt: skip
# It leaves the encoder of images, and Atari's clipped rewards, to the family.
ENCODERS = {"device-grid": "grid", "pixels": "nature", "vizdoom": "small", "atari": "resnet"}

SOURCES = {
    ("ppo", "cleanba", "atari"): PPO | ATARI | dict(clip_coef=0.1, env_kwargs=ATARI_57),
    ("ppo", "cleanrl", "atari"): PPO | NATURE | dict(concurrency=False, num_envs=8, clip_coef=0.1, value_clip=0.1),
    ("ppo", "cleanrl", "discrete"): CLEANRL,
    ("ppo", "cleanrl", "continuous"): CLEANRL | dict(
        num_envs=1, num_steps=2048, num_minibatches=32, update_epochs=10, learning_rate=3e-4, ent_coef=0.0,
        normalize_obs=True, normalize_reward=True,
    ),
    ("impala", "cleanba", "atari"): IMPALA | dict(env_kwargs=ATARI_57),
    ("impala", "impala-paper", "atari"): IMPALA | dict(
        env_kwargs=dict(repeat_action_probability=0.0, full_action_space=False, episodic_life=True, noop_max=30)
    ),
    ("impala", "ba3c", "atari"): IMPALA | NATURE | dict(
        num_envs=384, num_steps=5, num_minibatches=1, optimizer="adam", adam_betas=[0.8, 0.75], learning_rate=1e-3,
        anneal_lr=False, lr_schedule={"20000": 5e-4, "60000": 1e-4}, ent_schedule={"40000": 0.005, "80000": 0.001},
        max_grad_norm=0.0,
    ),
    ("appo", "rllib-pong", "atari"): PLAIN | ATARI | dict(
        env_kwargs=dict(img_height=42, img_width=42, episodic_life=True), network="small", num_envs=16, num_steps=50,
        num_minibatches=1, update_epochs=2, learning_rate=5e-4, anneal_lr=False, max_grad_norm=10.0, vf_coef=1.0,
        vtrace=True, gae_lambda=1.0, target_update_period=16, norm_adv=False, clip_coef=0.3, value_clip=None,
        kl_penalty=False, center_values=False,
    ),
    **{
        ("appo", "sample-factory", family): SAMPLE_FACTORY
        | dict(network=ENCODERS.get(family, "mlp"), reward_clip=1.0 if family == "atari" else None)
        for family in presets.read("families")["families"]
    },
}  # fmt: skip


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_setting_of_every_peers_preset_is_its_sources(algorithm):
    peers = {name: preset for name, preset in presets.named(algorithm).items() if name != "fast"}
    assert peers
    for name, preset in peers.items():
        cases = [([], family) for family in preset.get("families", presets.read("families")["families"])]
        cases += [([kind], "device") for kind in ("discrete", "continuous") if "families" not in preset]
        for beneath, family in cases:
            settings = as_json(layered(script(algorithm).Args, algorithm, [*beneath, family], {"preset": name}))
            method = {setting: settings[setting] for setting in learned(settings) if setting not in NOT_A_METHOD}
            assert method == SOURCES[algorithm, name, family], (name, family)
