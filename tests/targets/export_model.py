"""Usage: export_model.py OUT.onnx

Writes the model that the checks of generated code import. Its weights are random.
"""

import sys

import torch
from torch import nn


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(nn.Conv1d(3, 8, 3, padding=1), nn.SiLU(), nn.AvgPool1d(2))
        self.rnn = nn.GRU(8, 8, batch_first=True)
        self.head = nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 5))

    def forward(self, x: torch.Tensor) -> object:
        features = self.features(x).transpose(1, 2)
        return self.head((features + self.rnn(features)[0]).mean(1))


torch.manual_seed(0)
torch.onnx.export(
    Network().eval(), (torch.zeros(4, 3, 12),), sys.argv[1], input_names=["x"], dynamo=False
)
