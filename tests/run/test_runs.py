"""What a run writes, and when it stops."""

import pytest
from support import ENDLESS, TINY, Folder, launch, tensorboard_steps, train

pytestmark = pytest.mark.usefixtures("here")


def test_the_folder_holds_the_documented_records():
    run = train("ppo", f"{TINY} --total-timesteps 700 --log-frequency 4")
    assert run.column("update") == [1, 4, 8, 10]
    assert run.column("global_step") == tensorboard_steps(run.path, "losses/value_loss") == [64, 256, 512, 640]
    assert {"charts/SPS", "stats/rollout_queue_get_time", "stats/params_queue_get_time"} <= run.points[-1].keys()
    expected = {"status": "completed", "global_step": 640, "updates": 10}
    assert (expected | {"episodic_return": run.points[-1]["charts/avg_episodic_return"]}).items() <= run.summary.items()
    assert run.config["settings"]["gamma"] == 0.995
    assert {"jax", "envpool"} <= run.config["versions"].keys()
    assert [path.name for path in run.checkpoints] == ["10"]


@pytest.mark.long
def test_the_first_command_works_as_typed_on_virtual_devices(here):
    output = launch("ppo", "--learner-device-ids 1 2 --smoke-test").expect(0)
    assert "Devices: virtual CPU devices" in output
    assert "repeat_action_probability=0.0" in output
    (path,) = (here / "runs").iterdir()
    assert Folder(path).summary["episodic_return"] is None


def test_one_lucky_episode_does_not_reach_the_target():
    flags = "--env-id toy_envs:LuckyStart --num-envs 1 --num-steps 8 --total-timesteps 400 --target-return 50"
    assert train("ppo", flags).summary["status"] == "completed"


def test_the_time_limit_ends_a_run_and_counts_over_resumptions(capsys):
    run = train("ppo", f"{TINY} {ENDLESS} --train-for-seconds 1")
    summary = run.summary
    assert summary["status"] == "time_limit"
    assert train("ppo", f"{TINY} {ENDLESS} --train-for-seconds 1").summary == summary
    assert "Time limit already" in capsys.readouterr().out


def test_target_kl_skips_the_remaining_passes():
    assert set(train("ppo", f"{TINY} --total-timesteps 192 --target-kl 1e-12").column("stats/epochs")) == {1}


def test_sampler_only_learns_nothing():
    short, long = (train("ppo", f"{TINY} --sampler-only --total-timesteps {n}", f"run{n}") for n in (64, 640))
    assert short.summary["params_sha256"] == long.summary["params_sha256"]
    assert long.summary["sps"] > 0


@pytest.mark.long
@pytest.mark.parametrize("envs", [2, 8])
def test_the_target_network_is_refreshed_by_updates(envs):
    run = train("appo", f"{TINY} --num-envs {envs} --total-timesteps {12 * 8 * envs} --target-update-period 4")
    assert run.column("stats/target_refreshes") == [0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 3]
    arrays = run.arrays
    assert (arrays["extras.target.params.policy_head.kernel"] == arrays["policy.params.policy_head.kernel"]).all()


@pytest.mark.long
def test_a_tracked_run_keeps_its_tags_and_its_id_and_writes_no_secret(monkeypatch):
    monkeypatch.setenv("WANDB_TAGS", "my-own-tag")
    monkeypatch.setenv("SOME_TOKEN", "hunter2-hunter2")
    for steps in (128, 256):
        launch("ppo", f"{TINY} --track --total-timesteps {steps} --run-dir run").expect(0)
    run = Folder("run")
    records = list(run.path.glob("wandb/offline-run-*/*.wandb"))
    assert [record.name for record in records] == [f"run-{run.config['tracker_id']}.wandb"] * 2
    assert all(b"my-own-tag" in record.read_bytes() and b"charts/SPS" in record.read_bytes() for record in records)
    assert not [path for path in run.path.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]


@pytest.mark.long
def test_a_long_run_neither_recompiles_nor_grows():
    prelude = """
import jax.monitoring, psutil
from cleanjax.run.run import Run
events, record = [], Run.record
jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
def measured(self, *args):
    record(self, *args)
    if self.progress.update in (3, 200, 2000):
        print("measured", sum("compile" in name for name in events), psutil.Process().memory_info().rss)
Run.record = measured
"""
    output = launch("impala", f"{TINY} --total-timesteps {64 * 2000} --log-frequency 10", prelude).expect(0)
    warm, early, late = ([*map(int, line.split()[1:])] for line in output.splitlines() if line.startswith("measured"))
    assert late[0] == warm[0] > 0
    assert late[1] < 1.05 * early[1]
