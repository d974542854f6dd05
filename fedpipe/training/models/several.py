"""The run's model under `client_models`."""

from typing import Any

import torch
from torch import Tensor, nn


class ClientModels(nn.ModuleList):
    """Client i has number i mod K. Together they give the mean of their scores."""

    def forward(self, data: Any) -> Tensor:
        return torch.stack([model(data) for model in self]).mean(0)
