"""What a release has stored opens in this one. `store.py` made these runs."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import embodied_sac
from embodied_sac.cli import main
from runs import learner, metrics, stored, summary

HERE = Path(__file__).parent
RUNS = sorted(path.with_suffix("") for path in HERE.glob("*/*.json"))


@pytest.mark.parametrize("source", RUNS, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_released_run_loads_acts_the_same_reports_and_resumes(source):
    shutil.copytree(source, "run")
    expected = json.loads(source.with_suffix(".json").read_text())
    for which, actions in expected["actions"].items():
        policy = embodied_sac.load_policy("run", which)
        parts = policy.spaces.observation
        observations = {name: np.array(part, parts[name].dtype) for name, part in expected["observations"].items()}
        np.testing.assert_allclose(policy(observations), actions, atol=1e-6)
    assert main(["report", "run"]) == main(["eval", "run"]) == 0
    assert f"{summary('run')['eval_return']:.10g}" in Path("report.table.csv").read_text()

    rows, before = metrics("run"), summary("run")
    after = embodied_sac.resume("run", overrides=["runner.total_steps=384"]).summary
    assert after["status"] == "finished"
    assert after["updates"] == learner("run")["updates"] > before["updates"]
    assert metrics("run")[: len(rows)] == rows
    assert "embodied-sac was" in after["not_exact_because"][0]
    if (source / "buffer").exists():
        now = stored("run")
        for name, column in stored(source).items():
            np.testing.assert_array_equal(now[name][: len(column)], column)
        assert len(now["reward"]) > len(column)


@pytest.mark.parametrize("source", sorted(HERE.glob("*/sweep")), ids=lambda path: path.parent.name)
def test_a_released_sweep_reports_and_resumes(source):
    shutil.copytree(source, "sweep")
    finished = Path("sweep/0/metrics.jsonl").read_bytes()
    assert main(["report", "sweep"]) == main(["resume", "sweep"]) == 0
    assert [summary(f"sweep/{job}")["env_steps"] for job in range(3)] == [640] * 3
    assert Path("sweep/0/metrics.jsonl").read_bytes() == finished
