import csv
import itertools
import json
import statistics
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import matplotlib.image
import numpy as np
import pytest
from sweep_support import exit_status

from cleanjax.benchmark.plan.run_files import RETURN
from cleanjax.benchmark.plan.sweep_run import LaunchStatus, SweepRun
from cleanjax.benchmark.report import main
from cleanjax.benchmark.report.intervals import estimate, interquartile_mean, mean, median


def write_run(folder, score, status="completed", env_id="CartPole-v1", code="abc", **settings):
    folder = Path("runs", folder)
    folder.mkdir(parents=True)
    settings = {"env_id": env_id, "exp_name": None, "seed": folder.name, **settings}
    (folder / "config.json").write_text(
        json.dumps({"algorithm": "ppo_impala_atari", "settings": settings, "code_hash": code})
    )
    points = [{"global_step": 0, "wall_seconds": 0}]
    points += [{"global_step": i, "wall_seconds": i, "charts/avg_episodic_return": score} for i in (1, 2)]
    (folder / "metrics.jsonl").write_text("\n".join(map(json.dumps, points)) + '\n{"global_st')
    if status:
        summary = {"status": status, "episodic_return": score, "global_step": 2, "wall_seconds": 2, "sps": 1}
        (folder / "summary.json").write_text(json.dumps(summary))
    return folder


def report(*arguments):
    main([*arguments, "--output", "out"])
    return Path("out/report.md").read_text(), read_csv("report.csv")


def read_csv(name):
    with Path("out", name).open(newline="") as file:
        return list(csv.DictReader(file))


def figure_texts(name="return_by_steps.svg"):
    return [element.text for element in ElementTree.parse(Path("out", name)).findall(".//{*}text")]


def write_log(folder, points):
    (folder / "metrics.jsonl").write_text("".join(f"{json.dumps(point)}\n" for point in points))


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


def test_the_code_of_a_users_environments_splits_no_experiment(workspace):
    write_run("a", 1, env_id="shop:Shop-v0", code="abc")
    write_run("b", 1, env_id="farm:Farm-v0", code="def")
    assert [row["experiment"] for row in report("runs")[1]] == ["ppo", "ppo"]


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
    markdown, [row] = report("runs", "--format", "svg")
    for each in (row, read_csv("return_by_steps.csv")[0]):
        assert (each["environment"], each["experiment"]) == ("'@_x_", "'=1+1|<b>$\\frac{$\n[x](y)")
    assert "=1+1|<b>$\\frac{$ [x](y) (1 seed)" in figure_texts()
    assert r"| @\_x\_ | =1+1\|\<b\>\$\\frac{\$ \[x\](y) |" in markdown


def test_the_band_is_the_tables_interval_and_the_figure_says_so(workspace):
    for seed, score in enumerate([1, 2, 3, 5, 8, 13, 21, 100]):
        points = [{"global_step": step, RETURN: score * step / 5000} for step in range(1, 5001)]
        write_log(write_run(f"seed{seed}", score), points)
    _, [row] = report("runs", "--format", "svg,pdf")

    curve = read_csv("return_by_steps.csv")
    for point in curve[len(curve) // 2], curve[-1]:
        for column in ("mean", "mean_low", "mean_high"):
            assert float(point[column]) == pytest.approx(float(row[column]) * float(point["steps"]) / 5000)
    assert 1 < float(row["mean_low"]) < float(row["mean_high"]) < 100, "the band is not the seeds' range"
    assert "ppo (8 seeds)" in figure_texts()
    assert "95% bootstrap confidence interval" in " ".join(figure_texts())
    pdf = Path("out/return_by_steps.pdf").read_bytes()
    assert pdf.startswith(b"%PDF") and b"/Type3" not in pdf


def test_a_rare_metric_keeps_every_point(workspace):
    for seed in (1, 2):
        points = [{"global_step": step, "wall_seconds": step, RETURN: 7} for step in range(5000)]
        for line, step in (1001, 900), (3003, 2900), (3007, 1900):
            points.insert(line, {"global_step": step, "eval/succès": seed * step * 1e-9})
        write_log(write_run(f"seed{seed}", 7, env_id="Pong-v5"), points)
    write_run("without", 7, env_id="Pong-v5")
    markdown, [row] = report("runs", "--metric", "eval/succès", "--format", "svg")

    assert "| 4.35e-06 (2.9e-06 to 5.8e-06) |" in markdown
    assert "without | completed, with no eval/succès" in markdown
    assert "human_normalised" not in row
    curve = [(float(point["steps"]), float(point["mean"])) for point in read_csv("eval_succès_by_steps.csv")]
    assert curve == [(step, pytest.approx(1.5e-9 * step)) for step in (900, 1900, 2900)]
    assert "eval/succès" in figure_texts("eval_succès_by_steps.svg")


@pytest.mark.parametrize(
    "arguments",
    [
        ["Ours, lr=1=runs/b,seed=1", "Ours, lr=1=runs/b,seed=2", "Baseline=runs/a"],
        ["--label", "Ours, lr=1", "runs/b,seed=1", "runs/b,seed=2", "--label", "Baseline", "runs/a"],
        ["runs", "--label", "Ours, lr=1=runs/b,seed=1", "runs/b,seed=2", "Baseline=runs/a"],
    ],
)
def test_the_users_labels_name_the_rows_and_order_the_legend(workspace, arguments):
    for folder, score in ("a", 9), ("b,seed=1", 1), ("b,seed=2", 2):
        write_run(folder, score)
    _, rows = report(*arguments, "--format", "svg")
    assert [(row["experiment"], row["mean"]) for row in rows] == [("Baseline", "9.0"), ("Ours, lr=1", "1.5")]
    assert [text for text in figure_texts() if "seed" in text and "(" in text] == [
        "Ours, lr=1 (2 seeds)",
        "Baseline (1 seed)",
    ]


def test_a_sweep_is_labelled_by_algorithm_however_it_started_the_script(workspace):
    commands = {"cleanjax": "cleanjax ppo", "ppo_impala_atari": "python -m cleanjax.ppo_impala_atari"}
    for seed, (experiment, command) in enumerate(commands.items()):
        command = [*command.split(), "--seed", str(seed)]
        SweepRun(write_run(experiment, 1), experiment, command, status=LaunchStatus.COMPLETED).save()
    assert [(row["experiment"], row["scored"]) for row in report("runs")[1]] == [("ppo", "2")]


def test_a_callbacks_stop_is_a_result_and_a_launchers_is_not(workspace):
    write_run("by-callback", 1, "stopped")
    SweepRun(write_run("outrun", 1, "interrupted"), "sibling", ["x"], status=LaunchStatus.STOPPED).save()
    assert {row["experiment"]: row["scored"] for row in report("runs")[1]} == {"ppo": "1", "sibling": "0"}


def test_settings_that_change_nothing_split_no_group(workspace):
    names = ["fresh", "resume", "dry_run", "quiet", "hf_public", "eval_every", "eval_episodes", "eval_greedy"]
    for value in (0, 1):
        write_run(f"seed{value}", 1, **dict.fromkeys(names, value))
    assert [(row["experiment"], row["scored"]) for row in report("runs")[1]] == [("ppo", "2")]


def test_a_seed_that_was_run_again_counts_once(workspace):
    for suffix, score in ("", 1), ("-2", 2), ("-10", 3):
        write_run(f"ppo{suffix}", score, seed=1, fresh=bool(suffix))
    write_run("ppo-11", 4, "failed", seed=1)
    markdown, [row] = report("runs")
    assert (row["scored"], row["mean"], row["mean_low"]) == ("1", "3.0", "")
    assert "runs/ppo-2 | repeated by runs/ppo-10" in markdown


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("empty missing", "empty holds no runs\nerror: missing is not a folder"),
        ("", "name a folder of runs, as in: cleanjax report runs"),
        ("mine=missing", "mine=missing is not a folder"),
        ("runs --label mine", "--label mine names no folder that exists; write --label LABEL FOLDER..."),
        ("all=runs one=runs/a", "runs/a has two labels, all and one"),
        ("runs --format gif", "--format takes png, pdf, svg, not 'gif'"),
        (
            "runs --metric wall_second",
            "no run has logged wall_second; did you mean wall_seconds? "
            "These are logged: charts/avg_episodic_return, global_step, wall_seconds",
        ),
    ],
)
def test_bad_input_is_refused_with_its_cause(workspace, capsys, arguments, message):
    write_run("a", 1)
    Path("empty").mkdir()
    assert exit_status(main, arguments.split()) == 2
    assert capsys.readouterr().err == f"error: {message}\n"
    assert not Path("runs/report").exists()


@pytest.mark.parametrize(("room", "name"), [(0, "report.csv"), (4000, "return_by_steps.png")])
def test_a_disk_without_room_is_one_line_and_spoils_no_earlier_report(workspace, room, name):
    """A limit on the size of files makes the kernel refuse a write halfway, as a full disk does."""
    write_run("a", 1)
    report("runs")
    before = {path: path.read_bytes() for path in Path("out").iterdir()}
    limit = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room}))"
    done = subprocess.run(
        [sys.executable, "-B", "-c", f"{limit}; import cleanjax.__main__", "report", "runs", "--output", "out"],
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (1, f"error: could not write out/{name}: File too large\n")
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == before
