import csv
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from sweep_support import eventually, read_lines

from cleanjax.benchmark import report
from cleanjax.benchmark.launcher import describe, load_description, main, parse_args
from cleanjax.benchmark.plan.commands import algorithm_of
from cleanjax.benchmark.plan.options import SweepOptions
from cleanjax.benchmark.plan.run_files import read_object
from cleanjax.benchmark.plan.sweep_run import SweepRun
from cleanjax.benchmark.runners import preflight
from cleanjax.benchmark.runners.slurm.job_script import JobScript

ROOT = Path(__file__).parents[3]
SWEEP = Path("never-made")


def code_blocks(page, language):
    text = (ROOT / "docs" / page).read_text().replace("\\\n", "")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.S | re.M)


def shell_commands(page):
    lines = [command for block in code_blocks(page, "bash") for command in re.split("\n|&&", block)]
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def planned(description, args):
    """Each run's command as the trainer gets it, with the flags that `srun` or `tpu.sh split` stand for."""
    options = SweepOptions.resolve(description.options, args)
    layout = [f"--num-processes={JobScript.of(options).tasks}"] if options.runner == "slurm" else []
    return [unwrapped(run.command) + layout for run in description.plan_runs(SWEEP)]


def unwrapped(command):
    if command[:2] != ["bash", "tpu.sh"]:
        return ["python", *command[1:]]
    inner = command[command.index("--") + 1 :]
    if command[2] == "run":
        return [*inner, "--platform", "tpu"]
    first_half = shlex.split(
        subprocess.check_output([*command[:3], "--dry-run", "--", *inner], text=True).splitlines()[0]
    )
    return ["python", *first_half[first_half.index(inner[0]) + 1 :]]


def in_benchmark():
    for path in sorted((ROOT / "benchmark").glob("*.py")):
        if "\nRUN_DESCRIPTION =" in path.read_text():
            yield from planned(load_description(str(path)), parse_args([]))


def in_the_sweeps_page():
    for words in shell_commands("sweeps.md"):
        if words[:3] == ["python", "-m", "cleanjax.benchmark"]:
            args = parse_args(words[3:])
            yield from planned(load_description(args.run) if args.run else describe(args), args)
    for block in code_blocks("sweeps.md", "python"):
        exec(block, names := {})
        yield from planned(names["RUN_DESCRIPTION"], parse_args([]))


def in_the_tpu_page():
    return [unwrapped(words) for words in shell_commands("tpu.md") if any("_atari" in word for word in words)]


@pytest.mark.long
@pytest.mark.parametrize(
    ("source", "fewest"),
    [pytest.param(in_benchmark, 400, marks=pytest.mark.manual), (in_the_sweeps_page, 30), (in_the_tpu_page, 4)],
)
def test_every_published_command_passes_the_trainers_checks(source, fewest, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr("sys.path", list(sys.path))
    monkeypatch.setattr(preflight, "CHECK_SECONDS", 1000)
    commands = list(source())
    assert len(commands) >= fewest
    assert all(map(algorithm_of, commands)), "a command would go unchecked"
    preflight.check_settings([SweepRun(SWEEP / shlex.join(command), "", command) for command in commands], None)
    assert "not checked" not in capsys.readouterr().out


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


@pytest.mark.slow
def test_pbt_ranks_the_trainers_evaluations_and_the_report_draws_them(workspace, capsys):
    Path("plan.py").write_text(
        "from cleanjax.benchmark import *\n"
        "command = 'python -m cleanjax ppo --env-id CartPole-v1 --eval-every 2048 --eval-episodes 4'\n"
        "members = [{'learning-rate': 1e-6}, {'learning-rate': 1e-3}]\n"
        "pbt = Pbt({}, total_steps=8192, start_steps=4096, period_steps=4096)\n"
        "RUN_DESCRIPTION = RunDescription('s', [Experiment('ppo', command, members)], pbt=pbt)"
    )
    assert workspace.launch("--run", "plan.py") == 0
    founders = sorted(workspace.sweep.glob("ppo/*generation=0*/summary.json"))
    lineage = read_lines(workspace.sweep / "lineage.jsonl")
    assert [entry["previous_return"] for entry in lineage] == [read_object(path)["eval_return"] for path in founders]
    preflight.check_settings(workspace.runs(), tasks=1)
    assert "not checked" not in capsys.readouterr().out

    report.main(["sweeps/s", "--metric", "eval/mean_return"])
    with (workspace.sweep / "report" / "eval_mean_return_by_steps.csv").open() as file:
        assert {float(row["steps"]) for row in csv.DictReader(file)} == {2048, 4096, 6144, 8192}
