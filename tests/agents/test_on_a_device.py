"""Every learner trains and resumes under a GPU's rules, and on a real GPU where there is one."""

from pathlib import Path

import pytest
import torch

import embodied_sac
from embodied_sac.agents.sac import losses
from embodied_sac.networks import execution
from embodied_sac.training import preparation
from pretend_device import PretendDevice
from runs import finish, launch, learner, needs_gpu, same_learner, summary, toy, train

LAMP = [*toy("Lamp"), "env.observation_keys=[cameras,gears]", "model.conv_channels=[4,4]", "model.encoder_features=6"]
ROLLOUTS = ["env.num_envs=2", "env.rollout_steps=8"]
CASES = {
    **{name: [f"algorithm={name}"] for name in ("sac", "sac_fast", "ddpg", "td3")},
    **{name: [f"algorithm={name}", "algorithm.critic_actor_ratio=2"] for name in ("redq", "droq", "crossq")},
    **{name: [f"algorithm={name}", *ROLLOUTS] for name in ("a2c", "qac", "a3c", "ppo")},
    **{name: [f"algorithm={name}", "env=cartpole", "env.num_envs=4"] for name in ("reinforce", "es", "ac_lambda")},
    **{name: [f"algorithm={name}", "model.critic_hidden_sizes=[8,8]"] for name in ("xqc", "flashsac")},
    "discrete ppo": ["algorithm=ppo", "env=cartpole", *ROLLOUTS],
    "cameras": [*LAMP, "env.frame_stack=2"],
    "on-policy cameras": [*LAMP, "algorithm=ppo", *ROLLOUTS],
    "sac_parallel": ["algorithm=sac_parallel", *ROLLOUTS],
    "hindsight": [*toy("Goal"), "algorithm=sac_fast", "algorithm.hindsight.ratio=0.5", "algorithm.n_step=2"],
}


@pytest.fixture
def device(monkeypatch):
    def choose_backend(config, *_):
        return execution.Backend("meta" if config.run_dir.endswith("device") else "cpu", "fp32", False, 1), "as a test"

    mode = PretendDevice()
    monkeypatch.setattr(preparation, "choose_backend", choose_backend)
    monkeypatch.setattr(preparation, "hardware", str)
    monkeypatch.setattr(execution, "recorded", mode.recorded)
    monkeypatch.setattr(execution.Scan, "_records", property(lambda scan: scan._can_record))
    return mode


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_a_learner_keeps_the_rules_and_learns_what_it_does_on_the_cpu(case, device):
    settings = [*CASES[case], "runner.eval_max_steps=3"]
    with device:
        train("device", *settings, "runner.total_steps=64")
        embodied_sac.resume("device", overrides="runner.total_steps=96")
    assert bool(device.recorded_operations) == (case not in ("reinforce", "es"))
    if case != "a3c":
        train("cpu", *settings, "runner.total_steps=64")
        embodied_sac.resume("cpu", overrides="runner.total_steps=96")
        torch.testing.assert_close(learner("device"), learner("cpu"), atol=2e-3, rtol=1e-3)


@needs_gpu
@pytest.mark.filterwarnings("error:The update runs without a CUDA graph")
@pytest.mark.parametrize("case", [case for case in CASES if case != "a3c"])
def test_a_learner_on_a_gpu_learns_what_it_does_on_the_cpu(case):
    for name in ("cuda", "cpu"):
        train(name, *CASES[case], "runner.eval_max_steps=3", "runner.total_steps=96", f"device={name}")
    torch.testing.assert_close(learner("cuda"), learner("cpu"), atol=2e-3, rtol=1e-3, check_device=False)


@needs_gpu
@pytest.mark.filterwarnings("error:The update runs without a CUDA graph")
@pytest.mark.parametrize("case", ["sac_fast", "td3", "droq", "flashsac", "ppo", "cameras", "hindsight"])
def test_a_compiled_learner_on_a_gpu_resumes_exactly_in_another_process(case):
    settings = [*CASES[case], "runner.eval_max_steps=3", "device=cuda", "compile=true", "precision=bf16"]
    train("whole", *settings, "runner.total_steps=128")
    train("run", *settings, "runner.total_steps=64")
    # With a cache of its own, that process compiles again.
    cold = {"TORCHINDUCTOR_CACHE_DIR": str(Path("kernels").absolute())}
    code, output = finish(launch("resume", "run", "runner.total_steps=128", env=cold))
    assert code == 0, output
    assert summary("run")["exact"] and same_learner("whole", "run")


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda q, target: (q - target + torch.zeros(len(target))).square().mean(), "mixes devices"),
        (lambda q, target: (q - target).square().mean() / target.std().item(), "cannot be recorded"),
    ],
)
def test_the_pretend_device_catches_a_broken_rule(loss, message, device, monkeypatch):
    monkeypatch.setattr(losses, "critic_loss", loss)
    with device, pytest.raises(AssertionError, match=message):
        train("device")
