"""Modules such as users bring."""

import torch
from torch import nn


class Body(nn.Sequential):
    def __init__(self, input_shape, width=8):
        super().__init__(nn.Linear(input_shape[0], width), nn.BatchNorm1d(width), nn.Tanh(), nn.Dropout(0.5))


class Eye(nn.Sequential):
    def __init__(self):
        super().__init__(nn.LazyConv2d(2, 4, 4), nn.ReLU())


class Branching(Body):
    """Looks at its values, so it cannot be traced."""

    def forward(self, x):
        return super().forward(x if x.sum() > 0 else -x)


class Recurrent(nn.Module):
    """Fails wherever cuDNN's recurrent layers would: in a backward pass in eval mode."""

    def __init__(self, input_shape):
        super().__init__()
        self.memory = nn.GRU(input_shape[0], 4, batch_first=True)

    def forward(self, x):
        assert not (torch.backends.cudnn.enabled and torch.is_grad_enabled() and not self.training)
        return self.memory(x[:, None])[0]


def make_body(input_shape):
    return Body(input_shape)
