"""How images, masks and missions are read, today and for stored runs."""

import dataclasses
import json

import everyday
import gymnasium
import numpy as np
import pytest
from everyday import Restricted, Showing, observed, play
from gymnasium.envs.toy_text import TaxiEnv
from gymnasium.spaces import Box, Dict

from cleanjax.envs.catalogue import describe
from cleanjax.errors import RunError, UsageError
from cleanjax.rl.missions import encode_missions
from cleanjax.rl.spaces import Part, Spaces


def part_of(space):
    return describe(Showing(space)).spaces.observation[0]


@pytest.mark.parametrize(
    ("shape", "frames_of"),
    [
        ((4, 40, 48, 3), lambda x: list(x)),
        ((4, 3, 40, 48), lambda x: [frame.transpose(1, 2, 0) for frame in x]),
        ((4, 40, 48, 1), lambda x: list(x)),
        ((4, 40, 48), lambda x: [frame[..., None] for frame in x]),
        ((40, 48, 3), lambda x: [x]),
        ((40, 48), lambda x: [x[..., None]]),
    ],
)
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_an_images_frames_and_colours_become_its_channels(shape, frames_of, dtype):
    spec = describe(Showing(Dict(camera=Box(0, 255, shape, dtype))))
    (part,), pictures = spec.spaces.observation, observed(play(spec, 2))[:, 0]
    expected = np.array([np.concatenate(frames_of(picture), -1) for picture in pictures])
    assert (part.kind, spec.family, part.image_shape) == ("image", "pixels", expected.shape[1:])
    np.testing.assert_array_equal(part.as_image(pictures), expected)
    np.testing.assert_array_equal(part.stacked(3).as_image(pictures[None])[0], np.concatenate(expected, -1))


def test_more_stacked_frames_than_columns_are_still_channels():
    assert part_of(Box(0, 255, (10, 8), np.uint8)).stacked(12).image_shape == (10, 8, 12)


@pytest.mark.parametrize(
    ("low", "high", "dtype", "expected"),
    [
        (0, 255, np.uint8, (0, 1)),
        (0, 255, np.int64, (0, 1)),
        (0, 255, np.float32, (0, 1)),
        (0, 65535, np.uint16, (0, 1)),
        (1000, 1010, np.float64, (0, 1)),
        (-5, 5, np.float32, (-1, 1)),
    ],
)
def test_an_image_is_scaled_by_its_bounds(low, high, dtype, expected):
    part = part_of(Box(low, high, (40, 40, 3), dtype))
    np.testing.assert_allclose(part.rescale(np.float32([low, high])), expected, atol=1e-6)


@pytest.mark.parametrize(
    "space",
    [
        Box(-np.inf, np.inf, (50, 40)),
        Box(0, 1, (20, 10)),
        Box(0, np.tile(np.arange(1, 41, dtype=np.float32), (50, 1))),
        Box(0, 1, (40, 40), np.int32),
    ],
)
def test_a_table_is_not_an_image(space):
    assert (part_of(space).kind, part_of(space).scale) == ("vector", 1)


def test_each_part_gets_a_line():
    assert describe(gymnasium.wrappers.FrameStackObservation(everyday.Lamp(), 4)).reading() == [
        "observation: an image of 40 x 40 with 12 channels, from shape (4, 40, 40, 3), divided by 255",
        "action: 1 choice among 2 options",
    ]
    assert describe(Restricted("method", "dict")).reading() == [
        "observation: 1 number",
        "legal actions: a mask of 7 options, from action_masks()",
        "action move: 1 choice among 4 options",
        "action item: 1 choice among 3 options",
    ]


@pytest.mark.parametrize(
    ("where", "form"),
    [
        ("observation", "flat"),
        ("observation", "tuple"),
        ("action_mask", "tuple"),
        ("action_mask", "dict"),
        ("legal_action_mask", "flat"),
        ("method", "list"),
        ("method", "tuple"),
    ],
)
def test_masks_are_found_in_every_place_and_form(where, form):
    spec = describe(lambda: gymnasium.wrappers.RecordEpisodeStatistics(Restricted(where, form)))
    assert sum(step.reward.sum() for step in play(spec, 20)) == 2 * 16


def test_a_games_masks_are_each_agents_own():
    first = play(describe(everyday.Chase), 3, seeds=[1])[0]
    assert first.obs[-1].tolist() == [[1, 1, 0], [1, 1, 0], [1, 0, 0]]


def test_envpools_taxi_has_gymnasiums_masks():
    taxi = TaxiEnv()
    for step in play(describe("Taxi-v3"), 10, seeds=range(8)):
        np.testing.assert_array_equal(step.obs[1], [taxi.action_mask(state) for state in step.obs[0]])


def test_envpools_2048_survives_legal_moves():
    # An illegal move ends the game, and no board fills up in twelve.
    steps = play(describe("Play2048-v1"), 12, seeds=range(8))
    assert not all(step.obs[1].all() for step in steps)
    assert not any(step.terminated.any() for step in steps)


def test_a_mask_that_only_steps_give_is_not_ignored():
    late = everyday.Answering(lambda *answer: (*answer[:4], {"action_mask": np.ones(2)}))
    with pytest.raises(RunError, match="return it from both"):
        play(describe(late), 1)


def test_a_batch_of_masks_is_taken_in_the_environments_own_structure():
    spaces = describe(Restricted("action_mask")).spaces
    moves, items = np.int8([[1, 0, 0, 1], [0, 1, 1, 0]]), np.int8([[1, 1, 0], [0, 0, 1]])
    for masks in ((moves, items), list(zip(moves, items, strict=True)), np.hstack([moves, items])):
        _, flat = spaces.arrays({"observation": np.zeros((2, 1)), "action_mask": masks})
        np.testing.assert_array_equal(flat, np.hstack([moves, items]))


@pytest.mark.parametrize("source", ["BabyAI-GoToLocal-v0", "minigrid:BabyAI-GoToLocal-v0"])
def test_the_mission_is_an_input(source):
    spec = describe(source)
    assert [part.name for part in spec.spaces.observation] == ["direction", "image", "mission"]
    colours, things = ("red", "green", "blue", "purple", "yellow", "grey"), ("ball", "box", "key")
    possible = {tuple(row) for row in encode_missions([f"go to a {c} {t}" for c in colours for t in things])}
    seen = {tuple(row) for row in play(spec, 0, seeds=range(16))[0].obs[2]}
    assert len(possible) == 18 and len(seen) > 5 and seen <= possible


def test_a_loaded_policys_missions_are_text_or_envpools_bytes():
    spaces, text = describe("BabyAI-GoToLocal-v0").spaces, "put the red ball next to the blue key"
    in_bytes = np.frombuffer(text.encode().ljust(512, b"\0"), np.uint8)[None]
    for mission in ((text,), in_bytes):
        codes = spaces.arrays({"direction": [0], "image": np.zeros((1, 7, 7, 3)), "mission": mission})[2]
        # Stored policies depend on these very numbers.
        assert codes[0, :7].tolist() == [16, 1, 7, 17, 3, 9, 0]


@pytest.mark.parametrize(
    ("name", "observed"), [("Empty-5x5", False), ("MemoryS7", False), ("Fetch-5x5-N2", True), ("UnlockPickup", True)]
)
def test_a_mission_that_never_changes_is_left_out_by_both_back_ends(name, observed):
    spaces = describe(f"MiniGrid-{name}-v0").spaces
    assert spaces == describe(f"minigrid:MiniGrid-{name}-v0").spaces
    assert spaces.observation[-1].mission == observed


def test_minigrid_in_pixels_is_an_image():
    from minigrid.wrappers import RGBImgPartialObsWrapper

    spec = describe(lambda: RGBImgPartialObsWrapper(gymnasium.make("BabyAI-GoToLocal-v0")))
    assert (spec.family, [part.name for part in spec.spaces.images]) == ("pixels", ["image"])
    assert play(spec, 1)[1].obs[2].any()


GRID = Part(("image",), "discrete", (7, 7, 3), "int32", (0,) * 147, (10, 5, 2) * 49)
MASKS = Part(("action_mask", 0), "vector", (4,), "uint8"), Part(("action_mask", 1), "vector", (3,), "uint8")


@pytest.mark.parametrize(
    ("source", "parts"),
    [
        ("Taxi-v3", [Part((), "discrete", (), "int32", (0,), (499,))]),
        ("BabyAI-GoToLocal-v0", [Part(("direction",), "discrete", (), "int32", (0,), (3,)), GRID]),
        (everyday.Lamp("float32"), [Part((), "image", (40, 40, 3), "float32")]),
        (Showing(Box(0, 255, (4, 40, 40, 3), np.uint8)), [Part((), "vector", (4, 40, 40, 3), "uint8", scale=1 / 255)]),
        (Restricted("observation"), [*MASKS, Part(("signal",), "vector", (1,), "float32")]),
        (Restricted("legal_action_mask"), [Part((), "vector", (1,), "float32")]),
    ],
)
def test_a_run_of_release_0_1_keeps_its_own_reading(source, parts):
    today = describe(source).spaces
    written = json.loads(json.dumps(dataclasses.asdict(Spaces(tuple(parts), today.action))))
    for fields in (*written["observation"], *written["action"]):
        del fields["offset"], fields["height_axis"], fields["mission"]
    stored = Spaces.from_json(written)

    spec = describe(source, stored=stored)
    assert spec.spaces == stored != today
    assert [array.shape for array in play(spec, 0)[0].obs] == [(2, *part.shape) for part in parts]
    assert describe(source, stored=today).spaces == today


def test_other_spaces_than_the_stored_ones_are_refused_with_the_difference():
    with pytest.raises(UsageError, match=r"has \[observation: 6 numbers; .*\], not \[observation: 4 numbers; "):
        describe("Acrobot-v1", stored=describe("CartPole-v1").spaces)
    with pytest.raises(UsageError, match="divided by 255"):
        describe(Showing(Box(0, 1, (40, 40, 3))), stored=describe(everyday.Lamp()).spaces)
