import csv
import importlib
import runpy
import signal
from pathlib import Path

import pytest
from sweep_support import eventually, read_lines

from cleanjax.benchmark import runner_argparser
from cleanjax.benchmark.launcher import main
from cleanjax.benchmark.plan.options import SweepOptions
from cleanjax.cli.flags import parse_flags

FOLDER = Path(__file__).parents[3] / "benchmark"
DESCRIPTIONS = sorted(path.name for path in FOLDER.glob("*.py") if "\nRUN_DESCRIPTION =" in path.read_text())


def commands(description, sweep):
    batches = (
        description.pbt.evolve(description.experiments, sweep) if description.pbt else [description.plan_runs(sweep)]
    )
    return [run.command for batch in batches for run in batch]


@pytest.mark.parametrize("name", DESCRIPTIONS)
def test_the_trainer_accepts_every_command(name, tmp_path):
    description = runpy.run_path(str(FOLDER / name))["RUN_DESCRIPTION"]
    SweepOptions.resolve(description.options, runner_argparser().parse_args([]))
    for command in commands(description, tmp_path):
        module, *flags = command[command.index("-m") + 1 :]
        assert parse_flags(importlib.import_module(module).Args, flags) is not None


@pytest.mark.slow
def test_the_default_sweep_learns_cartpole(workspace):
    main(["--num-seeds", "1", "--name", "s"])
    with (workspace.sweep / "report" / "report.csv").open() as file:
        means = {row["experiment"]: float(row["mean"]) for row in csv.DictReader(file)}
    assert means.keys() == {"ppo", "impala"}
    assert min(means.values()) > 400


@pytest.mark.slow
def test_the_trainer_saves_on_ctrl_c_and_the_same_command_resumes_it(workspace):
    flags = ["--num-seeds=1", "--command", "python -m cleanjax.impala_atari"]
    launcher = workspace.start(*flags)
    eventually(lambda: any(path.stat().st_size for path in workspace.sweep.rglob("metrics.jsonl")))
    launcher.send_signal(signal.SIGINT)
    assert launcher.wait() == 130
    [run] = workspace.runs()
    before = read_lines(run.folder / "metrics.jsonl")

    assert workspace.launch(*flags) == 0
    after = read_lines(run.folder / "metrics.jsonl")
    assert len(after) > len(before)
    assert after[0] == before[0]


@pytest.mark.slow
def test_followers_film_a_local_run_and_end_with_it(workspace):
    command = "python -m cleanjax.impala_atari --total-timesteps 5000"
    assert workspace.launch("--num-seeds=1", "--followers=eval,record", "--command", command) == 0
    [run] = workspace.runs()
    assert run.failed_followers == []
    assert list((run.folder / "videos").iterdir())
