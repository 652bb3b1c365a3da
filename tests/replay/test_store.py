import json
import os
import shutil
import time
from pathlib import Path

import h5py
import numpy as np
import pytest

from embodied_sac import InputError, TrajectoryReplayBuffer
from embodied_sac.cli import main
from embodied_sac.replay import writer
from embodied_sac.replay.layout import join
from embodied_sac.replay.shard import open_shard, write_shard
from replay.stamps import Stamper, add_each_in_a_shard
from runs import contents, flip_a_byte


def filled(monkeypatch, count):
    monkeypatch.setattr(writer, "MERGED_BYTES", 0)
    with TrajectoryReplayBuffer("buffer") as buffer:
        add_each_in_a_shard(buffer, Stamper(np.random.default_rng(0)), count)
    return sorted(Path("buffer").glob("*.h5"))


@pytest.fixture
def shards(monkeypatch):
    return filled(monkeypatch, 3)


def test_info_and_verify_describe_a_sound_buffer(shards, capsys):
    before = contents("buffer")
    assert main(["buffer", "info", "buffer"]) == main(["buffer", "verify", "."]) == 0
    output = capsys.readouterr().out
    assert output.count("3 trajectories, 18 transitions, 3 shards") == 2
    assert "pixels uint8[3]" in output
    assert contents("buffer") == before


@pytest.mark.parametrize("which", [0, 1, 2])
@pytest.mark.parametrize("harm", [flip_a_byte, lambda path: os.truncate(path, 100), os.remove])
def test_a_harmed_shard_is_named_and_the_rest_can_be_salvaged(shards, capsys, harm, which):
    sound = [TrajectoryReplayBuffer("buffer").trajectory(number).action for number in range(3) if number != which]
    harm(shards[which])
    named = f"missing.* {which}-{which} " if harm is os.remove else f"damaged: {shards[which].name}"
    with pytest.raises(InputError, match=named):
        TrajectoryReplayBuffer("buffer")
    assert main(["buffer", "verify", "buffer"]) == 2
    assert "embodied-sac buffer salvage buffer NEW_BUFFER" in capsys.readouterr().err

    assert main(["buffer", "salvage", "buffer", "saved"]) == 0
    saved = TrajectoryReplayBuffer("saved")
    np.testing.assert_array_equal([saved.trajectory(number).action for number in saved.span], sound)


def test_damage_anywhere_in_a_shard_is_found(shards):
    original = shards[1].read_bytes()
    for position in np.linspace(0, 0.999, 60):
        shards[1].write_bytes(original)
        flip_a_byte(shards[1], position)
        with pytest.raises(InputError, match="damaged"):
            TrajectoryReplayBuffer("buffer")


@pytest.mark.parametrize("merge_is_damaged", [False, True])
def test_a_merge_killed_halfway_loses_and_doubles_nothing(shards, merge_is_damaged):
    parts = [open_shard(path) for path in shards]
    merged = write_shard(Path("buffer"), join([part.block for part in parts]), parts[0].spaces).path
    flip_a_byte(merged) if merge_is_damaged else shards[0].unlink()
    Path("buffer/000000003-000000003.0000000000000000.h5.partial").write_bytes(b"half")
    with TrajectoryReplayBuffer("buffer") as buffer:
        assert buffer.num_transitions == 18
        buffer.add(buffer.trajectory(0))
    assert len(list(Path("buffer").glob("*.h5*"))) == (4 if merge_is_damaged else 2)


@pytest.mark.parametrize("where", ["manifest", "shard"])
def test_a_newer_format_is_refused(shards, where):
    if where == "manifest":
        Path("buffer/manifest.json").write_text(json.dumps({"format_version": 2}))
    else:
        with h5py.File(shards[0], "r+") as file:
            file.attrs["format_version"] = 2
    with pytest.raises(InputError, match=r"format version 2.*newer release"):
        TrajectoryReplayBuffer("buffer")


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="needs /proc")
def test_open_shards_hold_no_file_descriptors(monkeypatch):
    filled(monkeypatch, 40)
    before = len(os.listdir("/proc/self/fd"))
    buffer = TrajectoryReplayBuffer("buffer", cache_size=0)
    assert len(buffer.sample(5000).observation["id"].unique()) == 240
    assert len(os.listdir("/proc/self/fd")) <= before


def test_what_is_added_reaches_the_disk_without_being_asked(monkeypatch):
    monkeypatch.setattr(writer, "FLUSH_SECONDS", 0.01)
    with TrajectoryReplayBuffer("buffer") as buffer:
        buffer.add_episode(np.zeros(3), np.zeros(2), np.ones(2))
        for _ in range(6000):
            if Path("buffer/manifest.json").exists():
                break
            time.sleep(0.01)
        shutil.copytree("buffer", "copy")
    assert len(TrajectoryReplayBuffer("copy")) == 1
