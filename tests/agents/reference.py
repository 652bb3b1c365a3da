"""Soft Actor-Critic and its variants the textbook way: modules, `backward` and `torch.optim.Adam`."""

import copy
import math
from itertools import product

import torch
from torch import nn
from torch.distributions import Normal, TanhTransform, TransformedDistribution


class Mask(nn.Module):
    """Dropout whose units are chosen from outside."""

    def __init__(self, share):
        super().__init__()
        self.share, self.dropped = share, None

    def forward(self, x):
        return x * ~self.dropped / (1 - self.share)


class BatchRenorm(nn.Module):
    """Algorithm 1 of Ioffe 2017, after a warm-up of plain batch normalisation."""

    def __init__(self, width, warmup):
        super().__init__()
        self.gamma, self.beta = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))
        self.mean, self.var, self.warmup = torch.zeros(width), torch.ones(width), warmup

    def forward(self, x):
        sigma = (self.var + 1e-3).sqrt()
        if not self.training:
            return self.gamma * (x - self.mean) / sigma + self.beta
        var, mean = torch.var_mean(x, 0, correction=0)
        batch_sigma, r, d = (var + 1e-3).sqrt(), 1, 0
        if self.warmup <= 0:
            r, d = (batch_sigma / sigma).detach().clamp(1 / 3, 3), ((mean - self.mean) / sigma).detach().clamp(-5, 5)
        self.warmup -= 1
        self.mean, self.var = 0.99 * self.mean + 0.01 * mean.detach(), 0.99 * self.var + 0.01 * var.detach()
        return self.gamma * ((x - mean) / batch_sigma * r + d) + self.beta


class BatchNorm(nn.BatchNorm1d):
    """torch's own, except that it keeps the variance by which it divided, and not the unbiased one."""

    def __init__(self, width):
        super().__init__(width, momentum=0.01)
        self.gamma, self.beta = self.weight, self.bias

    mean = property(lambda self: self.running_mean)
    var = property(lambda self: self.running_var)

    def forward(self, x):
        before = self.running_var.clone()
        output = super().forward(x)
        if self.training:
            self.running_var = 0.99 * before + 0.01 * x.detach().var(0, correction=0)
        return output


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


def network(weights, member, activation=nn.ReLU, dropout=0, renorm_warmup=0, residual=False):
    linears, layers = [], []
    while (weight := weights.get(f"weight{len(linears)}")) is not None:
        bias = weights.get(f"bias{len(linears)}")
        linears.append(nn.Linear(*weight[member].shape, bias=bias is not None))
        linears[-1].load_state_dict({"weight": weight[member].T} | ({} if bias is None else {"bias": bias[member, 0]}))
    has_batch_norm = linears[0].bias is None
    has_renorm, has_layer_norm = (
        "gain0" in weights and not has_batch_norm,
        "gain2" in weights and "gain0" not in weights,
    )
    for linear in linears[:-1]:
        width = linear.out_features
        layer = [linear, *[Mask(dropout)] * bool(dropout), *[nn.LayerNorm(width)] * has_layer_norm]
        layers.append(
            [
                *layer,
                *[BatchNorm(width)] * has_batch_norm,
                activation(),
                *[BatchRenorm(width, renorm_warmup)] * has_renorm,
            ]
        )
    if residual:
        layers = [linears[:1], *([Residual(*layers[n], *layers[n + 1])] for n in range(1, len(layers), 2))]
    inputs = linears[0].in_features
    first = [BatchNorm(inputs)] * has_batch_norm + [BatchRenorm(inputs, renorm_warmup)] * has_renorm
    if has_batch_norm and not residual:
        first[0].bias.requires_grad_(False)
    last = [nn.RMSNorm(linears[-1].in_features, 1e-6)] * ("rms_gain" in weights) + linears[-1:]
    return nn.Sequential(*first, *(module for layer in layers for module in layer), *last)


def of_kind(module, kind):
    return [layer for layer in module.modules() if isinstance(layer, kind)]


def project(module, how):
    for linear in of_kind(module, nn.Linear) if how != "none" else ():
        linear.weight.data = nn.functional.normalize(linear.weight.data, dim=1)
    for norm in of_kind(module, (BatchNorm, nn.RMSNorm)) if how == "all" else ():
        factor = len(norm.weight) ** 0.5 / torch.cat(list(norm.parameters())).norm().item()
        for parameter in norm.parameters():
            parameter.data *= factor


def assert_same_weights(weights, modules, atol=2e-5):
    for member, module in enumerate(modules):
        pairs = []
        for index, linear in enumerate(of_kind(module, nn.Linear)):
            pairs += [(f"weight{index}", linear.weight.T)] + [(f"bias{index}", linear.bias)] * (linear.bias is not None)
        places = sorted(int(name[4:]) for name in weights if name.startswith("gain"))
        for place, norm in zip(places, of_kind(module, (BatchRenorm, BatchNorm)), strict=False):
            pairs += [(f"gain{place}", norm.gamma)] + [(f"shift{place}", norm.beta)] * norm.beta.requires_grad
            if f"mean{place}:fixed" in weights:
                pairs += [(f"mean{place}:fixed", norm.mean), (f"var{place}:fixed", norm.var)]
        for ours, theirs in pairs + [("rms_gain", norm.weight) for norm in of_kind(module, nn.RMSNorm)]:
            torch.testing.assert_close(weights[ours][member].cpu().view_as(theirs), theirs, atol=atol, rtol=0)


def projected_by_index(values, probabilities, support):
    """Algorithm 1 of Bellemare et al. 2017."""
    result = torch.zeros_like(probabilities)
    for row, atom in product(*map(range, values.shape)):
        b = float((values[row, atom].clamp(support[0], support[-1]) - support[0]) / (support[1] - support[0]))
        lower = min(math.floor(b), len(support) - 2)
        result[row, lower] += probabilities[row, atom] * (lower + 1 - b)
        result[row, lower + 1] += probabilities[row, atom] * (b - lower)
    return result


class Reference:
    def __init__(self, config, model, state, target_entropy):
        self.config, self.target_entropy, self.updates = config, target_entropy, 0
        options = {
            "activation": {"relu": nn.ReLU, "tanh": nn.Tanh}[model.activation],
            "renorm_warmup": model.renorm_warmup,
        }
        options["residual"] = bool(model.block_expansion)
        self.actor = network(state.actor.weights, 0, **options)
        self.critics = nn.ModuleList(
            network(state.critics.weights, member, dropout=model.critic_dropout, **options)
            for member in range(model.num_q_heads)
        )
        self.targets = copy.deepcopy(self.critics)
        self.support = torch.linspace(-config.value_limit, config.value_limit, config.atoms) if config.atoms else None
        entropy = config.entropy_tuning
        start = {"softplus": math.log(math.exp(entropy.initial_alpha) - 1), "exp": math.log(entropy.initial_alpha)}
        self.parameter = nn.Parameter(torch.tensor(start.get(entropy.alpha_type, entropy.initial_alpha)))
        groups = {
            "critic": (self.critics.parameters(), config.critic_optim),
            "actor": (self.actor.parameters(), config.actor_optim),
            "alpha": ([self.parameter], entropy.optim),
        }
        self.optimisers = {
            name: (
                torch.optim.AdamW(parameters, optim.lr, (optim.beta1, 0.999), weight_decay=optim.weight_decay),
                optim.clip_grad,
            )
            for name, (parameters, optim) in groups.items()
        }

    def alpha(self):
        shape = {"softplus": nn.functional.softplus, "exp": torch.exp}
        return shape.get(self.config.entropy_tuning.alpha_type, lambda parameter: parameter)(self.parameter)

    def act(self, observation, noise):
        mean, log_std = self.actor(observation).chunk(2, -1)
        low = self.config.min_log_std
        log_std = low + (2 - low) * (2 * log_std).sigmoid() if self.config.squash_log_std else log_std.clamp(low, 2)
        squash = TanhTransform(cache_size=1)
        action = squash(mean + log_std.exp() * noise)
        return action, TransformedDistribution(Normal(mean, log_std.exp()), squash).log_prob(action).sum(-1)

    def outputs(self, critics, observation, action, dropped):
        for member, critic in enumerate(critics):
            for mask, units in zip(of_kind(critic, Mask), dropped, strict=True):
                mask.dropped = units[member]
        return torch.stack([critic(torch.cat([observation, action], -1)) for critic in critics])

    def q(self, outputs):
        return outputs.softmax(-1) @ self.support if self.config.atoms else outputs[..., 0]

    def step(self, name, loss):
        optimiser, clip = self.optimisers[name]
        optimiser.zero_grad()
        loss.backward()
        norm = nn.utils.clip_grad_norm_(optimiser.param_groups[0]["params"], clip or math.inf)
        optimiser.step()
        return {f"{name}_loss": loss.item(), f"{name}_grad_norm": norm.item()}

    def update(self, observation, action, reward, next_observation, terminated, noise):
        config, alpha = self.config, self.alpha().detach()
        aggregate = {"min": lambda q: q.min(0).values, "mean": lambda q: q.mean(0)}
        subset = noise.subset if config.critic_subsample_size else list(range(len(self.critics)))
        self.updates += 1
        self.actor.eval()
        self.critics.train()
        with torch.no_grad():
            next_action, next_log_prob = self.act(next_observation, noise.next_action)
        if config.q_head_type == "default":
            output = self.outputs(self.critics, observation, action, noise.critic_dropout)
            targets = [self.targets[i] for i in subset]
            next_output = self.outputs(targets, next_observation, next_action, noise.target_dropout)
        else:
            both = torch.cat([observation, next_observation]), torch.cat([action, next_action])
            output, next_output = self.outputs(self.critics, *both, noise.critic_dropout).chunk(2, 1)
            if config.q_head_type == "batch_norm":
                next_output = self.outputs(self.targets, *both, noise.target_dropout).chunk(2, 1)[1]
            next_output = next_output[subset]
        next_output, cost = next_output.detach(), config.backup_entropy * alpha * next_log_prob
        discount = config.gamma * (torch.ones_like(reward) if config.bootstrap_type == "always" else ~terminated)
        if config.atoms:
            p = next_output.softmax(-1)
            p = p[self.q(next_output).argmin(0), range(len(reward))] if config.agg_q == "min" else p.mean(0)
            values = reward[:, None] + discount[:, None] * (self.support - cost[:, None])
            target = projected_by_index(values, p, self.support)
            loss = sum(nn.functional.cross_entropy(logits, target) for logits in output) / len(output)
        else:
            y = reward + discount * (aggregate[config.agg_q](self.q(next_output)) - cost)
            loss = ((self.q(output) - y) ** 2).mean()
        metrics = self.step("critic", loss)
        project(self.critics, "none" if config.weight_projection == "actor" else config.weight_projection)

        if self.updates % config.critic_actor_ratio == 0:
            self.actor.train()
            self.critics.eval()
            new_action, log_prob = self.act(observation, noise.action)
            q = self.q(self.outputs(self.critics, observation, new_action, noise.actor_dropout))
            metrics |= self.step("actor", (alpha * log_prob - aggregate[config.actor_agg_q or config.agg_q](q)).mean())
            project(self.actor, config.weight_projection)
            if config.entropy_tuning.alpha_type in ("softplus", "exp"):
                metrics |= self.step("alpha", (-self.alpha() * (log_prob.detach() + self.target_entropy)).mean())

        if self.updates % config.target_update_freq == 0:
            for target, online in zip(self.targets.parameters(), self.critics.parameters(), strict=True):
                target.data += config.tau * (online.data - target.data)
        return metrics
