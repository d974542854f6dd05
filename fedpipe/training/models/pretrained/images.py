"""Image classifiers of timm and transformers, on fedpipe's batches of stored images."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import torch
from PIL import Image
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
    bgr: bool = False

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
        normalizes = getattr(processor, "do_normalize", False) and processor.image_mean
        mean, std = (
            (processor.image_mean, processor.image_std) if normalizes else ([0] * 3, [1] * 3)
        )
        is_smooth = processor.resample in (Image.Resampling.BICUBIC, Image.Resampling.LANCZOS)
        bgr = bool(getattr(processor, "do_flip_channel_order", False))
        return cls(resize, crop, is_smooth, mean, std, bgr)


class ImageClassifier(PretrainedModel):
    """Maps images `(batch, channels, height, width)`, as the loaders scale them, to scores."""

    _scale: Tensor
    _shift: Tensor
    arguments: Mapping[str, Any] = {}  # of the model's `forward`

    def set_preprocessing(self, steps: Preprocessing, stored: Pixels | None) -> None:
        """`stored` is the scaling that the batches come with, which is undone first."""
        self._steps, stored = steps, stored or Pixels([0.0], [1.0])
        moments = {"_shift": (stored.mean, steps.mean), "_scale": (stored.std, steps.std)}
        for name, (old, new) in moments.items():
            pair = torch.stack([_per_channel(values, len(steps.mean)) for values in (old, new)])
            self.register_buffer(name, pair, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        outputs = self.model(self._prepared(images), **self.arguments)
        return outputs if isinstance(outputs, Tensor) else outputs.logits

    def prepares_like(self, processor: Any) -> bool:
        """Return whether a smooth image comes out as from transformers' `processor`."""
        ramp = torch.linspace(0, 1, 64)
        pixels = (
            torch.stack([ramp.expand(64, -1), ramp[:, None].expand(-1, 64), ramp.outer(ramp)]) * 255
        ).byte()
        theirs = processor(
            images=[Image.fromarray(pixels.permute(1, 2, 0).numpy())], return_tensors="pt"
        )["pixel_values"]
        channels = len(self._steps.mean)
        ours = self._prepared((pixels[None, :channels] / 255 - self._shift[0]) / self._scale[0])
        return ours.shape == theirs.shape and bool(
            ((ours - theirs) * self._scale[1]).abs().mean() < 0.005
        )

    def _prepared(self, images: Tensor) -> Tensor:
        channels, (height, width) = self._scale.shape[1], self._steps.crop
        images = images[:, : min(channels, 3)] if images.shape[1] > 2 else images[:, :1]
        images = self._resized(images * self._scale[0] + self._shift[0])
        top, left = round((images.shape[2] - height) / 2), round((images.shape[3] - width) / 2)
        images = images[:, :, top : top + height, left : left + width]
        images = (images - self._shift[1]) / self._scale[1]
        return images.flip(1) if self._steps.bgr else images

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
