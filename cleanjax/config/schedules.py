"""The learning rates and the entropy coefficient, update by update."""

from cleanjax.config.settings import Settings


def scheduled(args: Settings, updates_done: int, batch_size: int) -> dict[str, float]:
    step = args.schedule_start + updates_done * batch_size
    length = args.schedule_length or args.schedule_start + args.total_timesteps // batch_size * batch_size
    update = step // batch_size + 1
    remaining = 1 - step / length
    rates = {
        "learning_rate": _stepwise(args.learning_rate, args.lr_schedule, update),
        "critic_learning_rate": args.critic_learning_rate,
        "std_learning_rate": args.std_learning_rate,
    }
    coefs = {name: rate * (remaining if args.anneal_lr else 1) for name, rate in rates.items() if rate is not None}
    ent_coef = _stepwise(args.ent_coef, args.ent_schedule, update)
    return coefs | {"ent_coef": ent_coef * (remaining if args.anneal_ent_coef else 1)}


def _stepwise(start: float, changes: dict[int, float], update: int) -> float:
    reached = [first for first in changes if first <= update]
    return changes[max(reached)] if reached else start
