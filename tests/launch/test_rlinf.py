from pathlib import Path

import pytest

from embodied_sac import InputError
from embodied_sac.config.parsing import keys_of
from embodied_sac.config.schema import Config
from embodied_sac.launch.rlinf import MOVED, UNUSED
from runs import configured


def test_all_pasted_keys_are_explained_at_once():
    Path("mine.yaml").write_text(
        "defaults: [config, _self_]\n"
        "algorithm: {enable_drq: false, kl_penalty: kl, tau: 0.02}\n"
        "env: {train: {total_num_envs: 32, auto_reset: true}}\n"
        "actor: {global_batch_size: 1024, optim: {lr: 0.1}}\n"
        "rollout: {model: {precision: '${actor.model.precision}'}}\n"
    )
    with pytest.raises(InputError) as caught:
        configured(config_dir=".", name="mine")
    assert set(str(caught.value).splitlines()[1:]) == {
        "  algorithm.enable_drq is model.random_shift here.",
        "  algorithm.kl_penalty has no use here, and can be deleted.",
        "  env.train.total_num_envs is env.num_envs here.",
        "  env.train (the rest) has no use here, and can be deleted.",
        "  actor.global_batch_size is algorithm.batch_size here.",
        "  actor.optim is algorithm.actor_optim here.",
        "  rollout (the rest) has no use here, and can be deleted.",
    }
    with pytest.raises(InputError, match=r"is algorithm\.batch_size here"):
        configured("actor.global_batch_size=64")


def test_the_table_points_at_real_keys_and_is_in_the_manual():
    ours, page = set(keys_of(Config)), (Path(__file__).parents[2] / "docs/rlinf.md").read_text()
    assert set(MOVED.values()) - ours == {"model.encoder._weights_"}
    assert not ours & {*MOVED, *UNUSED}
    assert [key for key in (*MOVED, *UNUSED) if f"{key.rpartition('.')[2]}`" not in page] == []


def test_the_maniskill_preset_has_the_settings_of_the_example():
    config = configured("env=maniskill", "algorithm=rlinf_sac")
    env, algorithm, model = config.env, config.algorithm, config.model
    assert (env.num_envs, env.rollout_steps, env.ignore_terminations) == (32, 2, True)
    assert (algorithm.update_epoch, algorithm.batch_size, algorithm.gamma) == (32, 1024, 0.8)
    assert (algorithm.bootstrap_type, algorithm.replay_buffer.sample_window_size) == ("always", 10_000)
    assert (model.hidden_sizes, model.activation, model.critic_layer_norm) == ((256, 256, 256), "tanh", True)
