"""Well-known architectures for onnx_speed.py. Their weights are random, which times the same."""

from torch import Tensor, nn

# Each block: kernel, expanded channels, output channels, squeeze-and-excite, hardswish, stride.
Block = tuple[int, int, int, int, int, int]
MOBILENET_LARGE: list[Block] = [
    (3, 16, 16, 0, 0, 1),
    (3, 64, 24, 0, 0, 2),
    (3, 72, 24, 0, 0, 1),
    (5, 72, 40, 1, 0, 2),
    (5, 120, 40, 1, 0, 1),
    (5, 120, 40, 1, 0, 1),
    (3, 240, 80, 0, 1, 2),
    (3, 200, 80, 0, 1, 1),
    (3, 184, 80, 0, 1, 1),
    (3, 184, 80, 0, 1, 1),
    (3, 480, 112, 1, 1, 1),
    (3, 672, 112, 1, 1, 1),
    (5, 672, 160, 1, 1, 2),
    (5, 960, 160, 1, 1, 1),
    (5, 960, 160, 1, 1, 1),
]
MOBILENET_SMALL: list[Block] = [
    (3, 16, 16, 1, 0, 2),
    (3, 72, 24, 0, 0, 2),
    (3, 88, 24, 0, 0, 1),
    (5, 96, 40, 1, 1, 2),
    (5, 240, 40, 1, 1, 1),
    (5, 240, 40, 1, 1, 1),
    (5, 120, 48, 1, 1, 1),
    (5, 144, 48, 1, 1, 1),
    (5, 288, 96, 1, 1, 2),
    (5, 576, 96, 1, 1, 1),
    (5, 576, 96, 1, 1, 1),
]


def conv(before: int, after: int, kernel: int = 1, stride: int = 1, groups: int = 1) -> nn.Module:
    layer = nn.Conv2d(before, after, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(after))


class SqueezeAndExcite(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        narrow = (width // 4 + 7) // 8 * 8
        self.gate = nn.Sequential(
            nn.AdaptiveAvgPool2d(1),
            nn.Conv2d(width, narrow, 1),
            nn.ReLU(),
            nn.Conv2d(narrow, width, 1),
            nn.Hardsigmoid(),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.gate(x) * x


class InvertedResidual(nn.Module):
    def __init__(self, before: int, block: Block) -> None:
        super().__init__()
        kernel, wide, after, excites, hardswish, stride = block
        activation = nn.Hardswish if hardswish else nn.ReLU
        self.body = nn.Sequential(
            *([conv(before, wide), activation()] if wide != before else []),
            conv(wide, wide, kernel, stride, groups=wide),
            activation(),
            *([SqueezeAndExcite(wide)] if excites else []),
            conv(wide, after),
        )
        self.has_shortcut = stride == 1 and before == after

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x) + x if self.has_shortcut else self.body(x)


def mobilenet_v3(blocks: list[Block], head: int) -> nn.Module:
    widths = [16, *(block[2] for block in blocks)]
    return nn.Sequential(
        conv(3, 16, 3, 2),
        nn.Hardswish(),
        *map(InvertedResidual, widths, blocks),
        conv(widths[-1], 6 * widths[-1]),
        nn.Hardswish(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(6 * widths[-1], head),
        nn.Hardswish(),
        nn.Linear(head, 1000),
    )


class BertBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.q, self.k, self.v, self.o = (nn.Linear(768, 768) for _ in range(4))
        self.mlp = nn.Sequential(nn.Linear(768, 3072), nn.GELU(), nn.Linear(3072, 768))
        self.first_norm, self.second_norm = nn.LayerNorm(768, 1e-12), nn.LayerNorm(768, 1e-12)

    def forward(self, x: Tensor, hidden: Tensor) -> Tensor:
        q, k, v = (
            layer(x).view(x.shape[0], -1, 12, 64).transpose(1, 2)
            for layer in (self.q, self.k, self.v)
        )
        scores = ((q / 8) @ k.transpose(2, 3)).masked_fill(hidden, -3.4e38)
        mixed = (scores.softmax(-1) @ v).transpose(1, 2).reshape(x.shape[0], -1, 768)
        x = self.first_norm(self.o(mixed) + x)
        return self.second_norm(self.mlp(x) + x)


class DistilBert(nn.Module):
    """Token 0 is padding, which attention does not see."""

    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(30522, 768), nn.Embedding(512, 768)
        self.norm = nn.LayerNorm(768, 1e-12)
        self.blocks = nn.ModuleList(BertBlock() for _ in range(6))

    def forward(self, x: Tensor) -> Tensor:
        hidden = (x == 0)[:, None, None, :]
        x = self.norm(self.tokens(x) + self.positions.weight[: x.shape[1]])
        for block in self.blocks:
            x = block(x, hidden)
        return x
