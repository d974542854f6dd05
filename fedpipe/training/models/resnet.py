"""Residual networks (He et al., arXiv:1512.03385), with group norm or batch norm.

They map images `(batch, channels, height, width)` to scores `(batch, classes)`.
"""

from collections.abc import Callable
from functools import partial

from torch import Tensor, nn

from fedpipe.data.federation import DataSpec
from fedpipe.options import one_of
from fedpipe.training.models.arguments import parse_model_arg, require_data

Norm = Callable[[int], nn.Module]

# Two groups, as in Reddi et al., arXiv:2003.00295.
_NORMS: dict[str, Norm] = {"group": partial(nn.GroupNorm, 2), "batch": nn.BatchNorm2d}


class ResidualBlock(nn.Module):
    """Two 3×3 convolutions. Where the channels double, the shortcut subsamples and zero-pads."""

    def __init__(self, inputs: int, outputs: int, norm: Norm) -> None:
        super().__init__()
        self.added_channels = outputs - inputs
        first = _convolution(inputs, outputs, norm, stride=2 if self.added_channels else 1)
        self.body = nn.Sequential(*first, nn.ReLU(), *_convolution(outputs, outputs, norm))

    def forward(self, x: Tensor) -> Tensor:
        shortcut = x
        if self.added_channels:
            shortcut = nn.functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 0, self.added_channels))
        return (self.body(x) + shortcut).relu()


def _convolution(inputs: int, outputs: int, norm: Norm, stride: int = 1) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
    nn.init.kaiming_normal_(convolution.weight)
    return [convolution, norm(outputs)]


def _norm(name: str) -> Norm:
    return _NORMS[parse_model_arg("norm", one_of(_NORMS), name)]


def _cifar_resnet(blocks: int, spec: DataSpec, norm: str = "group") -> nn.Module:
    require_data(spec, "images")
    layers, depth = [*_convolution(spec.shape[0], 16, _norm(norm)), nn.ReLU()], 16
    for width in [16] * blocks + [32] * blocks + [64] * blocks:
        layers.append(ResidualBlock(depth, width, _norm(norm)))
        depth = width
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(depth, spec.num_classes)
    return nn.Sequential(*layers, *head)


resnet20 = partial(_cifar_resnet, 3)
resnet32 = partial(_cifar_resnet, 5)
resnet56 = partial(_cifar_resnet, 9)


def resnet18(spec: DataSpec, norm: str = "group") -> nn.Module:
    """Return torchvision's ResNet-18, with a first layer for the data's number of channels."""
    import torchvision

    require_data(spec, "images")
    model = torchvision.models.resnet18(num_classes=spec.num_classes, norm_layer=_norm(norm))
    if spec.shape[0] != 3:
        model.conv1 = nn.Conv2d(spec.shape[0], 64, 7, stride=2, padding=3, bias=False)
        nn.init.kaiming_normal_(model.conv1.weight, mode="fan_out")
    return model
