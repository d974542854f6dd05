"""Image classifiers of timm and transformers, on fedpipe's batches of stored images."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from fedpipe.store.data import Pixels
from fedpipe.training.models.pretrained.base import PretrainedModel


class Preprocessing(NamedTuple):
    """How a model's library prepares an image for evaluation."""

    resize: int | tuple[int, int]  # the shorter side, or height and width
    crop: tuple[int, int]
    bicubic: bool
    mean: Sequence[float]
    std: Sequence[float]

    @classmethod
    def of_timm(cls, config: dict[str, Any]) -> Self:
        _, height, width = config["input_size"]
        larger = int(height / config["crop_pct"]), int(width / config["crop_pct"])
        keeps_aspect = height == width and config["crop_mode"] != "squash"
        resize, bicubic = (
            larger[0] if keeps_aspect else larger,
            config["interpolation"] == "bicubic",
        )
        return cls(resize, (height, width), bicubic, config["mean"], config["std"])

    @classmethod
    def of_transformers(cls, processor: Any) -> Self:
        def sides(size: Any) -> tuple[int, int]:
            side = size.get("shortest_edge")
            return (side, side) if side else (size["height"], size["width"])

        resize = processor.size.get("shortest_edge") or sides(processor.size)
        crops = getattr(processor, "do_center_crop", False)
        crop = sides(processor.crop_size if crops else processor.size)
        if (share := getattr(processor, "crop_pct", None)) and crop[0] < 384:  # ConvNeXt's rule
            resize = int(crop[0] / share)
        moments = processor.image_mean, processor.image_std
        return cls(resize, crop, processor.resample == 3, *moments)  # Pillow's number for bicubic


class ImageClassifier(PretrainedModel):
    """Maps images `(batch, channels, height, width)`, as the loaders scale them, to scores."""

    _scale: Tensor
    _shift: Tensor

    def set_preprocessing(self, steps: Preprocessing, stored: Pixels | None) -> None:
        """`stored` is the scaling that the batches come with, which is undone first."""
        self._steps, stored = steps, stored or Pixels([0.0], [1.0])
        moments = {"_shift": (stored.mean, steps.mean), "_scale": (stored.std, steps.std)}
        for name, (old, new) in moments.items():
            pair = torch.stack([_per_channel(values, len(steps.mean)) for values in (old, new)])
            self.register_buffer(name, pair, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        channels, (height, width) = self._scale.shape[1], self._steps.crop
        images = images[:, : min(channels, 3)] if images.shape[1] > 2 else images[:, :1]
        images = self._resized(images * self._scale[0] + self._shift[0])
        top, left = round((images.shape[2] - height) / 2), round((images.shape[3] - width) / 2)
        images = images[:, :, top : top + height, left : left + width]
        outputs = self.model((images - self._shift[1]) / self._scale[1])
        return outputs if isinstance(outputs, Tensor) else outputs.logits

    def _resized(self, images: Tensor) -> Tensor:
        sides, size = images.shape[2:], self._steps.resize
        if isinstance(size, int):
            size = size * sides[0] // min(sides), size * sides[1] // min(sides)
        # As in Pillow: its kernels, the width before the height, and 8 bits after each.
        mode = "bicubic" if self._steps.bicubic else "bilinear"
        for step in ((sides[0], size[1]), size):
            if step != images.shape[2:]:
                images = interpolate(images, step, mode=mode, antialias=True)
                images = (images.clamp(0, 1) * 255 + 0.5).floor() / 255
        return images


def _per_channel(values: Sequence[float], channels: int) -> Tensor:
    kept = values[:channels] if len(values) > 2 else values[:1]
    return torch.tensor(kept, dtype=torch.float32).expand(channels)[:, None, None]
