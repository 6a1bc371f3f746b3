"""A search for PPO's settings with Optuna, which ends unpromising trials early. It needs `pip install optuna`.

python examples/optuna_study.py
"""

from functools import partial

import optuna

import cleanjax


def objective(env_id: str, steps: int, trial: optuna.Trial) -> float:
    pruned = False

    def report(update: cleanjax.Update) -> bool:
        nonlocal pruned
        # Unlike the mean of the last episodes to end, this one does not favour short episodes.
        if (score := update.metrics.get("charts/balanced_return")) is not None:
            trial.report(score, update.global_step)
            pruned = trial.should_prune()
        return not pruned

    result = cleanjax.train(
        env_id,
        "ppo",
        total_timesteps=steps,
        seed=trial.number,
        learning_rate=trial.suggest_float("learning_rate", 1e-5, 1e-2, log=True),
        ent_coef=trial.suggest_float("ent_coef", 1e-4, 1e-1, log=True),
        exp_name="study",
        quiet=True,
        callback=report,
    )
    if pruned:
        raise optuna.TrialPruned
    return cleanjax.evaluate(result.policy, episodes=20).mean_return


def new_study(steps: int) -> optuna.Study:
    pruner = optuna.pruners.MedianPruner(n_startup_trials=2, n_warmup_steps=steps // 3)
    return optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0), pruner=pruner)


def search(study: optuna.Study, env_id: str, steps: int, trials: int) -> None:
    # A trial with bad settings, or one that diverges, fails alone.
    study.optimize(partial(objective, env_id, steps), trials, catch=(cleanjax.UsageError, cleanjax.RunError))


if __name__ == "__main__":
    study = new_study(30_000)
    search(study, "CartPole-v1", 30_000, trials=12)
    print(f"The best return was {study.best_value:.1f}, with {study.best_params}")
