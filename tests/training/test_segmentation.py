"""Segmentation from masks to metrics, against a plain loop."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import f1_score, jaccard_score
from torch import nn
from torch.utils.data import DataLoader

import fedpipe
from fedpipe.errors import FedpipeError
from fedpipe.store.data import Pixels
from fedpipe.training.tasks.losses import cross_entropy_dice
from tests.partition.support import build
from tests.sources.files import npz, save_all
from tests.training.support import assert_same_model, train


def shapes(folder, void=False, **experiment):
    """Return a split of images of 9×11, whose brightness shows the classes. Some have only 0."""
    rng, masks = np.random.RandomState(0), np.zeros((40, 9, 11), np.uint8)
    for row, mask in enumerate(masks):
        for label in range(1, 1 + row % 3):
            top, left = rng.randint(6, size=2)
            mask[top : top + 4, left : left + 5] = label
    x = (masks * 100 + rng.randint(30, size=masks.shape)).astype(np.uint8)
    if void:  # on bright pixels and dark ones, and on a share that differs between the images
        masks[rng.rand(*masks.shape) < rng.rand(40, 1, 1) / 2] = 255
    save_all(folder, {"shapes.npz": npz(images=x, masks=masks)})
    dataset = {"format": "arrays", "source": str(folder / "shapes.npz"), "task": "segmentation"}
    return fedpipe.load(build(folder, dataset | {"test_ratio": 0.3}, **experiment).path)


@pytest.fixture(scope="module", params=[False, True], ids=["all pixels", "some ignored"])
def fed(tmp_path_factory, request):
    folder = tmp_path_factory.mktemp("shapes")
    return shapes(folder, request.param, partition="dirichlet", alpha=1, clients=3)


def plain_loss(scores, mask):
    scores, mask = scores[:, mask != 255], mask[mask != 255]
    dice = [
        (2 * p[mask == label].sum() + 1) / (p.sum() + (mask == label).sum() + 1)
        for label, p in enumerate(scores.softmax(0))
    ]
    return nn.functional.cross_entropy(scores[None], mask[None]) + 1 - sum(dice[1:]) / 2


def plain_metric(function, predicted, mask):
    predicted, mask = predicted[mask != 255].tolist(), mask[mask != 255].tolist()
    classes = sorted({*predicted, *mask} - {0})
    return function(mask, predicted, labels=classes, average="macro") if classes else 1


@pytest.mark.parametrize("engine", ["sequential", "stacked"])
def test_training_and_its_metrics_are_a_plain_loops(fed, engine):
    torch.manual_seed(0)
    model = nn.Conv2d(1, 3, 3, padding=1)
    result = train(fed, model=model, batch_size="full", local_steps=3, lr=0.5, engine=engine)
    model = model.double()
    for _ in range(2):
        average = 0
        for client, size in enumerate(fed.split.train.sizes):
            local = deepcopy(model)
            optimizer = torch.optim.SGD(local.parameters(), 0.5)
            for _ in range(3):
                optimizer.zero_grad()
                (
                    sum(plain_loss(local(x.double()), y) for x, y in fed.client(client)) / size
                ).backward()
                optimizer.step()
            average += size / 28 * nn.utils.parameters_to_vector(local.parameters()).detach()
        nn.utils.vector_to_parameters(average, model.parameters())
    assert_same_model(result.model, model.float())

    last, scored = result.metrics[-1], [(model(x).detach(), y) for x, y in fed.test]
    dice, iou = (
        np.array([plain_metric(function, scores.argmax(0), y) for scores, y in scored])
        for function in (f1_score, jaccard_score)
    )
    assert dice.max() == 1 and 0.1 < iou.mean() < dice.mean() < 0.95
    assert (last["test_dice"], last["test_iou"]) == pytest.approx((dice.mean(), iou.mean()))
    assert last["test_loss"] == pytest.approx(np.mean([plain_loss(*one) for one in scored]), 1e-5)
    for rows, client in zip(fed.split.test, result.clients, strict=True):
        assert client["test_dice"] == pytest.approx(dice[rows].mean())


def test_the_default_unet_learns_images_with_odd_sides(fed):
    result = train(fed, rounds=8, batch_size=4, local_opt="adam", lr=0.01, eval_every=8)
    assert result.metrics[-1]["test_dice"] > 0.6  # the background alone scores about a third


def test_partitions_skew_the_rarest_class_of_a_mask(fed):
    strata, masks = fed.split.strata, fed.data.parts["train"].labels
    expected = [str(mask[mask != 255].max()).replace("0", "(no label)") for mask in masks]
    assert [strata.names[k] for k in strata.rows["train"]] == expected


@pytest.mark.parametrize("resident", [False, True])
def test_a_mask_is_turned_cropped_and_flipped_with_its_image(tmp_path, resident):
    fed = shapes(tmp_path, partition="iid", clients=2, rotation=180)
    fed = fed.with_pixels(Pixels([0.5], [0.5], flip=True, crop_padding=2))
    rows = np.stack(list(fed.split.train))
    gather = fed.gatherer("train", normalize=False, augment=True, resident=resident)
    x, y = gather(rows, np.random.RandomState(0).randint(2**62, size=rows.shape))
    assert y.dtype == torch.int64 and torch.equal((x[:, :, 0] * 255).round().long() // 100, y)
    assert not torch.equal(y, gather(rows)[1])
    assert np.array_equal(gather(rows)[1][1], fed.labels[rows[1], ::-1, ::-1])


def test_ignored_pixels_stay_ignored_in_a_crop_whose_padding_is_background(tmp_path):
    fed = shapes(tmp_path, void=True, partition="iid", clients=2)
    fed = fed.with_pixels(Pixels([0.5], [0.5], crop_padding=2))
    rows = fed.split.train[0]
    _, y = fed.gatherer("train", augment=True)(rows, np.zeros_like(rows))  # the top left crop
    assert np.array_equal(y, np.pad(fed.labels[rows], ((0, 0), (2, 0), (2, 0)))[:, :9, :11])


def test_an_image_of_only_ignored_pixels_teaches_nothing():
    scores = torch.randn(1, 3, 4, 4, requires_grad=True)
    (loss := cross_entropy_dice(scores, torch.full((1, 4, 4), 255))).backward()
    assert loss == 0 and not scores.grad.any()


def test_a_mask_at_an_angle_takes_its_nearest_pixels(tmp_path):
    fed = shapes(tmp_path, void=True, partition="iid", clients=2, rotation=35)
    rows = fed.split.train[1]
    stored, turned = fed.labels[rows], fed.gatherer("train")(rows)[1].numpy()
    sources = np.arange(99).reshape(9, 11).astype(np.uint8) + 1
    sources = np.asarray(Image.fromarray(sources).rotate(35, Image.Resampling.NEAREST))
    expected = np.pad(stored.reshape(-1, 99), ((0, 0), (1, 0)))[:, sources]
    assert np.array_equal(turned, expected)  # at this angle, no pixel is halfway between two


def test_a_plain_dataloader_stacks_the_masks(fed):
    _, y = next(iter(DataLoader(fed.test, 5, collate_fn=lambda rows: fed.collate(list(rows)))))
    assert np.array_equal(y, fed.data.parts["test"].labels[:5])


@pytest.mark.parametrize(
    "flags, message",
    [
        ({"model": "mlp"}, "the data is for segmentation"),
        ({"model": nn.Conv2d(1, 3, 3)}, r"shaped \(2, 3, 9, 11\), not \(2, 3, 7, 9\)"),
        ({"loss": "hinge"}, "does not fit the task segmentation"),
        ({"attack": "label_flip", "attackers": 1}, "needs data with class labels"),
    ],
)
def test_what_does_not_fit_masks_is_refused(fed, flags, message):
    with pytest.raises(FedpipeError, match=message):
        train(fed, **flags)
