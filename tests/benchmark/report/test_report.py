import csv
import itertools
import json
import statistics
from pathlib import Path

import matplotlib.image
import numpy as np
import pytest
from sweep_support import exit_status

from cleanjax.benchmark.report import main
from cleanjax.benchmark.report.intervals import estimate, interquartile_mean, mean, median


def write_run(folder, score, status="completed", env_id="CartPole-v1", code="abc", **settings):
    folder = Path("runs", folder)
    folder.mkdir(parents=True)
    settings = {"env_id": env_id, "exp_name": "ppo", "seed": len(folder.name), **settings}
    (folder / "config.json").write_text(json.dumps({"algorithm": "ppo", "settings": settings, "code_hash": code}))
    points = [{"global_step": 0, "wall_seconds": 0}]
    points += [{"global_step": i, "wall_seconds": i, "charts/avg_episodic_return": score} for i in (1, 2)]
    (folder / "metrics.jsonl").write_text("\n".join(map(json.dumps, points)) + '\n{"global_st')
    if status:
        summary = {"status": status, "episodic_return": score, "global_step": 2, "wall_seconds": 2, "sps": 1}
        (folder / "summary.json").write_text(json.dumps(summary))
    return folder


def report(*arguments):
    main([*arguments, "--output", "out"])
    with Path("out/report.csv").open(newline="") as file:
        return Path("out/report.md").read_text(), list(csv.DictReader(file))


def plain_mean(strata):
    return statistics.fmean(map(statistics.fmean, strata))


def plain_median(strata):
    return statistics.median(map(statistics.fmean, strata))


def plain_iqm(strata):
    scores = sorted(itertools.chain(*strata))
    return statistics.fmean(scores[len(scores) // 4 : len(scores) - len(scores) // 4])


@pytest.mark.parametrize(
    ("statistic", "plain"), [(mean, plain_mean), (median, plain_median), (interquartile_mean, plain_iqm)]
)
def test_intervals_agree_with_every_possible_resample(statistic, plain):
    strata = [(0.1, 0.9, 1.7), (10.0, 12.5, 11.2), (3.0, 5.5, 4.1)]
    resamples = itertools.product(*(itertools.product(scores, repeat=len(scores)) for scores in strata))
    exact = np.array([plain(resample) for resample in resamples])
    value, low, high = estimate(statistic, list(map(np.array, strata)))
    assert value == pytest.approx(plain(strata))
    for bound, share in (low, 0.025), (high, 0.975):
        below, above = np.quantile(exact, [share - 0.007, share + 0.007])
        assert below - 1e-9 <= bound <= above + 1e-9


def test_one_seed_has_no_interval_and_equal_seeds_an_empty_one():
    assert estimate(mean, [np.array([3.0]), np.array([4.0, 6.0])]) == (4, None, None)
    assert estimate(mean, [np.array([500.0, 500.0])]) == (500, 500, 500)


def test_every_run_is_scored_or_named(workspace):
    for index, score in enumerate([1, 2, 3, 100]):
        write_run(f"good{index}", score, seed=index)
    write_run("crashed", 999, "failed")
    write_run("going", 999, None)
    write_run("no-episode", None)
    write_run("not-a-number", float("nan"))
    (write_run("cut-short", 999) / "summary.json").write_text('{"sta')

    markdown, [row] = report("runs", "runs/good0")
    assert (row["runs"], row["scored"], row["mean"], row["iqm"]) == ("9", "4", "26.5", "2.5")
    assert float(row["mean_low"]) < 26.5 < float(row["mean_high"])
    for line in (
        "crashed | failed",
        "going | unfinished",
        "no-episode | completed, with no",
        "cut-short | damaged",
    ):
        assert line in markdown
    for name in ("steps", "seconds"):
        pixels = matplotlib.image.imread(f"out/return_by_{name}.png")
        assert (pixels[..., 2] - pixels[..., 0] > 0.4).sum() > 500, "no blue curve was drawn"


def test_a_sweep_reports_its_failures(workspace):
    assert workspace.launch("--report", run_flags="--fail-seed 2") == 1
    markdown = (workspace.sweep / "report" / "report.md").read_text()
    assert "Runs scored: 2 of 3." in markdown
    assert f"{workspace.runs()[1].folder.name} | failed" in markdown


def test_other_settings_and_other_code_are_not_pooled(workspace):
    write_run("a", None, learning_rate=1)
    write_run("b", None, learning_rate=2)
    write_run("c", None, learning_rate=2, code="def")
    labels = [row["experiment"] for row in report("runs")[1]]
    assert labels == [f"ppo learning_rate={end}" for end in ("1 code=abc", "2 code=abc", "2 code=def")]
    assert [row["runs"] for row in report("runs", "--ignore", "code")[1]] == ["1", "2"]


def test_atari_scores_are_normalised_beside_cleanbas(workspace):
    write_run("a", 14.6, env_id="ALE/Pong-v5")
    write_run("b", 1.7 + 3 * 28.8, env_id="Breakout-v5")
    markdown, (pong, breakout) = report("runs")
    assert [float(row["human_normalised"]) for row in (pong, breakout)] == pytest.approx([1, 3])
    assert float(breakout["cleanba_ppo"]) == pytest.approx((422.21 - 1.7) / 28.8)
    assert "| ppo | 2 | 2 | 2 | 2 |" in markdown
    assert "| Cleanba PPO, 50M steps | 2 | 7.85 |" in markdown


def test_names_stay_text(workspace):
    write_run("a", 1, exp_name="=1+1|<b>$\\frac{$\n[x](y)", env_id="@_x_")
    markdown, [row] = report("runs")
    assert (row["environment"], row["experiment"]) == ("'@_x_", "'=1+1|<b>$\\frac{$\n[x](y)")
    assert r"| @\_x\_ | =1+1\|\<b\>\$\\frac{\$ \[x\](y) |" in markdown


def test_a_folder_with_no_runs_is_refused(workspace, capsys):
    assert exit_status(main, [".", "missing"]) == 2
    assert capsys.readouterr().err == "error: . holds no runs\nerror: missing is not a folder\n"
