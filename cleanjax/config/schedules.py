"""The learning rate and the entropy coefficient, update by update."""

from cleanjax.config.settings import Settings


def scheduled(args: Settings, updates_done: int, batch_size: int) -> dict[str, float]:
    step = args.schedule_start + updates_done * batch_size
    length = args.schedule_length or args.schedule_start + args.total_timesteps // batch_size * batch_size
    update = step // batch_size + 1
    remaining = 1 - step / length if args.anneal_lr else 1.0
    return {
        "learning_rate": _stepwise(args.learning_rate, args.lr_schedule, update) * remaining,
        "ent_coef": _stepwise(args.ent_coef, args.ent_schedule, update),
    }


def _stepwise(start: float, changes: dict[int, float], update: int) -> float:
    reached = [first for first in changes if first <= update]
    return changes[max(reached)] if reached else start
