"""The cases of sweep.py. Each gives its operands once, and one computation for both sides."""

from collections.abc import Callable, Iterator

from .common import Case
from .elementwise import elementwise
from .indexing import indexing
from .integers import integers
from .layout import layout
from .losses import losses
from .norms import norms
from .products import attention, convolutions, linear_algebra, pooling, products
from .reductions import reductions, softmax
from .selection import selection
from .signals import signals
from .training import optimizers, random

# These make a constant while the graph is built, or name memory of a plan's.
NOT_TIMED = {"window", "mel_filters", "state", "state_next"}
# These build whole algorithms from ops that have cases of their own.
NOT_TIMED |= {"lbfgs", "moving_average", "random_categorical", "vmap"}
# PyTorch has no such op without torchvision.
NOT_TIMED |= {"non_max_suppression"}

FAMILIES: dict[str, Callable[[], Iterator[Case]]] = {
    family.__name__: family
    for family in (
        *(elementwise, reductions, softmax, layout, indexing, losses, norms),
        *(products, linear_algebra, convolutions, pooling, attention, signals, random, optimizers),
        *(selection, integers),
    )
}
