import numpy as np
import pytest
import torch

from embodied_sac.networks.policy import ActionBounds, squashed_log_prob, squashed_sample
from embodied_sac.spaces import Spaces


def test_the_squashed_density_integrates_to_one():
    noise = torch.linspace(-7, 7, 20_001, dtype=torch.float64)[:, None]
    mean, log_std = torch.tensor([0.7]), torch.tensor([-0.3])
    density, action = squashed_log_prob(mean, log_std, noise).exp(), squashed_sample(mean, log_std, noise)[:, 0]
    assert float(torch.trapezoid(density, action)) == pytest.approx(1, abs=1e-4)


def test_the_log_density_and_its_gradient_stay_finite_when_saturated():
    mean = torch.tensor([[100.0, -100.0]], requires_grad=True)
    log_prob = squashed_log_prob(mean, torch.zeros(1, 2), torch.zeros(1, 2))
    log_prob.sum().backward()
    assert log_prob.isfinite().all()
    assert mean.grad.tolist() == [[2, -2]]


def test_each_dimension_covers_exactly_its_own_bounds():
    bounds = ActionBounds(Spaces({}, (3,), (2.0, -1.0, 4.0), (5.0, 0.0, 4.0)))
    in_env = bounds.to_env(np.float32([[-1, -1, -1], [0, 0, 0], [1, 1, 1]]))
    assert in_env.tolist() == [[2, -1, 4], [3.5, -0.5, 4], [5, 0, 4]]
    assert bounds.from_env(torch.from_numpy(in_env)).tolist() == [[-1, -1, 0], [0, 0, 0], [1, 1, 0]]
