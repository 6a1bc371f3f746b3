"""Using a run's folder: load, eval, record, export, follow and upload."""

import json
import shlex
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image
from support import ENDLESS, TINY, Folder, Process, exit_status, launch, tensorboard_steps, train

import cleanjax
from cleanjax.cli import console
from cleanjax.evaluation.following import follow
from cleanjax.storage import checkpoints

pytestmark = pytest.mark.usefixtures("here")
SHORT = f"{TINY} --total-timesteps 128"


@pytest.fixture
def command(capsys):
    def run(words, status=None):
        capsys.readouterr()
        assert exit_status(console.main, shlex.split(words)) == status, capsys.readouterr().err
        return capsys.readouterr()

    return run


def test_short_episodes_are_not_favoured(command):
    train("impala", "--env-id toy_envs:ShortOrLong --smoke-test")
    printed = command("eval --json run --episodes 4 --num-envs 2")
    assert json.loads(printed.out)["mean_return"] == 55
    assert printed.err == "Importing toy_envs to make toy_envs:ShortOrLong\n"


def test_a_game_of_several_agents_is_one_episode(command):
    train("impala", "--env-id toy_envs:parallel_env --smoke-test")
    result = json.loads(command("eval run --episodes 30 --json").out)
    assert (result["mean_length"], len(result["returns"])) == (3, 30)
    assert result["interval"][0] < result["mean_return"] < result["interval"][1] < 2


def test_evaluation_is_repeatable_and_takes_a_checkpoint_and_a_protocol(command):
    for steps in (128, 256):
        train("ppo", f"{TINY} --total-timesteps {steps}")
    first, again, greedy, earlier, best, capped = (
        json.loads(command(f"eval run --episodes 7 --json {flags}").out)
        for flags in ("", "", "--greedy", "--checkpoint 2", "--checkpoint best", "--env-kwargs max_episode_steps=3")
    )
    assert first == again
    assert greedy["returns"] != first["returns"]
    assert (first["update"], earlier["update"], capped["returns"]) == (4, 2, [3] * 7)
    assert best == first, "too few episodes have ended for any other to be the best"
    assert "it has those of updates 2, 4" in command("eval run --checkpoint 3", 2).err


@pytest.mark.long
def test_atari_is_scored_against_humans_and_filmed_in_its_own_colours_and_speed(command):
    train("ppo", "--env-id Pong-v5 --preset fast --smoke-test")
    result = json.loads(command("eval run --episodes 1 --json").out)
    assert result["human_normalised"] == pytest.approx((result["mean_return"] + 20.7) / 35.3)

    command("record run --seconds 2")
    with av.open("run/videos/update-3.mp4") as video:
        frames = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
        assert (len(frames), video.streams.video[0].average_rate) == (30, 15)
    np.testing.assert_allclose(frames[-1][180, 40], (144, 72, 17), atol=8)

    command("record run --seconds 2 --output 'un film.gif'")
    with Image.open("un film.gif") as gif:
        assert sum(gif.seek(index) or gif.info["duration"] for index in range(gif.n_frames)) == 2000


def test_recording_by_episodes(command):
    train("ppo", SHORT)
    command("record run --episodes 2 --env-kwargs max_episode_steps=4 --output two.mp4")
    with av.open("two.mp4") as video:
        assert len(list(video.decode(video=0))) == 2 * 5


def test_episodes_that_never_end_are_cut_at_a_stated_limit(command):
    train("impala", "--env-id toy_envs:Constant --env-kwargs limit=0 --smoke-test")
    assert "2 of the episodes were cut at the limit of 10,000 steps" in command("eval run --episodes 2").out
    result = json.loads(command("eval run --episodes 3 --max-steps 7 --json").out)
    assert (result["returns"], result["cut_episodes"]) == ([7, 7, 7], 3)
    assert json.loads(command("eval run --env-kwargs limit=5 --json").out)["cut_episodes"] == 0


def test_what_cannot_render_says_so(command):
    train("impala", "--env-id toy_envs:Constant --smoke-test")
    assert "cannot be filmed" in command("record run", 2).err
    assert not list(Path("run").rglob("*.mp4*"))


@pytest.mark.long
def test_a_new_process_loads_the_same_policy_without_its_environment(monkeypatch):
    flags = "--env-id toy_envs:Shapes --env-kwargs does=box --hiddens 7 13 5 --activation gelu --smoke-test"
    policy = cleanjax.load_policy(train("appo", flags).path)
    obs = np.random.default_rng(0).normal(size=(5, 3))
    before = policy.act(obs)
    policy.act(obs * 1000)
    np.testing.assert_array_equal(policy.act(obs), before)
    with pytest.raises(ValueError, match="must be a batch"):
        policy.act(obs[0])

    monkeypatch.delenv("PYTHONPATH")
    code = f"import cleanjax; print(cleanjax.load_policy('run').act({obs.tolist()}).tolist())"
    assert json.loads(Process("-c", code).expect(0)) == before.tolist()


@pytest.mark.long
def test_a_batch_in_chunks_acts_and_remembers_as_a_whole_one(monkeypatch):
    run = train("ppo", "--env-id CartPole-v1 --recurrent gru --recurrent-size 8 --smoke-test")
    obs = np.random.default_rng(0).normal(size=(2, 7, 4))

    def play():
        policy = cleanjax.load_policy(run.path)
        return policy.act(obs[0], deterministic=False), policy.value(obs[1])

    whole = play()
    monkeypatch.setattr("cleanjax.evaluation.policy.chunk_samples", lambda *_: 3)
    np.testing.assert_allclose(play(), whole, rtol=1e-5, atol=1e-5)


@pytest.mark.long
def test_an_export_runs_with_jax_alone_at_any_batch_size(command):
    flags = "--env-kwargs sees=nested does=tuple --network small --no-separate-critic --recurrent gru --smoke-test"
    policy = cleanjax.load_policy(train("impala", f"--env-id toy_envs:Shapes {flags}").path)
    command("export run")
    observe = """
def observe(n, step):
    rng = np.random.default_rng(step)
    rest = rng.integers(2, size=(n, 2), dtype="int32"), rng.integers(2, size=(n, 2), dtype="uint8")
    return {"camera/left": rng.integers(256, size=(n, 24, 24), dtype="uint8"), "rest": rest}
"""
    code = f"""import sys, jax, numpy as np
{observe}
policy = jax.export.deserialize(bytearray(open("run/policy.jax", "rb").read()))
for n in (1, 3):
    out = policy.call(observe(n, 1), policy.call(observe(n, 0), np.zeros((n, 128), "float32"))["memory"])
    np.savez(str(n), out["value"], *out["action"])
assert not {{"cleanjax", "flax"}} & set(sys.modules)
"""
    Process("-c", code).expect(0)
    exec(observe, scope := {"np": np})
    for batch in (1, 3):
        policy.reset()
        policy.act(scope["observe"](batch, 0))
        ours = policy.value(scope["observe"](batch, 1)), *policy.act(scope["observe"](batch, 1))
        for exported, loaded in zip(np.load(f"{batch}.npz").values(), ours, strict=True):
            np.testing.assert_allclose(exported, loaded, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", ["eval", "record", "export"])
def test_a_missing_foreign_or_damaged_folder_gets_one_line(name, command):
    assert command(f"{name} nowhere", 2).err == "error: nowhere is not a run folder: no such folder\n"
    Path("foreign").mkdir()
    for content in ('{"algo": "APPO"}', "[]", "\0", '{"format_version": "1"}'):
        Path("foreign/config.json").write_text(content)
        assert command(f"{name} foreign", 2).err.count("\n") == 1
    assert "name the run's folder" in command(name, 2).err
    assert "--checkpoint" in command(f"{name} --help", 0).out


@pytest.mark.long
def test_followers_work_beside_a_live_run_and_end_with_it():
    run = Folder("run")
    scorer = Process("-m", "cleanjax", "eval", "run", "--follow", "--episodes", "2")
    filmer = Process("-m", "cleanjax", "record", "run", "--follow", "--seconds", "0.1", "--fps", "20")
    flags = "--env-id CartPole-v1 --env-kwargs max_episode_steps=5 --checkpoint-every-seconds 1 --run-dir run"
    # It idles between updates, since followers take only the time that is left over.
    idle = "import time\nfrom cleanjax.training import Actors\nget = Actors.receive\n"
    trainer = launch("ppo", f"{flags} {ENDLESS}", idle + "Actors.receive = lambda self: time.sleep(0.3) or get(self)")
    trainer.until(lambda: (run.path / "evaluations.jsonl").exists())
    newest = run.checkpoints[-1]
    trainer.until(lambda: run.checkpoints[-1] != newest)
    trainer.terminate()
    trainer.expect(143)
    scorer.expect(0)
    filmer.expect(0)

    steps = [json.loads(line)["global_step"] for line in (run.path / "evaluations.jsonl").read_text().splitlines()]
    assert steps == sorted(set(steps)) == tensorboard_steps(run.path / "evaluation", "eval/episodic_return")
    assert (
        steps[0]
        < steps[-1]
        == run.summary["global_step"]
        == tensorboard_steps(run.path / "evaluation", "eval/video")[-1]
    )
    assert (run.path / "videos" / f"update-{run.summary['updates']}.mp4").exists()


def test_a_follower_copes_with_a_checkpoint_that_is_deleted_under_it(monkeypatch):
    for steps in (128, 256):
        run = train("ppo", f"{TINY} --total-timesteps {steps}")
    load = checkpoints.load
    monkeypatch.setattr(
        checkpoints, "load", lambda path, *a: (path.name == "4" and shutil.rmtree(path), load(path, *a))[1]
    )
    assert [policy.progress.update for policy in follow(run.path, patience=0)] == [2]
