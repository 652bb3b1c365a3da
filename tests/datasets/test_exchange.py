import json
import os
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

from embodied_sac import InputError, TrajectoryReplayBuffer
from embodied_sac.cli import main
from runs import contents, stored, toy, train


@pytest.fixture(params=["whole", "in pieces"])
def piece_size(request, monkeypatch):
    if request.param == "in pieces":
        monkeypatch.setattr("embodied_sac.datasets.source.PIECE_BYTES", 150)
        monkeypatch.setattr("embodied_sac.replay.buffer.PIECE_BYTES", 150)


def written_by_minari(observation_space, episodes=12, jpeg=True):
    """Episode n has n + 1 steps, and terminates if n is odd."""
    action_space, written = Box(-2, 2, (1,), seed=0), []
    observation_space.seed(0)
    for number in range(episodes):
        seen = gym.vector.utils.create_empty_array(observation_space, number + 2)
        gym.vector.utils.concatenate(observation_space, [observation_space.sample() for _ in range(number + 2)], seen)
        last, actions = np.arange(number + 1) == number, np.array([action_space.sample() for _ in range(number + 1)])
        flags = {"terminations": last & (number % 2 == 1), "truncations": last & (number % 2 == 0)}
        written.append(EpisodeBuffer(observations=seen, actions=actions, rewards=np.arange(number + 1) / 3, **flags))
    Path("source").mkdir()
    storage = MinariStorage.new(Path("source/data").absolute(), observation_space, action_space, jpeg_encoding=jpeg)
    storage.update_episodes(written)
    return list(storage.get_episodes(range(episodes)))


@pytest.mark.parametrize("jpeg", [True, False])
def test_minaris_values_survive_an_import_and_an_export(piece_size, jpeg):
    space = Dict(arm=Tuple([Box(-1, 1, (2,)), Discrete(3, start=1)]), camera=Box(0, 255, (32, 40, 3), np.uint8))
    original = written_by_minari(space, jpeg=jpeg)
    before = contents("source")
    assert main(["buffer", "import", "source", "demos"]) == main(["buffer", "export", "demos", "my demos"]) == 0
    assert contents("source") == before

    dataset = minari.MinariDataset("my demos/data")
    assert (dataset.total_steps, dataset.action_space, dataset.spec.version) == (78, Box(-2, 2, (1,)), 0)
    assert dataset.observation_space["arm"]["1"] == Discrete(3, start=1)
    for ours, theirs in zip(dataset.iterate_episodes(), original, strict=True):
        for name in ("actions", "rewards", "terminations", "truncations"):
            np.testing.assert_array_equal(getattr(ours, name), theirs[name], strict=True)
        np.testing.assert_equal(tuple(ours.observations["arm"].values()), theirs["observations"]["arm"])
        np.testing.assert_array_equal(ours.observations["camera"], theirs["observations"]["camera"], strict=True)


def test_a_run_of_several_envs_exports_as_episodes(piece_size):
    train("run", *toy("Counter", length=5, terminates=True), "env.num_envs=2")
    assert main(["buffer", "export", "run", "counter-v3"]) == 0
    episodes = list(minari.MinariDataset("counter-v3/data"))
    assert [episode.observations.ravel().tolist() for episode in episodes] == [[*range(6)]] * 24 + [[*range(5)]] * 2
    assert [(one.terminations[-1], one.truncations[-1]) for one in episodes] == [(1, 0)] * 24 + [(0, 1)] * 2


def d4rl(**changes):
    """Episodes of 3 steps (terminal), 4 (timeout) and 2 (the file ends). Episode e is at 10e + step."""
    places = np.float32([0, 1, 2, 10, 11, 12, 13, 20, 21])
    columns = {
        "observations": np.stack([places] * 3, 1),
        "next_observations": np.stack([places + 1] * 3, 1),
        "actions": places[:, None] / 100,
        "rewards": places,
        "terminals": places == 2,
        "timeouts": places == 13,
    }
    with h5py.File("source.hdf5", "w") as file:
        for name, values in (columns | changes).items():
            if values is not None:
                file.create_dataset(name, data=values, compression="gzip")
    return "source.hdf5"


ALL = [(0, 1), (1, 2), (2, 3), (10, 11), (11, 12), (12, 13), (13, 14), (20, 21), (21, 22)]
KNOWN = [(0, 1), (1, 2), (2, 2), (10, 11), (11, 12), (12, 13), (20, 21)]


@pytest.mark.parametrize(
    ("absent", "options", "pairs", "truncated"),
    [
        ([], [], ALL, [13, 21]),
        (["timeouts"], [], ALL, [13, 21]),
        (["next_observations"], [], KNOWN, [12, 20]),
        (["timeouts", "next_observations"], ["--env", "ShortPendulum-v0"], KNOWN, [12, 20]),
        (["timeouts", "next_observations"], ["--time-limit", "4"], KNOWN, [12, 20]),
    ],
)
def test_d4rl_episodes_end_where_they_did(piece_size, absent, options, pairs, truncated, monkeypatch):
    short = gym.envs.registration.EnvSpec("ShortPendulum-v0", gym.spec("Pendulum-v1").entry_point, max_episode_steps=4)
    monkeypatch.setitem(gym.registry, short.id, short)
    assert main(["buffer", "import", d4rl(**dict.fromkeys(absent)), "demos/buffer", *options]) == 0
    data = {name: column.reshape(len(column), -1)[:, 0] for name, column in stored("demos").items()}
    assert list(zip(data["observation.state"], data["next_observation.state"], strict=True)) == pairs
    assert (10 * data["episode"] + data["step"]).tolist() == data["reward"].tolist() == [pair[0] for pair in pairs]
    assert (data["reward"][data["terminated"]].tolist(), data["reward"][data["truncated"]].tolist()) == ([2], truncated)
    assert train("run", "algorithm.demo_buffer.load_path=demos").summary["updates"] == 6


ENDS = np.float32([0, 0, 1, 0, 0, 0, 1, 0, 0])


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"episode_terminals": ENDS}, []),
        ({"dones": ENDS}, ["--ends", "dones"]),
        ({"truncations": ENDS, "gear": np.arange(9), "infos/contact": ENDS}, ["--ignore", "gear"]),
    ],
)
def test_a_flat_file_may_mark_its_ends_in_another_column(piece_size, columns, options):
    source = d4rl(timeouts=None, next_observations=None, **columns)
    assert main(["buffer", "import", source, "demos/buffer", *options]) == 0
    data = stored("demos")
    assert list(zip(data["observation.state"][:, 0, 0], data["next_observation.state"][:, 0, 0], strict=True)) == KNOWN
    assert data["reward"][data["terminated"]].tolist() == [2]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"resets": ENDS}, "--ends resets"),
        ({"episode_index": ENDS.cumsum()}, "column episode_index may mark"),
        ({"discounts": 0.99 * (1 - ENDS)}, "column discounts may mark"),
        ({"source": [b"a"] * 3 + [b"b"] * 6}, "column source may mark"),
        ({"lengths": [3, 4, 2]}, "column lengths may mark"),
        ({"infos/TimeLimit.truncated": ENDS > 0}, "column infos/TimeLimit.truncated may mark"),
        ({"timeouts": None}, "--time-limit 0 if episodes end only at its terminals"),
    ],
)
def test_a_flat_file_whose_ends_are_in_doubt_is_refused(columns, message, capsys):
    assert_refused(["import", d4rl(next_observations=None, **columns), "demos"], message, capsys)


def test_actions_a_little_outside_their_bounds_can_be_clipped(capsys):
    source, pendulum = d4rl(actions=np.linspace(-2.04, 2.04, 9)[:, None]), ["--env", "Pendulum-v1"]
    assert_refused(["import", source, "demos", *pendulum], "--clip-actions", capsys)
    assert_refused(["import", source, "demos", "--clip-actions"], "give --env ID", capsys)
    assert main(["buffer", "import", source, "unchecked"]) == 0
    with pytest.raises(InputError, match=r"buffer import .*unchecked NEW_BUFFER --env ID --clip-actions"):
        train("run", "algorithm.demo_buffer.load_path=unchecked")
    for name in (source, "unchecked"):
        assert main(["buffer", "import", name, f"from {name}/buffer", *pendulum, "--clip-actions"]) == 0
        assert "clipped at 2 of its steps" in capsys.readouterr().out
        assert stored(f"from {name}")["action"].ravel()[[0, 1, 8]].tolist() == pytest.approx([-2, -1.53, 2])


@pytest.mark.slow
@pytest.mark.parametrize(("side", "version"), [(8, "0.5.0"), (32, "0.5.4")])
def test_the_oldest_minari_that_an_export_names_reads_it(side, version):
    original = written_by_minari(Dict(arm=Box(-1, 1, (2,)), camera=Box(0, 255, (side, 40, 3), np.uint8)), episodes=3)
    assert main(["buffer", "import", "source", "demos"]) == main(["buffer", "export", "demos", "exported"]) == 0
    assert json.loads(Path("exported/data/metadata.json").read_text())["minari_version"] == version
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", "old", f"minari=={version}"]
    subprocess.run(install, check=True)
    images = "minari.MinariDataset('exported/data')[2].observations['camera']"
    script = f"import minari; print(minari.__version__, {images}.sum())"
    output = subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": "old"}, text=True)
    assert output.split() == [version, str(original[2]["observations"]["camera"].sum())]


def assert_refused(arguments, message, capsys):
    before = contents(".")
    assert main(["buffer", *arguments]) == 2
    assert message in capsys.readouterr().err
    assert contents(".") == before
    assert {path.name for path in Path().iterdir()} <= {"source", "source.hdf5"}


def replaced(name, **dataset):
    def change(file):
        del file[name]
        file.create_dataset(name, **dataset)

    return change


def made_virtual(file):
    del file["episode_2/rewards"]
    file.create_virtual_dataset("episode_2/rewards", h5py.VirtualLayout((3,), float))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda file: file.pop("episode_2/observations"), "no dataset episode_2/observations"),
        (lambda file: file.pop("episode_2/rewards"), "no dataset episode_2/rewards"),
        (lambda file: file.pop("episode_1"), "It has 2 episodes, and its metadata.json counts 3"),
        (replaced("episode_2/actions", data=np.zeros((2, 1))), "episode_2/actions has 2 rows, where 3 are needed"),
        (replaced("episode_2/actions", data=[[0], [2.1], [0]]), "Step 1 of episode_2 has the action [2.1], out of"),
        (replaced("episode_2/rewards", data=[0, 0, np.nan]), "Step 2 of episode_2 has the reward nan"),
        (replaced("episode_2/rewards", data=[b"a"] * 3), "episode_2/rewards holds object"),
        (replaced("episode_2/observations", data=np.full((4, 3), np.inf)), "episode_2 has inf in observation 'state'"),
        (replaced("episode_2/observations", data=np.zeros((4, 2))), "episode_2/observations holds float64[2]"),
        (replaced("episode_2/rewards", shape=(3,), dtype=float, external=[("other", 0, 24)]), "external storage"),
        (lambda file: file.update({"episode_0/infos": h5py.ExternalLink("other.h5", "/")}), "external link"),
        (made_virtual, "virtual dataset"),
        (replaced("episode_2/rewards", shape=(10**12,), dtype="f4"), "the file is 4 TB; the limit is 1 TB"),
        (replaced("episode_2/rewards", shape=(10**9,), dtype="f4", chunks=True), "was not written in full"),
        (replaced("episode_2/rewards", shape=(1, 10**8), dtype="f4"), "a row is 400 MB"),
    ],
)
def test_a_bad_dataset_is_named_and_nothing_is_written(change, message, capsys):
    written_by_minari(Box(-1, 1, (3,)), episodes=3)
    with h5py.File("source/data/main_data.hdf5", "a") as file:
        change(file)
    assert_refused(["import", "source", "new/demos"], message, capsys)


def test_other_bad_sources_and_destinations_are_refused(capsys):
    written_by_minari(Box(-1, 1, (2,)), episodes=1)
    assert_refused(["import", "source", "demos", "--env", "Pendulum-v1"], "The spaces do not match", capsys)
    assert_refused(["import", "source", "source/demos"], "which must not change", capsys)
    assert_refused(["import", d4rl(), "source"], "exists already", capsys)
    assert_refused(["import", "nothing", "demos"], "neither a Minari dataset", capsys)
    assert_refused(["import", d4rl(rewards=None), "demos"], "no dataset rewards", capsys)
    assert_refused(["import", d4rl(terminals=np.zeros(8)), "demos"], "terminals has 8 rows", capsys)
    wild = d4rl(actions=np.arange(9.0)[:, None])
    assert_refused(["import", wild, "demos", "--env", "Pendulum-v1"], "Step 0 of episode 1 has the action [3.]", capsys)
    Path(wild).write_bytes(Path(wild).read_bytes()[:3000])
    assert_refused(["import", wild, "demos"], "cannot be read as HDF5", capsys)
    Path("source/data/metadata.json").write_text(json.dumps({"data_format": "arrow"}))
    assert_refused(["import", "source", "demos"], "only Minari's hdf5", capsys)


def test_merging_keeps_every_step_and_keeps_episodes_apart(capsys):
    train("run", *toy("Counter", length=5), "env.num_envs=2")
    for name, action in (("hand", 0.5), ("wild", 3)):
        with TrajectoryReplayBuffer(name) as buffer:
            buffer.add_episode(np.arange(4.0)[:, None], np.full((3, 1), action), np.ones(3))
    assert main(["buffer", "merge", "hand", "run", "run", "all"]) == 0
    lengths = [sum(len(piece.reward) for piece in pieces) for pieces in TrajectoryReplayBuffer("all").episodes()]
    assert lengths == [3] + ([5] * 24 + [4] * 2) * 2
    assert TrajectoryReplayBuffer("all").episodes_before(9) == 53
    assert main(["buffer", "merge", "run", "wild", "other"]) == 2
    assert "wild, episode 0 has the action [3.]" in capsys.readouterr().err
