"""Which environments each thread steps, which each device learns from, and whether those sizes divide."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

from cleanjax.config.settings import Settings

SMOKE_TEST_UPDATES = 3
# On an accelerator the emulator is the limit. More, smaller pools keep it busy while actions are chosen.
FEWEST_ENVS_PER_THREAD = 32
# A slow step holds up all the environments of its thread. More threads than this would mostly wait for the GIL.
THREADS_FOR_WORKERS = 4


@dataclass(frozen=True)
class Layout:
    """Environments have global indices. Each has one rollout column for each of its `agents`."""

    args: Settings
    actor_devices: int
    learner_devices: int
    """Both are counts, in each process."""
    agents: int = 1
    processes: int = 1
    process: int = 0

    @property
    def threads(self) -> int:
        """On all hosts."""
        return self.processes * self.actor_devices * self.args.num_actor_threads

    @property
    def learners(self) -> int:
        """On all hosts."""
        return self.processes * self.learner_devices

    @property
    def columns(self) -> int:
        return self.args.num_envs * self.agents

    @property
    def batch_size(self) -> int:
        return self.columns * self.args.num_steps

    @property
    def can_be_divided(self) -> bool:
        args = self.args
        sizes = (
            self.threads,
            self.learners,
            args.num_actor_threads,
            args.num_envs,
            args.num_steps,
            args.num_minibatches,
        )
        optional = (args.local_num_envs, args.async_batch_size, args.bptt_length)
        return all(size >= 1 for size in (*sizes, *optional) if size is not None)

    def pools(self) -> list[list[range]]:
        """For each of this process's actor threads, the environments of each of its pools."""
        per_thread = self.args.num_envs // self.threads
        threads = self._own(_split(range(self.args.num_envs), per_thread))
        return [_split(envs, self.args.async_batch_size or per_thread) for envs in threads]

    def learner_columns(self) -> list[range]:
        """For each of this process's learner devices."""
        return self._own(_split(range(self.columns), self.columns // self.learners))

    def fitted(self, given: Collection[str], accelerated: bool) -> Layout:
        """With the sizes that the `given` settings leave open. The default threads give way to a given size."""
        layout, args = self, self.args
        if "num_actor_threads" not in given:
            pool = args.async_batch_size or 1
            if args.local_num_envs or args.num_envs % (self.threads * pool):
                layout = self._with(num_actor_threads=1)
            elif accelerated and args.num_actor_threads > 1 and not (args.smoke_test or args.resume):
                doubled = 2 * self.threads
                if args.num_envs >= doubled * FEWEST_ENVS_PER_THREAD and not args.num_envs % (doubled * pool):
                    layout = self._with(num_actor_threads=2 * args.num_actor_threads)
        if args.smoke_test and "num_steps" not in given:
            layout = layout._with(num_steps=self._steps_multiple * -(-4 // self._steps_multiple))
        if "num_envs" not in given:
            if args.local_num_envs:
                layout = layout._with(num_envs=args.local_num_envs * layout.threads)
            elif args.smoke_test:
                layout = layout._with(num_envs=layout._envs_multiple)
        if args.smoke_test:
            layout = layout._with(total_timesteps=SMOKE_TEST_UPDATES * layout.batch_size, log_frequency=1)
        return layout

    def with_workers_shared_out(self, given: Collection[str]) -> Layout:
        """Divides a lone thread's worker processes, and its environments, among several threads."""
        args, workers = self.args, self.args.env_workers or 0
        chosen = "num_actor_threads" in given or args.local_num_envs or args.async_batch_size or args.resume
        if chosen or args.num_actor_threads > 1 or workers < THREADS_FOR_WORKERS:
            return self
        threads = math.gcd(THREADS_FOR_WORKERS, workers, args.num_envs // self.threads)
        return self._with(num_actor_threads=threads, env_workers=workers // threads)

    def problems(self) -> Iterator[str]:
        args = self.args
        if args.local_num_envs and args.local_num_envs * self.threads != args.num_envs:
            yield (
                f"--local-num-envs {args.local_num_envs} x {self.threads} actor threads is "
                f"{args.local_num_envs * self.threads}, but --num-envs is {args.num_envs}; give one of the two"
            )
        if args.num_envs % self._envs_multiple:
            pools = f" x pools of {args.async_batch_size}" if args.async_batch_size else ""
            minibatches = f" x {args.num_minibatches} minibatches of sequences" if args.learns_sequences else ""
            if not args.learns_sequences and (group := args.shuffled_together) > 1:
                minibatches = f" x groups of {group}, whose steps divide into {args.num_minibatches} minibatches"
            yield (
                f"--num-envs {args.num_envs} must divide among {self.threads} actor threads{pools}, and among "
                f"{self.learners} learner devices{minibatches}; try {_nearest(args.num_envs, self._envs_multiple)}"
            )
        if args.recurrent and args.bptt_length and args.num_steps % args.bptt_length:
            yield (
                f"--num-steps {args.num_steps} must be a multiple of --bptt-length {args.bptt_length}; "
                f"try {_nearest(args.num_steps, args.bptt_length)}"
            )
        if args.total_timesteps < self.batch_size:
            yield (
                f"--total-timesteps {args.total_timesteps} is below one batch of {self.columns} x "
                f"{args.num_steps} steps; give at least {self.batch_size}"
            )
        end = args.schedule_start + args.total_timesteps // self.batch_size * self.batch_size
        if args.anneal_lr and args.schedule_length and end - self.batch_size >= args.schedule_length:
            yield f"--schedule-length {args.schedule_length} would anneal the rate to 0 early; give at least {end}"

    @property
    def _envs_multiple(self) -> int:
        args = self.args
        columns = self.learners * args.shuffled_together
        return math.lcm(self.threads * (args.async_batch_size or 1), columns // math.gcd(columns, self.agents))

    @property
    def _steps_multiple(self) -> int:
        args = self.args
        return (args.bptt_length or 1) if args.recurrent else 1 if args.learns_sequences else args.num_minibatches

    def _with(self, **settings: Any) -> Layout:
        return replace(self, args=replace(self.args, **settings))

    def _own(self, ranges: list[range]) -> list[range]:
        count = len(ranges) // self.processes
        return ranges[self.process * count : (self.process + 1) * count]


def _split(whole: range, size: int) -> list[range]:
    return [whole[start : start + size] for start in range(0, len(whole), size)]


def _nearest(value: int, multiple: int) -> str:
    below = value // multiple * multiple
    return " or ".join(str(option) for option in (below, below + multiple) if option)
