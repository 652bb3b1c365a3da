import pytest
import torch

from embodied_sac.networks.heads import ClippedGaussian, Softmax, SquashedGaussian

OUTPUT = torch.tensor([0.7, -0.3], dtype=torch.float64)


def test_the_squashed_density_integrates_to_one():
    head, noise = SquashedGaussian(), torch.linspace(-7, 7, 20_001, dtype=torch.float64)[:, None]
    density, action = head.log_prob_of_sample(OUTPUT, noise).exp(), head.sample(OUTPUT, noise)[:, 0]
    assert float(torch.trapezoid(density, action)) == pytest.approx(1, abs=1e-4)


def test_the_log_density_and_its_gradient_stay_finite_when_saturated():
    output = torch.tensor([[100.0, -100.0, 0, 0]], requires_grad=True)
    log_prob = SquashedGaussian().log_prob_of_sample(output, torch.zeros(1, 2))
    log_prob.sum().backward()
    assert log_prob.isfinite().all()
    assert output.grad[0, :2].tolist() == [2, -2]


def test_the_clipped_density_and_the_mass_at_its_bounds_add_up_to_one():
    head, inside = ClippedGaussian(), torch.linspace(-0.9999, 0.9999, 2001, dtype=torch.float64)
    at_bounds = head.log_prob(OUTPUT, torch.tensor([[-1.0], [1.0]])).exp()
    assert float(
        torch.trapezoid(head.log_prob(OUTPUT, inside[:, None]).exp(), inside) + at_bounds.sum()
    ) == pytest.approx(1, abs=1e-3)
    drawn = head.sample(OUTPUT, torch.randn(50_000, 1, generator=torch.Generator().manual_seed(0)))
    assert float((drawn == 1).double().mean()) == pytest.approx(float(at_bounds[1]), abs=0.01)


def test_softmax_draws_each_action_as_often_as_its_probability():
    probabilities = torch.tensor([0.1, 0.2, 0.7])
    drawn = Softmax().sample(probabilities.log(), torch.randn(50_000, 3, generator=torch.Generator().manual_seed(0)))
    assert drawn.mean(0).tolist() == pytest.approx(probabilities.tolist(), abs=0.01)
    assert float(Softmax().entropy(probabilities.log())) == pytest.approx(0.8018, abs=1e-4)
