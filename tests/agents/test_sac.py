from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map

import embodied_sac
from agents.learners import learn_from, learner_for, noise_of
from agents.reference import Reference, assert_same_weights
from embodied_sac import Batch, OptimConfig
from embodied_sac.agents.actor import batched_carry
from embodied_sac.agents.learner import read_back
from embodied_sac.agents.optim import learning_rate
from embodied_sac.agents.sac.held_noise import HeldNoise
from embodied_sac.agents.state import as_plain
from embodied_sac.networks import execution
from embodied_sac.networks.compiler import kernels
from embodied_sac.spaces import Part, Spaces
from embodied_sac.system.devices import to_device
from runs import configured, needs_gpu, same_learner, slow, small, train

PENDULUM = Spaces({"state": Part((3,), "float32")}, (1,), (-2.0,), (2.0,))
TWO_JOINTS = Spaces({"state": Part((5,), "float32")}, (2,), (-2.0, -2.0), (2.0, 2.0))
DISTINCT = [
    "algorithm.update_epoch=6",
    "algorithm.gamma=0.9",
    "algorithm.tau=0.2",
    "algorithm.target_update_freq=2",
    "algorithm.critic_optim.lr=0.01",
    "algorithm.critic_optim.clip_grad=0.5",
    "algorithm.actor_optim.lr=0.004",
    "algorithm.actor_optim.beta1=0.5",
    "algorithm.actor_optim.clip_grad=null",
    "algorithm.entropy_tuning.initial_alpha=0.3",
    "algorithm.entropy_tuning.optim.lr=0.02",
    "algorithm.entropy_tuning.optim.clip_grad=0.1",
    "algorithm.entropy_tuning.target_entropy=-4",
]


def built(overrides, spaces=TWO_JOINTS, compiled=False, precision="fp32", device="cpu"):
    config = configured(*small(*DISTINCT, *overrides))
    learner = learner_for(config, spaces, device, precision, compiled)
    generator, shape = torch.Generator().manual_seed(0), (6, 16)
    batch = Batch(
        observation={"state": torch.randn(*shape, *spaces.observation["state"].shape, generator=generator)},
        action=4 * torch.rand(*shape, spaces.action_size, generator=generator) - 2,
        reward=torch.randn(shape, generator=generator),
        next_observation={"state": torch.randn(*shape, *spaces.observation["state"].shape, generator=generator)},
        terminated=torch.rand(shape, generator=generator) < 0.3,
        truncated=torch.rand(shape, generator=generator) < 0.3,
        discount=torch.full(shape, 0.9),
    )
    return config, learner, batch


def learned(overrides, **options):
    _, learner, batch = built(overrides, **options)
    state, metrics = learn_from(learner, batch)
    return state, read_back(state, metrics)[0]


def assert_matches_reference(overrides, **options):
    config, learner, batch = built(overrides, **options)
    state, metrics = learn_from(learner, batch)

    reference = Reference(config.algorithm, config.model, learner.initial_state().networks, target_entropy=-4)
    data = (batch.observation["state"], batch.action / 2, batch.reward, batch.next_observation["state"])
    data += (batch.terminated, noise_of(learner, batch))
    expected = [reference.update(*tree_map(lambda rows, n=n: rows[n], data)) for n in range(6)]

    sac = state.networks
    assert_same_weights(sac.actor.weights, [reference.actor])
    assert_same_weights(sac.critics.weights, reference.critics)
    assert_same_weights(sac.targets, [] if config.algorithm.q_head_type == "crossq" else reference.targets)
    assert float(sac.temperature.weights["parameter"]) == pytest.approx(reference.parameter.item(), abs=1e-5)
    for name in expected[-1]:
        assert metrics[name].item() == pytest.approx(np.mean([row[name] for row in expected if name in row]), rel=1e-4)


def variant(alpha_type, agg_q, bootstrap_type):
    return [
        f"algorithm.entropy_tuning.alpha_type={alpha_type}",
        f"algorithm.agg_q={agg_q}",
        f"algorithm.bootstrap_type={bootstrap_type}",
    ]


@pytest.mark.parametrize(
    "choice", list(product(["softplus", "exp", "fixed_alpha"], ["min", "mean"], ["standard", "always"]))
)
def test_eager_updates_match_the_reference(choice):
    assert_matches_reference([*variant(*choice), "model.num_q_heads=3"])


@pytest.mark.slow
def test_compiled_updates_match_the_reference():
    for bootstrap_type in ("standard", "always"):
        assert_matches_reference(variant("softplus", "min", bootstrap_type), spaces=PENDULUM, compiled=True)


@pytest.mark.parametrize(
    "overrides",
    [
        ["model.num_q_heads=1"],
        ["algorithm=redq", "algorithm.critic_actor_ratio=3"],
        ["algorithm.backup_entropy=false", "model.critic_layer_norm=true", "model.critic_hidden_sizes=[8,24]"],
    ],
)
def test_the_multi_q_options_match_the_reference(overrides):
    assert_matches_reference(overrides)


@needs_gpu
@pytest.mark.parametrize("compiled", [False, True])
def test_cuda_updates_match_the_reference(compiled):
    assert_matches_reference([], device="cuda", compiled=compiled)


@needs_gpu
@pytest.mark.parametrize("compiled", [False, True])
def test_a_replayed_cuda_graph_never_waits_and_leaves_earlier_states_alone(compiled):
    _, learner, batch = built(["algorithm.critic_actor_ratio=2"], device="cuda", compiled=compiled)
    first, _ = learn_from(learner, batch)
    snapshot = to_device(as_plain(first.networks), "cpu")
    torch.cuda.set_sync_debug_mode("error")
    try:
        second, _ = learn_from(learner, batch, first)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(to_device(as_plain(first.networks), "cpu"), snapshot, atol=0, rtol=0)
    assert not torch.equal(second.networks.targets["weight0"], first.networks.targets["weight0"])


@pytest.mark.parametrize(
    "overrides",
    [
        ["algorithm=droq", "algorithm.critic_actor_ratio=3", "model.critic_dropout=0.2"],
        ["algorithm=crossq", "model.critic_hidden_sizes=[8,24]", "model.renorm_warmup=1", "model.activation=tanh"],
    ],
)
def test_whole_droq_and_crossq_updates_match_the_reference(overrides):
    """CrossQ's renormalisation passes its warm-up, in the actor too, within the six updates."""
    assert_matches_reference(overrides)


TINY = [
    "model.hidden_sizes=[8,8,8]",
    "model.critic_hidden_sizes=[12,12,12]",
    "algorithm.atoms=11",
    "algorithm.value_limit=2",
]


@pytest.mark.parametrize(
    "overrides",
    [
        ["algorithm=xqc", *TINY],
        ["algorithm=flashsac", *TINY, "algorithm.min_log_std=-3"],
        ["algorithm=sac_parallel", *TINY, "model.normalize_observations=false"],
        [*TINY, "algorithm.normalize_rewards=true", "algorithm.agg_q=mean", "model.num_q_heads=3"],
        ["model.block_expansion=2", "model.critic_layer_norm=true", "model.rms_norm=true", "model.hidden_sizes=[8,8]"],
        ["algorithm.critic_optim.weight_decay=3", "algorithm.actor_optim.weight_decay=5", "algorithm.min_log_std=0"],
        ["algorithm.q_head_type=batch_norm", "model.actor_batch_norm=false", "model.critic_dropout=0.2"],
    ],
)
def test_the_ingredients_of_the_stronger_presets_match_the_reference(overrides):
    assert_matches_reference(overrides)


@pytest.mark.slow
def test_compiled_flashsac_matches_the_reference():
    assert_matches_reference(["algorithm=flashsac", *TINY, "algorithm.min_log_std=-3"], compiled=True)


def test_only_a_network_that_is_projected_must_be_built_in():
    own = "{_target_:torch.nn.Identity}"
    assert configured("algorithm=sac_parallel", f"model.critic={own}").model.critic
    with pytest.raises(embodied_sac.InputError, match=r"With model\.actor, say algorithm\.weight_projection=none"):
        configured("algorithm=sac_parallel", f"model.actor={own}")
    with pytest.raises(embodied_sac.InputError, match=r"With model\.critic"):
        configured("algorithm=sac_parallel", "algorithm.weight_projection=weights", f"model.critic={own}")


def test_noise_is_held_for_k_steps_with_a_probability_that_goes_with_one_over_k_squared():
    held, rng = HeldNoise(1, longest=4), np.random.default_rng(0)
    carry, series = batched_carry(held.initial_carry(), 20_000), []
    for _ in range(6):
        carry = held.advanced(carry, torch.from_numpy(rng.standard_normal((20_000, 2), np.float32)))
        series.append(carry["noise"][:, 0])
    lengths, weights = (torch.stack(series) == series[0]).sum(0), 1 / np.arange(1, 5) ** 2
    assert (lengths.bincount()[1:] / 20_000).tolist() == pytest.approx(weights / weights.sum(), abs=0.01)
    assert (series[0][lengths == 4].mean(), series[-1].std()) == pytest.approx((0, 1), abs=0.08)


@pytest.mark.parametrize(("scheduler", "rates"), [("linear", [1, 0.8, 0.6]), ("cosine", [1, 0.6 + 0.2 * 2**0.5, 0.6])])
def test_a_schedule_falls_to_its_final_share(scheduler, rates):
    config = OptimConfig(lr=1, lr_scheduler=scheduler, final_lr_share=0.2)
    assert [learning_rate(config, progress) for progress in (0, 0.25, 0.5, 1)] == pytest.approx([*rates, 0.2])


def test_a_run_with_every_ingredient_resumes_exactly():
    settings = ["algorithm=flashsac", *TINY, "algorithm.replay_buffer.age_horizon=50", "runner.checkpoint_seconds=0"]
    settings += ["algorithm.critic_optim.weight_decay=0.1", "algorithm.learning_starts=96", "runner.total_steps=224"]
    assert train("whole", *settings).summary["updates"] == 2 * 5
    with pytest.raises(ZeroDivisionError):
        Path("armed").touch()
        train("run", *settings, "runner.callbacks=[{_target_:own_code.Trap,at:160}]")
    assert embodied_sac.resume("run").summary["exact"]
    assert same_learner("whole", "run")


@pytest.mark.slow
def test_crossq_with_dropout_and_a_subset_compiles_in_the_way_for_a_gpu_to_what_it_does_eagerly(monkeypatch):
    monkeypatch.setattr(
        execution, "compiled", lambda program, example, *_: kernels(program, [*map(torch.clone, example)])
    )
    overrides = ["algorithm.q_head_type=crossq", "model.renorm_warmup=3", "model.critic_dropout=0.2"]
    overrides += ["model.num_q_heads=3", "algorithm.critic_subsample_size=2", "model.activation=tanh"]
    overrides += variant("exp", "mean", "standard")
    (eager, eager_metrics), (fast, fast_metrics) = learned(overrides), learned(overrides, compiled=True)
    assert eager.networks.targets == {}
    assert fast_metrics == pytest.approx(eager_metrics, rel=1e-3)
    torch.testing.assert_close(as_plain(fast.networks), as_plain(eager.networks), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("compiled", [False, slow(True)])
def test_bf16_stays_near_fp32_and_keeps_fp32_state(compiled):
    (state, metrics), (_, exact) = learned([], precision="bf16", compiled=compiled), learned([])
    assert {tensor.dtype for tensor in tree_leaves(state.networks)} == {torch.float32}
    assert metrics != exact
    assert metrics == pytest.approx(exact, rel=0.05, abs=0.01)


@pytest.mark.parametrize("alpha_type", ["softplus", "exp", "fixed_alpha"])
@pytest.mark.parametrize("alpha", [1e-6, 0.01, 50.0])
def test_alpha_starts_at_initial_alpha(alpha_type, alpha):
    entropy = "algorithm.entropy_tuning"
    _, metrics = learned(
        [f"{entropy}.alpha_type={alpha_type}", f"{entropy}.initial_alpha={alpha}", f"{entropy}.optim.lr=0"]
    )
    assert metrics["alpha"] == pytest.approx(alpha, rel=1e-5)


def test_the_default_target_entropy_follows_the_action_dimension():
    entropy = "algorithm.entropy_tuning.target_entropy"
    assert built([f"{entropy}=null"])[1].agent.target_entropy == -2
    assert built([f"{entropy}=null", f"{entropy}_per_action=-0.25"])[1].agent.target_entropy == -0.5


def test_every_pair_of_critics_gets_to_make_the_target():
    _, learner, batch = built(["model.num_q_heads=4", "algorithm.critic_subsample_size=2"])
    draws = [noise_of(learner, batch, n).subset for n in range(1, 60, 6)]
    pairs = {frozenset(pair) for pair in torch.cat(draws).tolist()}
    assert len(pairs) == 6
    assert all(len(pair) == 2 for pair in pairs)
