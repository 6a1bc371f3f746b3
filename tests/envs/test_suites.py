"""One task of every suite that EnvPool ships, as the manual's table lists them."""

import re
from pathlib import Path

import av
import numpy as np
import pytest

import cleanjax
from cleanjax.envs.envpool_backend import suites
from cleanjax.evaluation.playing import environment_of
from cleanjax.evaluation.recording import record

MANUAL = (Path(__file__).parents[2] / "docs" / "environments.md").read_text(encoding="utf-8")
TABLE = MANUAL.partition("## EnvPool's suites")[2].partition("\n## ")[0]
NOTES = dict(re.findall(r"^\| [^|]+ \| `([^`]+)` \|(.*)\|$", TABLE, re.MULTILINE))


def test_the_table_has_every_suite():
    listed = {package for task, package in suites().items() if task in NOTES}
    # The table's ViZDoom task is the `vizdoom` package's.
    assert set(suites().values()) - listed == {"envpool.vizdoom"}


@pytest.mark.suites
@pytest.mark.parametrize("task", NOTES)
def test_a_task_trains_is_scored_and_is_filmed(task, here):
    policy = cleanjax.train(task, "impala", smoke_test=True, max_episode_steps=5).policy

    score = cleanjax.evaluate(policy, episodes=2)
    assert len(score.returns) == 2 and np.isfinite(score.mean_return)
    assert set(re.findall(r"`info/(\w+)`", NOTES[task])) <= score.info.keys()

    record(policy, environment_of(policy), here / "film.mp4")
    with av.open(here / "film.mp4") as film:
        frames = [frame.to_ndarray(format="gray") for frame in film.decode(video=0)]
    assert len(frames) > 1 and frames[-1].std() > 1
