"""The scores that decide something: the target, the best policy, and evaluations during training."""

import json
import signal

import pytest
from support import TINY, Folder, at_update, launch, tensorboard_steps, train

import cleanjax

pytestmark = pytest.mark.usefixtures("here")
ECHO = "--env-id toy_envs:Echo --num-envs 8 --num-steps 8 --num-minibatches 2"


@pytest.mark.long
def test_the_episodes_that_end_first_decide_nothing_after_a_start_or_a_resume():
    flags = "--env-id toy_envs:Lottery --num-envs 256 --num-steps 4 --target-return -30"
    for updates in (40, 80):
        run = train("impala", f"{flags} --total-timesteps {1024 * updates}")
        assert run.summary["status"] == "completed"
        assert run.points[updates - 38]["charts/avg_episodic_return"] == -5
        assert "charts/balanced_return" not in run.points[updates - 38]
        assert run.summary["balanced_return"] == pytest.approx(-50, abs=10)
    (best,) = run.path.glob("checkpoints/best-*/manifest.json")
    assert json.loads(best.read_text())["rank"]["score"] < -30


@pytest.mark.long
def test_the_best_is_the_policy_before_a_collapse_although_no_checkpoint_was_due():
    run = train("ppo", "--env-id CartPole-v1 --total-timesteps 100k --no-anneal-lr --lr-schedule 85=10 86=0")
    best, latest = (cleanjax.load_policy(run.path, name) for name in ("best", "latest"))
    assert (
        cleanjax.evaluate(latest, episodes=20).mean_return
        < 100
        < 400
        < cleanjax.evaluate(best, episodes=20).mean_return
    )
    assert best.progress.update < 85

    train("ppo", "--env-id CartPole-v1 --total-timesteps 130k --no-anneal-lr --lr-schedule 85=10 86=0")
    assert cleanjax.load_policy(run.path, "best").progress == best.progress


def test_evaluations_score_that_very_policy_and_change_nothing(here):
    kept, settings = {}, {"num_envs": 8, "num_steps": 8, "total_timesteps": 640, "log_frequency": 100}
    plain = cleanjax.train("toy_envs:Echo", **settings, callback=lambda u: kept.update({u.global_step: u.policy}))
    result = cleanjax.train("toy_envs:Echo", **settings, eval_every=250, eval_episodes=7, eval_env_kwargs={"pay": 10})
    run = Folder(result.run_dir)
    assert run.summary["params_sha256"] == Folder(plain.run_dir).summary["params_sha256"]

    points = [point for point in run.points if "eval/mean_return" in point]
    assert [point["global_step"] for point in points] == [256, 512, 640]
    assert tensorboard_steps(run.path, "eval/mean_return") == [256, 512, 640]
    for point in points:
        score = cleanjax.evaluate(kept[point["global_step"]], episodes=7, env_kwargs={"pay": 10})
        assert (point["eval/mean_return"], point["eval/info/distance"]) == (score.mean_return, 0.5)
    assert result.eval_return == run.summary["eval_return"] == points[-1]["eval/mean_return"] > 4
    best = max(points, key=lambda point: point["eval/mean_return"])
    assert cleanjax.load_policy(run.path, "best").progress.update == best["update"]


def test_the_target_goes_by_the_evaluation_and_the_run_ends_with_that_policy(capsys):
    flags = f"{ECHO} --eval-every 640 --eval-env-kwargs pay=10 --eval-greedy --target-return 40"
    run = train("ppo", flags)
    assert (run.summary["status"], run.summary["eval_return"]) == ("target_reached", 40)
    assert run.summary["global_step"] % 640 == 0
    assert cleanjax.evaluate(run.path, greedy=True).mean_return == 4
    train("ppo", flags)
    assert "Target reached already" in capsys.readouterr().out


@pytest.mark.long
def test_an_evaluation_that_is_cut_off_is_made_after_the_resume():
    flags, run = f"{TINY} --total-timesteps 640 --eval-every 256", Folder("run")
    stuck = "from cleanjax.run.evaluator import Evaluator\nEvaluator.poll = lambda *_: None"
    launch("ppo", f"{flags} --run-dir run", stuck + at_update(6, "os.kill(os.getpid(), signal.SIGTERM)")).expect(
        128 + signal.SIGTERM
    )
    assert not [point for point in run.points if "eval/mean_return" in point]
    train("ppo", flags)
    assert run.column("update") == list(range(1, 11))
    assert [point["update"] for point in run.points if "eval/mean_return" in point] == [4, 8, 10]
    whole = train("ppo", flags, "whole")
    assert run.points[3]["eval/mean_return"] == whole.points[3]["eval/mean_return"]


@pytest.mark.long
def test_an_evaluation_that_hangs_or_raises_fails_the_saved_run():
    flags = "--env-id toy_envs:Constant --num-envs 2 --num-steps 4 --total-timesteps 80 --eval-every 40 --run-dir run"
    output = launch("ppo", f"{flags} --eval-env-kwargs fault=hang fault_at=1 --stall-timeout 2").expect(1)
    assert "error: the evaluation has had no answer" in output
    assert "the simulator broke" in launch("ppo", f"{flags} --eval-env-kwargs fault=raise fault_at=1").expect(1)
    assert Folder("run").summary["status"] == "failed"
    assert Folder("run").checkpoints


def test_numbers_in_info_are_logged_and_evaluated():
    run = train("ppo", f"{ECHO} --target-return 3.9")
    first, last = run.points[0], run.points[-1]
    assert first["info/is_success"] < 0.5 < 0.85 < last["info/is_success"]
    assert (last["info/distance"], "info/note" in last) == (0.5, False)
    assert cleanjax.evaluate(run.path, greedy=True).info == {"is_success": 1, "distance": 0.5}


@pytest.mark.long
def test_each_team_gets_its_return():
    run = train("ppo", "--env-id toy_envs:Teams --num-envs 4 --num-steps 4 --total-timesteps 96")
    expected = {"red_return": 1, "blue_return": 2.5}
    assert {name: run.points[-1][f"info/{name}"] for name in expected} == expected
    assert cleanjax.evaluate(run.path, episodes=3).info == expected


@pytest.mark.long
def test_a_short_run_logs_every_update_and_a_long_one_fewer():
    updates = train("impala", "--env-id CartPole-v1 --num-envs 2 --num-steps 2 --total-timesteps 1200").column("update")
    assert updates == [*range(1, 200), *range(200, 301, 2)]
