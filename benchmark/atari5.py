"""The `fast` preset for 1M steps on the five games that predict the median of Atari-57.

The games are from Aitchison et al. 2022, arXiv 2210.02019.
"""

from cleanjax.benchmark import Experiment, ParamGrid, RunDescription

COMMAND = "python -m cleanjax.ppo_impala_atari --preset fast --total-timesteps 1M"
GAMES = ["BattleZone-v5", "DoubleDunk-v5", "NameThisGame-v5", "Phoenix-v5", "Qbert-v5"]
GRID = ParamGrid([("env-id", GAMES), ("seed", [1])])

RUN_DESCRIPTION = RunDescription("atari5", [Experiment("ppo", COMMAND, GRID.generate_params())])
