import gc
import threading
from collections import Counter
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

from embodied_sac import InputError, TrajectoryReplayBuffer
from embodied_sac.config.parsing import flatten
from replay.stamps import Stamper, add_each_in_a_shard
from runs import needs_gpu


def assert_matches_list(buffer, rows, first, rng, n_step=1, stop=None):
    """`rows` is a plain list of every step so far, and `first` the place in it where the window starts."""
    seed = rng.integers(1 << 30)
    batch = buffer.sample(40, n_step=n_step, gamma=0.5, rng=np.random.default_rng(seed), stop=stop)
    by_observation = {row["observation"]: row for row in rows}
    for index, place in enumerate(np.random.default_rng(seed).integers(first, len(rows), 40)):
        chain = [rows[place]]
        while len(chain) < n_step and chain[-1]["next"] in by_observation:
            chain.append(by_observation[chain[-1]["next"]])
        assert batch.observation["id"][index] == chain[0]["observation"]
        assert batch.observation["pixels"][index].unique() == chain[0]["observation"] % 256
        assert batch.action[index].tolist() == [chain[0]["observation"]] * 2
        assert batch.reward[index] == sum(0.5**k * row["reward"] for k, row in enumerate(chain))
        assert batch.discount[index] == 0.5 ** len(chain)
        assert batch.next_observation["id"][index] == chain[-1]["next"]
        assert batch.terminated[index] == chain[-1]["terminated"]
        assert batch.truncated[index] == chain[-1]["truncated"]


@pytest.mark.parametrize("device", ["cpu", "cpu:0", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("seed", range(8))
def test_adding_sliding_reopening_and_merging_match_a_plain_list(seed, device):
    """`cpu:0` counts as a device of its own, and so takes a GPU's way through the buffer."""
    rng = np.random.default_rng(seed)
    window, stamper, added, starts = int(rng.choice([0, 1, 5, 20])), Stamper(rng), [], [0]

    def opened():
        cache_size, cache_bytes = rng.choice([None, 0, 1, 4]), int(rng.choice([0, 2000, 1 << 30]))
        return TrajectoryReplayBuffer("buffer", window, cache_size, cache_bytes=cache_bytes, device=device)

    buffer = opened()
    for _ in range(60):
        envs = stamper.envs if rng.random() < 0.9 else int(rng.integers(1, 4))
        added.append(stamper.next(int(rng.integers(1, 7)), envs))
        starts.append(len(stamper.rows))
        buffer.add(added[-1])
        if rng.random() < 0.4:
            buffer.flush()
        if rng.random() < 0.1:
            buffer.close()
            buffer = opened()
        assert (len(buffer), buffer.num_transitions) == (len(added), len(stamper.rows))
        for stop in (len(added), int(rng.integers(1, len(added) + 1))):
            first = starts[max(0, stop - window) if window else 0]
            assert_matches_list(buffer, stamper.rows[: starts[stop]], first, rng, int(rng.integers(1, 5)), stop)
    for number, trajectory in enumerate(added):
        read = flatten(vars(buffer.trajectory(number)))
        for name, value in flatten(vars(trajectory)).items():
            assert np.ndim(value) == 0 or np.array_equal(read[name], value), name
        steps = [row["step"] for row in stamper.rows[starts[number] : starts[number + 1]]]
        assert read["step"].ravel().tolist() == steps
    episodes = np.concatenate([buffer.trajectory(number).episode.ravel() for number in buffer.span]).tolist()
    pairs = set(zip(episodes, (row["episode"] for row in stamper.rows), strict=True))
    assert len(pairs) == len(set(episodes)) == len({row["episode"] for row in stamper.rows})
    buffer.close()
    assert len(list(Path("buffer").glob("*.h5"))) < 14


@pytest.mark.parametrize("auto_save", [True, False])
def test_only_rows_in_the_window_are_sampled_whatever_the_memory_held(monkeypatch, auto_save):
    def full_of_nan(shape, dtype=float):
        array = np.zeros(shape, dtype)
        array.reshape(-1).view(np.uint8)[:] = 0xFF
        return array

    monkeypatch.setattr(np, "empty", full_of_nan)
    with TrajectoryReplayBuffer("buffer", 1, auto_save=auto_save) as buffer:
        for start in range(0, 50, 10):
            buffer.add_episode(start + np.arange(4.0)[:, None], np.zeros((3, 1)), np.ones(3))
            assert set(buffer.sample(200).observation["state"][:, 0].tolist()) == {start, start + 1, start + 2}
    assert Path("buffer").exists() == auto_save


def test_transitions_are_drawn_uniformly_from_very_unequal_episodes():
    with TrajectoryReplayBuffer("buffer", seed=0) as buffer:
        for start, length in ((0, 1), (10, 2), (100, 47)):
            buffer.add_episode(start + np.arange(length + 1.0), np.zeros(length), np.ones(length), terminated=True)
        batch = buffer.sample(100_000, n_step=3, gamma=0.5)
    counts = Counter(batch.observation["state"].tolist())
    assert len(counts) == 50
    assert all(abs(count - 2000) < 200 for count in counts.values())
    columns = (batch.observation["state"], batch.reward, batch.next_observation["state"], batch.terminated)
    seen = {row[0]: row[1:] for row in zip(*(column.tolist() for column in columns), strict=True)}
    assert (seen[0], seen[10], seen[100]) == ((1, 1, True), (1.5, 12, True), (1.75, 103, False))


def test_rows_stay_whole_while_another_thread_adds_and_the_writer_merges():
    stamper = Stamper(np.random.default_rng(0))
    with TrajectoryReplayBuffer("buffer", 30, 2) as buffer:
        buffer.add(stamper.next(5, 2))
        adder = threading.Thread(target=add_each_in_a_shard, args=(buffer, stamper, 80))
        adder.start()
        while adder.is_alive():
            batch = buffer.sample(64)
            assert torch.equal(batch.action[:, 0], batch.observation["id"])
            assert torch.equal(batch.reward, batch.observation["id"] % 64)
        assert len(buffer) == 81


def test_plain_h5py_reads_a_shard_and_each_observation_is_there_once():
    stamper = Stamper(np.random.default_rng(0))
    with TrajectoryReplayBuffer("buffer") as buffer:
        for _ in range(5):
            buffer.add(stamper.next(4, 3))
    steps, ids = [], set()
    for path in sorted(Path("buffer").glob("*.h5")):
        with h5py.File(path) as file:
            assert file.attrs["format_version"] == 1
            table, first = file["observations"]["id"], file["observations"].attrs["first_row"]
            assert len(set(table)) == len(table)
            steps += table[file["steps"]["observation"] - first].tolist()
            ids |= set(table)
    assert steps == [row["observation"] for row in stamper.rows]
    assert ids == {row[key] for row in stamper.rows for key in ("observation", "next")}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reward": np.full((2, 1), np.nan)}, "reward holds a NaN"),
        ({"action": np.full((2, 1, 2), 1e300)}, "action holds a NaN or an infinity"),
        ({"action": np.zeros((2, 1, 3))}, r"action has shape \[2, 1, 3\]; \[2, 1, 2\] is needed"),
        ({"observation": {"other": np.zeros((2, 1))}}, r"parts \['other'\]"),
        ({"reward": np.zeros(2)}, r"reward is \[T, N\]"),
    ],
)
def test_a_bad_trajectory_is_refused_whole(change, message):
    stamper = Stamper(np.random.default_rng(0))
    with TrajectoryReplayBuffer("buffer") as buffer:
        buffer.add(stamper.next(2, 1))
        with pytest.raises(InputError, match=message):
            buffer.add(replace(stamper.next(2, 1), **change))
    assert len(TrajectoryReplayBuffer("buffer")) == 1


def test_an_empty_buffer_says_so_and_writes_nothing():
    with pytest.raises(InputError, match="empty"):
        TrajectoryReplayBuffer("buffer").sample(1)
    assert not Path("buffer").exists()


def test_a_buffer_that_is_never_closed_loses_nothing():
    TrajectoryReplayBuffer("buffer").add_episode(np.zeros(3), np.zeros(2), np.ones(2))
    gc.collect()
    assert TrajectoryReplayBuffer("buffer").num_transitions == 2


def test_there_is_one_writer_and_any_number_of_readers():
    stamper, stale = Stamper(np.random.default_rng(0)), TrajectoryReplayBuffer("buffer")
    with TrajectoryReplayBuffer("buffer") as buffer:
        add_each_in_a_shard(buffer, stamper, 2)
        reader = TrajectoryReplayBuffer("buffer", cache_size=0)
        add_each_in_a_shard(buffer, stamper, 10)
        assert_matches_list(reader, stamper.rows[:12], 0, np.random.default_rng(0))
        with pytest.raises(InputError, match="in use"):
            reader.add(stamper.next(1, 1))
    with pytest.raises(InputError, match="Open it again"):
        stale.add(stamper.next(1, 1))
    assert len(TrajectoryReplayBuffer("buffer")) == 12


def test_the_disk_limit_drops_only_what_is_outside_the_window():
    rng = np.random.default_rng(0)
    stamper = Stamper(rng)
    with TrajectoryReplayBuffer("buffer", 8, 0, max_disk_bytes=1) as buffer:
        add_each_in_a_shard(buffer, stamper, 30)
    buffer = TrajectoryReplayBuffer("buffer", 8, 0)
    assert buffer.span == range(22, 30)
    assert_matches_list(buffer, stamper.rows, 22 * 6, rng, n_step=3)
