"""The PyTorch networks that onnx_models.py exports."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional


class Residual(nn.Module):
    def __init__(self, before: int, after: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(before, after, 3, stride, 1, bias=False),
            nn.BatchNorm2d(after),
            nn.ReLU(),
            nn.Conv2d(after, after, 3, 1, 1, bias=False),
            nn.BatchNorm2d(after),
        )
        shortcut = [nn.Conv2d(before, after, 1, stride, bias=False), nn.BatchNorm2d(after)]
        self.shortcut = nn.Sequential(*(shortcut if stride > 1 else []))

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(self.body(x) + self.shortcut(x))


class ResNet18(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 64, 7, 2, 3, bias=False),
            nn.BatchNorm2d(64),
            nn.ReLU(),
            nn.MaxPool2d(3, 2, 1),
        )
        widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
        pairs = pairwise(widths)
        self.blocks = nn.Sequential(*(Residual(a, b, b // a) for a, b in pairs))
        self.fc = nn.Linear(512, 1000)

    def forward(self, x: Tensor) -> Tensor:
        return self.fc(functional.adaptive_avg_pool2d(self.blocks(self.stem(x)), 1).flatten(1))


class EncoderBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.attention = nn.MultiheadAttention(width, 4, batch_first=True)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        normal = self.norm(x)
        x = x + self.attention(normal, normal, normal, need_weights=False)[0]
        return x + self.mlp(x)


class VisionTransformer(nn.Module):
    def __init__(self, width: int = 128) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, width, 8, 8)
        self.token = nn.Parameter(torch.randn(1, 1, width))
        self.positions = nn.Parameter(torch.randn(1, 65, width))
        self.blocks = nn.Sequential(*(EncoderBlock(width) for _ in range(3)))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, 10)

    def forward(self, x: Tensor) -> Tensor:
        x = self.patches(x).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.expand(x.shape[0], -1, -1), x], 1) + self.positions
        return self.head(self.norm(self.blocks(x))[:, 0])


class RmsNorm(nn.Module):
    """Written out, as most Llama code has it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        return self.weight * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))


class DecoderBlock(nn.Module):
    """Four query heads over two heads of keys and values, each 32 wide."""

    def __init__(self) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = RmsNorm(128), RmsNorm(128)
        self.q, self.k, self.v, self.o = (nn.Linear(128, n, False) for n in (128, 64, 64, 128))
        self.gate, self.up = nn.Linear(128, 344, False), nn.Linear(128, 344, False)
        self.down = nn.Linear(344, 128, False)

    def forward(self, x: Tensor, angles: Tensor) -> Tensor:
        batch, length, _ = x.shape
        normal = self.attention_norm(x)
        q, k, v = (
            layer(normal).view(batch, length, -1, 32).transpose(1, 2)
            for layer in (self.q, self.k, self.v)
        )
        q, k = (
            each * angles.cos() + torch.cat([-each[..., 16:], each[..., :16]], -1) * angles.sin()
            for each in (q, k)
        )
        k, v = (
            each[:, :, None].expand(batch, 2, 2, length, 32).reshape(batch, 4, length, 32)
            for each in (k, v)
        )
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.o(mixed.transpose(1, 2).reshape(batch, length, -1))
        normal = self.mlp_norm(x)
        return x + self.down(functional.silu(self.gate(normal)) * self.up(normal))


class Decoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(500, 128)
        self.blocks = nn.ModuleList(DecoderBlock() for _ in range(3))
        self.norm = RmsNorm(128)
        self.head = nn.Linear(128, 500, False)
        self.register_buffer("frequencies", 10000 ** (-torch.arange(16) / 16), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        angles = torch.arange(x.shape[1]).float()[:, None] * self.frequencies
        angles = torch.cat([angles, angles], -1)
        x = self.embedding(x)
        for block in self.blocks:
            x = block(x, angles)
        return self.head(self.norm(x))


def stage(before: int, after: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(before, after, 3, padding=1),
        nn.GroupNorm(4, after),
        nn.SiLU(),
        nn.Conv2d(after, after, 3, padding=1),
        nn.GroupNorm(4, after),
        nn.SiLU(),
    )


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down1, self.down2, self.bottom = stage(3, 16), stage(16, 32), stage(32, 64)
        self.enlarge = nn.ConvTranspose2d(64, 32, 2, 2)
        self.up2, self.up1 = stage(64, 32), stage(48, 16)
        self.head = nn.Conv2d(16, 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        first = self.down1(x)
        second = self.down2(functional.max_pool2d(first, 2))
        x = self.bottom(functional.avg_pool2d(second, 2))
        x = self.up2(torch.cat([self.enlarge(x), second], 1))
        x = functional.interpolate(x, scale_factor=2, mode="bilinear")
        return self.head(self.up1(torch.cat([x, first], 1)))
