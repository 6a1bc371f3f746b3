from pathlib import Path

import pytest

from cleanjax.benchmark.plan.options import SweepOptions
from cleanjax.benchmark.runners.slurm.job_script import JobScript, warning_seconds


def script_for(folder, template, encoding="utf-8", **options):
    (folder / "template").write_bytes(template.encode(encoding))
    return JobScript.of(SweepOptions(slurm_sbatch_template=str(folder / "template"), **options))


@pytest.mark.parametrize(
    ("template", "options", "per_node", "tasks"),
    [
        ("", {}, "1", 1),
        ("#SBATCH -N 3 --mem=1G # -n 9", {}, "1", 3),
        ("#SBATCH --nodes=3", {"slurm_nodes": 2, "slurm_tasks_per_node": 4}, "4", 8),
        ("#SBATCH --nodes=2-4", {}, "1", None),
        ("#SBATCH -n4", {}, None, 4),
        ("#!/bin/sh\n\n#SBATCH --nodes 2\n#SBATCH --ntasks-per-node 3", {}, None, 6),
        ("#SBATCH --gpus=4 --gpus-per-task=1", {}, None, None),
        ("#SBATCH --ntasks-per-core=1", {}, "1", 1),
        ("##SBATCH -n4\nmodule load x\n#SBATCH -n4", {}, "1", 1),
    ],
)
def test_a_node_gets_one_task_unless_more_are_asked_for(tmp_path, template, options, per_node, tasks):
    script = script_for(tmp_path, template, **options)
    assert (script.flags.get("ntasks-per-node"), script.tasks) == (per_node, tasks)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("template", ["#!/bin/sh\n#SBATCH -n2\n", "#SBATCH -n2\n"])
def test_a_template_from_windows_reads_as_a_clean_one(tmp_path, template, encoding):
    assert script_for(tmp_path, template.replace("\n", "\r\n"), encoding) == script_for(tmp_path, template)


@pytest.mark.parametrize(
    ("limit", "seconds"),
    [
        (None, 130),
        ("0", 130),
        ("UNLIMITED", 130),
        ("2", 30),
        ("2:20", 35),
        ("0:04:00", 60),
        ("1-0", 130),
        ("0-0:2", 30),
    ],
)
def test_slurms_warning_leaves_a_short_job_time_to_work(limit, seconds):
    assert warning_seconds(SweepOptions(slurm_timeout=limit)) == seconds


@pytest.mark.parametrize(
    ("template", "message"),
    [("module load x\n$CMD\n", "remove the line"), ("#SBATCH --nodes", "#SBATCH lines"), (None, "cannot read")],
)
def test_a_template_that_cannot_work_is_refused(workspace, capsys, template, message):
    if template:
        Path("template").write_text(template)
    assert workspace.launch("--runner", "slurm", "--slurm_sbatch_template", "template") == 2
    assert message in capsys.readouterr().err
