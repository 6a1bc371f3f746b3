"""Sweeps on one machine or on SLURM, and reports. Runs are processes: nothing here imports JAX."""

from cleanjax.benchmark.plan.description import RunDescription
from cleanjax.benchmark.plan.experiments import Experiment, ParamGrid
from cleanjax.benchmark.plan.options import runner_argparser
from cleanjax.benchmark.plan.pbt import Pbt
from cleanjax.benchmark.sweep import run

__all__ = ["Experiment", "ParamGrid", "Pbt", "RunDescription", "run", "runner_argparser"]
