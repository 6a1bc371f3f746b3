import csv
import json
import random
import shutil
from pathlib import Path

import pytest
from sweep_support import COMMAND, PBT_DESCRIPTION, PBT_STEPS, read_lines

from cleanjax.benchmark import Experiment, Pbt, RunDescription
from cleanjax.benchmark.plan.commands import flags_of
from cleanjax.errors import UsageError


def decisions(scores, **settings):
    pbt = Pbt({}, **PBT_STEPS, **settings)
    return [pbt.select(index, scores, random.Random(index)) for index in range(len(scores))]


def test_the_top_stay_the_middle_mutate_and_the_bottom_copy():
    chosen = decisions([50, 100, 90, 80, 70, 60, 40, 30, 20, 10])
    assert chosen[:4] == [(0, False), (1, False), (2, False), (3, False)]
    assert chosen[4:7] == [(4, True), (5, True), (6, True)]
    assert all(source in (1, 2, 3) and mutates for source, mutates in chosen[7:])


@pytest.mark.parametrize(
    ("scores", "source"),
    [([100, 91], 1), ([100, 89], 0), ([-100, -109], 1), ([-100, -111], 0), ([1e-7, 0], 1), ([0, -1], 0)],
)
def test_copying_needs_both_gaps(scores, source):
    assert decisions(scores)[1] == (source, True)


def test_member_zero_copies_but_never_mutates():
    assert decisions([1, 100])[0] == (1, False)


def test_a_member_with_no_return_is_left_alone():
    assert decisions([1, None, 100]) == [(2, False), (1, False), (2, False)]


@pytest.mark.parametrize(
    ("summaries", "copied"),
    [
        ([{"episodic_return": 9, "balanced_return": 1}, {"episodic_return": 1, "balanced_return": 9}], [1, None]),
        ([{"balanced_return": 1, "eval_return": 9}, {"balanced_return": 9, "eval_return": 1}], [None, 0]),
        ([{"episodic_return": 9, "balanced_return": None}, {"episodic_return": 1, "balanced_return": 1}], [None] * 2),
        ([{"balanced_return": 9, "eval_return": None}, {"balanced_return": 1, "eval_return": 1}], [None] * 2),
        ([{"episodic_return": 9}, {"episodic_return": 1}], [None, 0]),
    ],
)
def test_members_are_ranked_by_an_unbiased_score(tmp_path, capsys, summaries, copied):
    generations = Pbt({}, **PBT_STEPS).evolve([Experiment("e", "x", [{"a": 1}, {"a": 2}])], tmp_path)
    for run, summary in zip(next(generations), summaries, strict=True):
        run.folder.mkdir(parents=True)
        (run.folder / "summary.json").write_text(json.dumps(summary))
    next(generations)
    assert [entry["copied_member"] for entry in read_lines(tmp_path / "lineage.jsonl")] == copied
    assert ("1 of 2 members have no score" in capsys.readouterr().out) == (None in summaries[0].values())


def test_mutations_have_the_published_rate_and_size():
    pbt, rng = Pbt({"a": (0, 10), "bounded": (1, 1.05), "n": (1, 1000)}, **PBT_STEPS), random.Random(0)
    children = [pbt.mutated({"a": 1.0, "bounded": 1.0, "n": 100, "fixed": 3}, rng) for _ in range(4000)]
    changed = [child["a"] for child in children if child["a"] != 1]
    assert len(changed) / len(children) == pytest.approx(0.15, abs=0.02)
    assert all(1.099 < max(value, 1 / value) < 1.501 for value in changed)
    assert min(changed) < 1 < max(changed)
    assert {child["bounded"] for child in children} == {1, 1.05}
    assert all(isinstance(child["n"], int) and child["fixed"] == 3 for child in children)


def test_generations_follow_one_schedule_and_record_who_copied_whom(workspace):
    Path("plan.py").write_text(PBT_DESCRIPTION)
    assert workspace.launch("--run", "plan.py", "--report") == 0

    flags = [flags_of(run.command) for run in workspace.runs()]
    assert len({each["seed"] for each in flags}) == 9
    assert {(each["schedule_start"], each["total_timesteps"], each["schedule_length"]) for each in flags} == {
        ("0", "200", "450"),
        ("200", "100", "450"),
        ("300", "150", "450"),
    }
    first = read_lines(workspace.sweep / "lineage.jsonl")[:3]
    assert [entry["copied_member"] for entry in first] == [None, 2, None]
    assert [entry["settings"]["score"] in (2, 10) for entry in first] == [True, False, True]
    summary = json.loads((workspace.sweep / first[1]["run"] / "summary.json").read_text())
    assert summary["episodic_return"] == 10 + first[1]["settings"]["score"]

    with (workspace.sweep / "report" / "runs.csv").open() as file:
        assert [row["steps"] for row in csv.DictReader(file)] == ["450"] * 3


def test_a_restart_repeats_the_decisions_and_no_finished_run(workspace):
    Path("plan.py").write_text(PBT_DESCRIPTION)
    workspace.launch("--run", "plan.py")
    lineage = read_lines(workspace.sweep / "lineage.jsonl")
    for entry in lineage[2:]:
        shutil.rmtree(workspace.sweep / entry["run"])
    (workspace.sweep / "lineage.jsonl").unlink()

    assert workspace.launch("--run", "plan.py") == 0
    assert read_lines(workspace.sweep / "lineage.jsonl") == lineage
    assert workspace.start_counts() == [1] * 9


def test_a_failure_holds_back_the_next_generation(workspace):
    Path("plan.py").write_text(PBT_DESCRIPTION.replace(COMMAND, "false"))
    assert workspace.launch("--run", "plan.py") == 1
    assert workspace.statuses() == ["failed"] * 3


@pytest.mark.parametrize(
    ("members", "steps", "message"),
    [
        ([{"a": 1}, {}], PBT_STEPS, "a number for a"),
        ([{"a": 1, "seed": 1}, {"a": 2, "seed": 2}], PBT_STEPS, "two or more members"),
        ([{"a": 1}] * 2, {"total_steps": 100}, "start_steps"),
        ([{"a": 1}] * 2, {"total_steps": 1e9, "period_steps": 1}, "limit"),
    ],
)
def test_a_population_that_cannot_work_is_refused(members, steps, message):
    with pytest.raises(UsageError, match=message):
        RunDescription("s", [Experiment("e", "x", members)], pbt=Pbt({"a": (0, 9)}, **steps)).plan_runs(Path())
