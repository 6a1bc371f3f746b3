"""PBT on CartPole, from learning rates that are 25 to 200 times too low.

With only four generations, every member outside the best mutates, and by more than is usual. The same
population without PBT:

    python -m cleanjax.benchmark --command "python -m cleanjax.ppo_impala_atari --adaptive-lr-kl None" \
        --grid total-timesteps=81920 learning-rate=5e-6,1e-5,2e-5,4e-5
"""

from cleanjax.benchmark import Experiment, ParamGrid, Pbt, RunDescription

# An adaptive rate would do part of PBT's work.
COMMAND = "python -m cleanjax.ppo_impala_atari --env-id CartPole-v1 --adaptive-lr-kl None"
MEMBERS = ParamGrid([("seed", [1, 2, 3]), ("learning-rate", [5e-6, 1e-5, 2e-5, 4e-5])])
GENERATION_STEPS = 20_480

RUN_DESCRIPTION = RunDescription(
    "pbt_cartpole",
    [Experiment("ppo", COMMAND, MEMBERS.generate_params())],
    pbt=Pbt(
        mutate={"learning-rate": (1e-6, 1e-2)},
        total_steps=4 * GENERATION_STEPS,
        start_steps=GENERATION_STEPS,
        period_steps=GENERATION_STEPS,
        replace_fraction=0.25,
        mutation_rate=1.0,
        perturbation=(2.0, 4.0),
    ),
)
