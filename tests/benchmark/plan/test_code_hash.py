"""Which edits make a sweep's runs stale, on a copy of the package that the test can edit."""

import shutil
import subprocess
import sys
from pathlib import Path

from sweep_support import COMMAND

from cleanjax.benchmark.launcher import main
from cleanjax.benchmark.plan.commands import SCRIPTS, algorithm_of, entry_points, hash_of
from cleanjax.benchmark.plan.sweep_run import SweepRun
from cleanjax.cli.console import COMMANDS
from cleanjax.provenance import PACKAGE

PPO_COMMANDS = [
    "cleanjax ppo",
    "/some/venv/bin/cleanjax ppo",
    "python -m cleanjax ppo",
    "python -u -m cleanjax.ppo_impala_atari",
]
HASH_EACH_EDIT = """
import sys
from pathlib import Path
from cleanjax.benchmark.plan.commands import entry_points, hash_of

entries = entry_points("cleanjax ppo --env-id shop:Shop-v0 --preset mine.toml".split())
for path in map(Path, sys.argv[1:]):
    before = hash_of(entries)
    path.write_text(path.read_text() + "# edited\\n")
    if hash_of(entries) != before:
        print(path)
"""


def test_every_way_to_start_a_script_has_the_same_code():
    commands = [*map(str.split, PPO_COMMANDS), ["python", str(PACKAGE / "ppo_impala_atari.py")]]
    assert len({hash_of(entry_points(command)) for command in commands}) == 1
    assert {algorithm_of(command) for command in commands} == {"ppo"}
    for algorithm, script in SCRIPTS.items():
        assert COMMANDS[algorithm][0] == f"{script}:main"


def test_only_an_edit_to_what_training_uses_changes_the_code(workspace):
    shutil.copytree(PACKAGE, "cleanjax", ignore=shutil.ignore_patterns("__pycache__"))
    for name, text in {"shop.py": "import prices\n", "prices.py": "", "notes.py": "", "mine.toml": ""}.items():
        Path(name).write_text(text)
    used = ["shop.py", "prices.py", "mine.toml"]
    used += [f"cleanjax/{name}" for name in ("ppo_impala_atari.py", "rl/returns.py", "presets/ppo.toml")]
    unused = ["notes.py", "cleanjax/benchmark/report/plots.py", "cleanjax/benchmark/launcher.py"]
    changed = subprocess.check_output([sys.executable, "-c", HASH_EACH_EDIT, *used, *unused], text=True)
    assert changed.split() == used


def test_a_module_on_an_experiments_own_python_path_is_code_too(workspace, capsys):
    Path("lib").mkdir()
    Path("lib/rewards.py").touch()
    Path("train.py").write_text(Path("train.py").read_text() + "import rewards\n")
    Path("plan.py").write_text(
        "from cleanjax.benchmark import *\n"
        f"RUN_DESCRIPTION = RunDescription('s', [Experiment('e', {COMMAND!r}, env_vars={{'PYTHONPATH': 'lib'}})])"
    )
    assert workspace.launch("--run", "plan.py") == workspace.launch("--run", "plan.py") == 0
    Path("lib/rewards.py").write_text("scale = 2")
    assert workspace.launch("--run", "plan.py") == 2
    assert "the code has changed" in capsys.readouterr().err


def test_a_sweep_of_release_0_1_opens_and_keeps_its_finished_run(workspace, capsys):
    shutil.copytree(Path(__file__).with_name("sweep_of_0_1_1"), workspace.sweep)
    [record] = workspace.sweep.rglob("launch.json")
    main(["--status", "sweeps/s"])
    assert "1 completed" in capsys.readouterr().out

    flags = ["--command", "python -m cleanjax.impala_atari --help", "--num-seeds", 1]
    assert workspace.launch(*flags) == 2
    assert workspace.launch(*flags, "--allow-changed-code") == 0
    assert [vars(run) for run in workspace.runs()] == [vars(SweepRun.load(record.parent))]
    assert not workspace.runs()[0].log.exists()
