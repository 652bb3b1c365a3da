from pathlib import Path

import hydra
import pytest
import yaml

from embodied_sac import InputError
from embodied_sac.cli import main
from embodied_sac.config.parsing import flatten
from embodied_sac.launch.composition import Composer
from runs import configured, finish, launch, train

CONF = Path(__file__).parents[2] / "conf"
USERS_BLOCK = """
algorithm:
  update_epoch: 32
  group_size: 1
  agg_q: min
  adv_type: embodied_sac
  loss_type: embodied_sac
  loss_agg_func: "token-mean"
  bootstrap_type: standard
  tau: 0.01
  target_update_freq: 1
  entropy_tuning:
    alpha_type: softplus
    initial_alpha: 0.01
    target_entropy: -4
    optim:
      lr: 3.0e-4
      lr_scheduler: torch_constant
      clip_grad: 10.0
  replay_buffer:
    enable_cache: True
    cache_size: 6000
    sample_window_size: 6000
    min_buffer_size: 2
"""


def presets(group):
    return sorted(path.stem for path in (CONF / group).glob("*.yaml"))


def from_file(text, *overrides):
    Path("mine.yaml").write_bytes(f"defaults: [config, _self_]\n{text}".encode())
    return configured(*overrides, config_dir=".", name="mine")


def test_the_users_block_is_the_defaults_but_for_its_target_entropy():
    assert from_file(USERS_BLOCK) == configured("algorithm.entropy_tuning.target_entropy=-4")
    assert from_file(USERS_BLOCK, "env=hopper", "algorithm=sac").algorithm.replay_buffer.sample_window_size == 6000


def test_a_file_saved_on_windows_reads_the_same():
    text = f"\ufeffdefaults: [config, _self_]  # 注释\n{USERS_BLOCK}".replace("\n", "\r\n").replace("3.0e-4", "3e-4")
    Path("saved.yaml").write_bytes(text.encode())
    assert configured(config_dir=".", name="saved") == from_file(USERS_BLOCK)


@pytest.mark.parametrize(
    ("env", "algorithm"),
    [*((env, "sac_fast") for env in presets("env")), *(("hopper", algorithm) for algorithm in presets("algorithm"))],
)
def test_a_pair_of_presets_composes_to_what_each_intends(env, algorithm):
    config = configured(f"env={env}", f"algorithm={algorithm}")
    values = flatten(config.to_plain())
    for group, name in (("env", env), ("algorithm", algorithm)):
        for key, value in flatten(yaml.safe_load((CONF / group / f"{name}.yaml").read_text()), f"{group}.").items():
            if not key.endswith("defaults") and "${" not in str(value):
                assert values[key] == values.get(key.replace("algorithm.hints", "model"), value) == value
    if window := values.get("algorithm.replay_buffer.sample_window_size"):
        # Rounds of 256 do not divide a million, so that window is rounded up.
        spare = 192 if algorithm == "sac_parallel" else 0
        assert window * config.env.round_transitions == config.env.hints.replay_steps + spare
        assert config.algorithm.update_epoch == config.env.round_transitions * (
            {"redq": 20, "droq": 20, "xqc": 2, "sac_fast": 2, "sac_parallel": 1 / 16}.get(algorithm, 1)
        )


@pytest.mark.parametrize(
    ("override", "key", "value"),
    [
        ("seed=0", "n_step", 3),
        ("env.action_repeat=2", "n_step", 1),
        ("env.action_repeat=8", "n_step", 1),
        ("seed=0", "learning_starts", 2500),
        ("algorithm.demo_buffer.load_path=demos", "learning_starts", 0),
    ],
)
def test_sac_fast_follows_the_rest_of_the_config(override, key, value):
    assert getattr(configured("algorithm=sac_fast", override).algorithm, key) == value


@pytest.mark.parametrize("envs", [1, 2, 5, 32, 100])
def test_the_number_of_envs_changes_neither_the_update_ratio_nor_the_window(envs):
    config = configured("env=hopper", f"env.num_envs={envs}")
    assert config.algorithm.update_epoch == config.env.round_steps
    assert 0 <= config.algorithm.replay_buffer.sample_window_size * config.env.round_steps - 1_000_000 < 100


@pytest.mark.parametrize(("algorithm", "ratio"), [("sac", 1), ("sac_fast", 2), ("droq", 20), ("rlinf_sac", 0.5)])
def test_maniskill_keeps_its_updates_per_transition_for_any_number_of_envs(algorithm, ratio):
    for envs in (1, 32, 64, 4096):
        config = configured("env=maniskill", f"algorithm={algorithm}", f"env.num_envs={envs}")
        assert config.algorithm.update_epoch / config.env.round_transitions == ratio


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("algorithm: {entropy_tuning: {alfa_type: exp}}", "Did you mean algorithm.entropy_tuning.alpha_type"),
        ("learning_rate: 1", "Unknown key learning_rate"),
        ("seed: [", "mine.yaml"),
        ("runner:\n\ttotal_steps: 5", "mine.yaml"),
        ("seed: 1\nseed: 2", "duplicate key seed"),
    ],
)
def test_a_mistake_in_a_file_is_named(text, message):
    with pytest.raises(InputError, match=message):
        from_file(text)


@pytest.mark.parametrize(
    ("text", "preset", "key", "value"),
    [
        (USERS_BLOCK, "algorithm=redq", "algorithm.update_epoch", 7),
        ("model: {num_q_heads: 2}", "algorithm=redq", "model.num_q_heads", 7),
        ("env: {id: Hopper-v5}", "env=pendulum", "env.id", "Ant-v5"),
    ],
)
def test_a_preset_that_a_file_would_undo_is_refused_unless_the_key_is_given_too(text, preset, key, value):
    with pytest.raises(InputError, match=f"{preset} sets {key}"):
        from_file(text, preset)
    assert flatten(from_file(text, preset, f"{key}={value}").to_plain())[key] == value


@pytest.mark.parametrize("name", ["config.yaml", "algorithm/sac.yaml"])
def test_a_file_that_a_packaged_one_would_hide_is_refused(name):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("seed: 3")
    with pytest.raises(InputError, match=f"{name} has the name of a packaged config"):
        configured(config_dir=".")


@pytest.mark.parametrize(
    ("path", "text", "choice"),
    [
        ("mine.yaml", "defaults: [_self_, config]\nalgorithm: {tau: 0.5}", ["-cn", "mine"]),
        ("algorithm/slow.yaml", "defaults: [_self_, sac]\ntau: 0.5", ["algorithm=slow"]),
    ],
)
def test_a_file_that_its_own_defaults_would_undo_is_refused(path, text, choice, capsys):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(text)
    assert main(["train", "-cd", ".", *choice]) == 2
    assert "sets algorithm.tau, but the packaged algorithm/base/off_policy comes after it" in capsys.readouterr().err


def test_an_id_without_a_preset_does_not_inherit_from_pendulum():
    expected = configured("env=gym", "env.id=Hopper-v5")
    assert configured("env.id=Hopper-v5") == from_file("env: {id: Hopper-v5}") == expected


def test_a_users_own_preset_builds_on_a_packaged_one():
    Path("algorithm").mkdir()
    Path("algorithm/slow.yaml").write_text("defaults: [sac, _self_]\ntau: 0.001")
    assert configured("algorithm=slow", config_dir=".").algorithm.tau == 0.001


def test_slurm_jobs_that_time_out_are_requeued_unless_the_user_says_otherwise():
    def limit(*overrides):
        composed = Composer(None, "config").compose(["hydra/launcher=submitit_slurm", *overrides])
        return composed.hydra.launcher.max_num_timeout

    assert (limit(), limit("hydra.launcher.max_num_timeout=0")) == (100, 0)


@pytest.mark.parametrize("name", ["my runs/é 机器人 (1)", "2027", "it's"])
def test_any_path_can_be_a_run_dir(name):
    assert train(name).dir == Path(name).absolute()


def test_training_works_inside_another_hydra_application():
    with hydra.initialize(version_base=None):
        assert train("run").summary["status"] == "finished"


def test_cfg_shows_the_config_without_training(capsys):
    assert main(["train", "env.num_envs=4", "--cfg", "job", "--resolve"]) == 0
    assert yaml.safe_load(capsys.readouterr().out)["env"]["rollout_steps"] == 8
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize("arguments", [["algorithm.tau=7"], ["-m", "algorithm.tau=0.1,7"]])
def test_cfg_checks_the_config(arguments, capsys):
    assert main(["train", *arguments, "--cfg", "job"]) == 2
    assert "algorithm.tau is 7" in capsys.readouterr().err


def test_cfg_shows_any_name_in_an_ascii_locale():
    Path("mine.yaml").write_text("defaults: [config, _self_]\nlogger: {name: 机器人}", "utf-8")
    ascii_only = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    status, output = finish(launch("train", "-cd", ".", "-cn", "mine", "--cfg", "job", env=ascii_only))
    assert (status, yaml.safe_load(output)["logger"]["name"]) == (0, "机器人")


@pytest.mark.parametrize("swept", [["algorithm.tau=interval(0.1,0.2)"], ["-cd", ".", "-cn", "mine"]])
@pytest.mark.parametrize("fixed", ["algorithm.tau=0.5", "algorithm={tau:0.5}"])
def test_a_key_that_is_both_fixed_and_searched_is_refused(swept, fixed, capsys):
    Path("mine.yaml").write_text("defaults: [config, _self_]\nhydra: {sweeper: {params: {algorithm.tau: '0.1,0.2'}}}")
    assert main(["train", "-m", "hydra/sweeper=optuna", fixed, *swept]) == 2
    assert "algorithm.tau is swept, and is also given" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("mine.yaml", b"seed: 1", "must start with `defaults"),
        ("mine.yaml", "defaults: [config, _self_]  # 注释".encode("gbk"), "mine.yaml is not UTF-8"),
        ("mine.yaml", "defaults: [config, _self_]\nalgorithm:\n  tau\uff1a 0.1".encode(), "must hold keys"),
        ("mine.yaml", b"defaults: [config, _self_]\nalgorithm:\n\ttau: 0.1", "Indent with spaces"),
        ("mine.yml", b"defaults: [config, _self_]", "end in .yaml"),
    ],
)
def test_a_badly_saved_file_is_named_with_its_fault(name, content, message, capsys):
    Path(name).write_bytes(content)
    assert main(["train", "-cd", ".", "-cn", "mine", "env=hopper"]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("overrides", "steps"),
    [
        ("env=pendulum", (1000, 0)),
        ("env=hopper", (5000, 5000)),
        ("env=hopper algorithm.random_steps=100", (100, 100)),
        ("env=hopper env.hints.warmup_steps=0", (1000, 0)),
        ("env=hopper runner.init_from=other", (0, 0)),
        ("env=hopper algorithm.demo_buffer.load_path=shown", (1000, 0)),
    ],
)
def test_sac_waits_for_data_on_long_tasks_unless_it_has_a_head_start(overrides, steps):
    algorithm = configured(*overrides.split()).algorithm
    assert (algorithm.random_steps, algorithm.learning_starts) == steps
