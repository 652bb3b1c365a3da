"""What the actor reads and what the critics read, from the config to an exported file."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
import yaml

import embodied_sac
from embodied_sac import InputError
from embodied_sac.agents import making
from embodied_sac.agents.making import make_agent
from embodied_sac.agents.sac.agent import Sac
from embodied_sac.config.migrations import migrated
from embodied_sac.networks.readers import Readers
from embodied_sac.spaces import Part, Spaces
from runs import configured, same_learner, slow, toy, train
from toy_envs import Secret

SECRET = [*toy("Secret"), "env.action_bounds=[-1,1]", "env.resets_fully=true"]
BLIND = [*SECRET, "env.observation_keys=[state,privileged_state]"]
CAMERA_ALONE = [*SECRET, "model.actor_keys=[camera]", "model.critic_keys=[privileged_state]"]


def spaces(*names):
    return Spaces({name: Part((2,), "float32") for name in names}, (1,), (-1.0,), (1.0,))


def observed(seed=0):
    return Secret().reset(seed=seed)[0]


def weights_of(folder):
    return embodied_sac.load_policy(folder).actor.snapshot.parameters


@pytest.mark.parametrize(
    ("overrides", "actor", "critics"),
    [
        ([], "arm/q critical", "arm/privileged_state arm/q critic/force critical"),
        (["model.actor_keys=null"], *["arm/privileged_state arm/q critic/force critical"] * 2),
        (["model.actor_keys=[critical,arm/q]", "model.critic_keys=[critic]"], "arm/q critical", "critic/force"),
    ],
)
def test_keys_name_parts_and_all_that_is_nested_in_them(overrides, actor, critics):
    parts = spaces("arm/privileged_state", "arm/q", "critic/force", "critical")
    assert Readers.of(configured(*overrides).model, parts) == (actor.split(), critics.split())


@pytest.mark.parametrize(
    ("overrides", "names", "message"),
    [
        (["model.actor_keys=[stat]"], ["state"], "model.actor_keys has stat, .* state"),
        (["model.critic_keys=[force]"], ["state"], "model.critic_keys has force"),
        ([], ["critic"], "The actor would read nothing"),
        (["algorithm=es", "model.critic_keys=[state]"], ["state"], "model.critic_keys .* has no critic"),
    ],
)
def test_keys_that_cannot_be_used_are_refused(overrides, names, message):
    with pytest.raises(InputError, match=message):
        make_agent(configured(*overrides), spaces(*names))


@pytest.mark.parametrize("module", [[], ["model.actor._target_=torch.nn.Tanh", "model.critic._target_=torch.nn.Tanh"]])
def test_each_network_depends_on_its_own_columns_of_every_frame(module):
    config = configured("env.frame_stack=2", "model.actor_keys=[a,c]", "model.critic_keys=[b]", *module)
    agent = make_agent(config, spaces("a", "b", "c", "unread"))

    def columns_read(network, width):
        x = torch.ones(1, width, requires_grad=True)
        network(network.init(np.random.default_rng(0)), x).sum().backward()
        return x.grad[0].nonzero().flatten().tolist()

    assert columns_read(agent.actor, 12) == [0, 1, 4, 5, 6, 7, 10, 11]
    assert columns_read(agent.critics, 13) == [2, 3, 8, 9, 12]


@pytest.mark.parametrize("algorithm", ["sac", "ddpg", "ppo", "a2c", "qac", "ac_lambda", slow("xqc")])
def test_a_policy_needs_no_privileged_part_and_its_critics_use_it(algorithm, capsys):
    train("run", *BLIND, f"algorithm={algorithm}")
    assert "actor    reads state\ncritics  read privileged_state, state\n" in "".join(capsys.readouterr())
    policy, one = embodied_sac.load_policy("run"), observed()
    other = one | {"privileged_state": np.array([0.5, 0.5])}
    assert policy(one) == policy(other) == policy(one["state"])
    assert policy(one) != policy(one["state"] + 0.3)

    def judged(observation):
        return (
            policy.values(observation)
            if algorithm in ("ppo", "a2c", "ac_lambda")
            else policy.q_values(observation, [0])
        )

    assert (judged(one) != judged(other)).all()
    with pytest.raises(InputError, match="without the declared 'privileged_state'"):
        judged({"state": one["state"]})


def test_critics_get_the_earlier_frames_of_their_parts_or_say_that_they_lack_them():
    train("run", *BLIND, "env.frame_stack=2")
    policy, first, second = embodied_sac.load_policy("run"), observed(0), observed(1)

    def value_after(earlier):
        policy.reset()
        policy(earlier)
        return policy.q_values(second, [0])

    assert (value_after(first) != value_after(first | {"privileged_state": np.ones(2)})).all()
    with pytest.raises(InputError, match="earlier frames of privileged_state"):
        value_after({"state": first["state"]})


@pytest.mark.parametrize("algorithm", ["sac", "ddpg"])
def test_the_actor_trains_an_encoder_that_no_critic_reads(algorithm):
    train("before", *CAMERA_ALONE, f"algorithm={algorithm}", "algorithm.critic_warmup=1000")
    train("after", *CAMERA_ALONE, f"algorithm={algorithm}")
    before, after = weights_of("before"), weights_of("after")
    names = [name for name in after if name.startswith("encoder/camera:")]
    assert names
    assert not any(torch.equal(before[name], after[name]) for name in names)


@pytest.mark.slow
@pytest.mark.parametrize("compiled", [False, True])
def test_an_actor_learns_from_a_camera_that_its_critics_never_see(compiled):
    settings = ["algorithm=sac_fast", "algorithm.update_epoch=32", "algorithm.gamma=0", "algorithm.n_step=1"]
    settings += ["model.hidden_sizes=[64,64]", "algorithm.batch_size=64", "runner.total_steps=1600"]
    train("run", *CAMERA_ALONE, *settings, f"compile={compiled}")
    policy, observations = embodied_sac.load_policy("run"), [observed(seed) for seed in range(20)]
    misses = [policy({"camera": one["camera"]})[0] - one["privileged_state"][0] for one in observations]
    assert np.abs(misses).mean() < 0.12


def test_a_resume_is_exact():
    train("whole", *CAMERA_ALONE, "runner.total_steps=192")
    train("run", *CAMERA_ALONE)
    embodied_sac.resume("run", overrides=["runner.total_steps=192"])
    assert same_learner("whole", "run")


@pytest.mark.parametrize("algorithm", ["sac_fast", slow("ppo")])
def test_an_exported_policy_takes_only_the_actors_parts(algorithm):
    train("run", *SECRET, f"algorithm={algorithm}", "model.actor_keys=[state]")
    embodied_sac.export("run", out="policy.onnx")
    assert [part["name"] for part in json.loads(Path("policy.json").read_text())["inputs"]] == ["state"]
    states = np.linspace(-1, 1, 5, dtype=np.float32)[:, None]
    (actions,) = onnxruntime.InferenceSession("policy.onnx").run(None, {"state": states})
    np.testing.assert_allclose(actions, embodied_sac.load_policy("run")(states), atol=1e-5)


def test_a_warm_start_is_refused_if_its_actor_read_other_parts():
    train("source", *SECRET, "model.actor_keys=[state]")
    with pytest.raises(InputError, match=r"the parts for the actor are \['state'\] there, \['camera', 'state'\] here"):
        train("run", *SECRET, "runner.init_from=source")


class OwnInputs(Sac):
    def make_actor(self, outputs, inputs=None, **options):
        return super().make_actor(outputs, self.observation_size, **options)


class NarrowCritics(Sac):
    def make_critics(self, inputs, outputs=1, **options):
        return super().make_critics(1, outputs, **options)


@pytest.mark.parametrize(
    ("kind", "keys", "message"),
    [
        (OwnInputs, "model.actor_keys=[a]", "does not make it with make_actor"),
        (NarrowCritics, "model.critic_keys=[a]", "needs critics that are given the features"),
    ],
)
def test_an_agent_whose_networks_cannot_leave_parts_out_is_refused(kind, keys, message, monkeypatch):
    monkeypatch.setattr(making, "agent_type", lambda _: kind)
    with pytest.raises(InputError, match=message):
        make_agent(configured(keys), spaces("a", "b"))


@pytest.mark.parametrize(("part", "keys"), [("state", "auto"), ("privileged_state", None)])
def test_the_actor_of_a_released_run_goes_on_reading_every_part(part, keys):
    plain = yaml.safe_load((Path(__file__).parents[1] / "released/0.1.0/td3/config.yaml").read_text())
    plain["record"]["spaces"] = spaces("arm", part).to_plain()
    assert migrated(plain, 1, "a test")["model"]["actor_keys"] == keys
