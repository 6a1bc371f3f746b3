"""Which environments each thread steps, and which each device learns from."""

from dataclasses import dataclass

from cleanjax.config.settings import Settings


@dataclass(frozen=True)
class Layout:
    """Environments have global indices. Each has one rollout column for each of its `agents`."""

    args: Settings
    agents: int = 1
    processes: int = 1
    process: int = 0

    @property
    def threads(self) -> int:
        """On all hosts."""
        return self.processes * len(self.args.actor_device_ids) * self.args.num_actor_threads

    @property
    def learners(self) -> int:
        """On all hosts."""
        return self.processes * len(self.args.learner_device_ids)

    @property
    def columns(self) -> int:
        return self.args.num_envs * self.agents

    @property
    def batch_size(self) -> int:
        return self.columns * self.args.num_steps

    def pools(self) -> list[list[range]]:
        """For each of this process's actor threads, the environments of each of its pools."""
        per_thread = self.args.num_envs // self.threads
        threads = self._own(_split(range(self.args.num_envs), per_thread))
        return [_split(envs, self.args.async_batch_size or per_thread) for envs in threads]

    def learner_columns(self) -> list[range]:
        """For each of this process's learner devices."""
        return self._own(_split(range(self.columns), self.columns // self.learners))

    def _own(self, shares: list[range]) -> list[range]:
        count = len(shares) // self.processes
        return shares[self.process * count : (self.process + 1) * count]


def _split(whole: range, size: int) -> list[range]:
    return [whole[start : start + size] for start in range(0, len(whole), size)]
