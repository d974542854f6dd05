"""The loaders on regression and multi-label data, and on rotated images."""

import h5py
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2.functional import rotate

import fedpipe
from fedpipe import FedpipeError
from fedpipe.training.executor.engines.cuda_graphs.obstacles import obstacle_to_capture
from tests.partition.support import split_of
from tests.tasks import task_split, write_task


@pytest.mark.parametrize("kind", ["features", "ids"])
@pytest.mark.parametrize(("task", "outputs"), [("regression", 1), ("multilabel", 3)])
def test_every_loader_gives_the_stored_targets_as_floats(tmp_path, task, outputs, kind):
    fed = fedpipe.load(task_split(tmp_path, task, kind, outputs))
    assert (fed.spec.task, fed.spec.num_classes) == (task, outputs)
    with h5py.File(tmp_path / "data.h5", locking=False) as file:
        stored = torch.tensor(file["train/labels"][:]).float()
    client, loader = fed.client(1), fed.train_loader(240)
    own = stored[client.rows.tolist()]
    loader.set_clients([1], round=0)
    shuffled = loader.next()[1]
    _, cohort, mask = next(fed.cohort_batches([0, 1], 240, round=0))
    for found, expected in [
        (next(iter(fed.eval_loader("train", client=1)))[1], own),
        (next(iter(DataLoader(client, 240, collate_fn=fed.collate)))[1], own),
        (fed.collate([client[0], client[1]])[1], own[:2]),
        (client[2][1], own[2]),
        (torch.tensor(client.targets).float(), own),
        (shuffled.sort(0).values, own.sort(0).values),
        (cohort[1][mask[1]], shuffled),
        (fed.central_loader(5, method="by_file").next()[1], stored[fed.train.rows[:5]]),
    ]:
        torch.testing.assert_close(found, expected, rtol=0, atol=0)
    assert fed.episode_loader(1, 2, 3).next()[0].target[1].shape == (3, outputs)


@pytest.mark.parametrize("val", [0, 30], ids=["held out", "own val part"])
def test_each_client_sees_its_rows_of_every_part_at_its_angle(tmp_path, val):
    parts = write_task(tmp_path, "classification", "images", val=val)
    keys = {"partition": "labels", "labels_per_client": 1, "clients": 3, "skew_by": "region"}
    split = split_of(tmp_path, rotation=90, val_ratio=0 if val else 0.2, **keys)
    assert split.info["skew"]["rotation_gap"] == (45 + 45 + 90) / 3
    with h5py.File(split.path, locking=False) as file:
        assert file.attrs["format_version"] == 2
    fed = fedpipe.load(split.path)
    for name in ("train", "val", "test"):
        [(x, _)] = fed.eval_loader(name, normalize=False)
        dataset = getattr(fed, name)
        part = parts[dataset.view.name]
        # Client c owns exactly the rows of region c.
        for client in range(3):
            own = part.groups[dataset.rows, 0] == client
            images = torch.tensor(part.images[dataset.rows[own]]).float()
            expected = rotate(images, 45 * client, InterpolationMode.BILINEAR)
            torch.testing.assert_close(
                x[own] * 255, expected, rtol=0, atol=0.51 if client else 1e-4
            )


def test_a_cuda_graph_could_capture_rotation_and_standardised_targets(tmp_path):
    fed = fedpipe.load(task_split(tmp_path, "regression", "images", rotation=70))
    rows = torch.arange(240).view(4, 60)
    resident, streamed = (
        fed.gatherer("train", standardize=True, resident=r) for r in (True, False)
    )
    assert obstacle_to_capture(lambda: resident(rows), torch.device("cpu")) is None
    torch.testing.assert_close(resident(rows), streamed(rows.numpy()), rtol=0, atol=0)
    std, mean = torch.std_mean(resident(rows)[1], (0, 1), correction=0)
    assert [*mean, *std] == pytest.approx([0, 0, 1, 1], abs=1e-4)


@pytest.mark.parametrize("val", [0, 60], ids=["held out", "own val part"])
def test_validation_rows_have_their_owners_noise(tmp_path, val):
    parts = write_task(tmp_path, "classification", "images", val=val)
    keys = {"partition": "labels", "labels_per_client": 1, "clients": 2}
    fed = fedpipe.load(
        split_of(tmp_path, feature_noise=0.2, val_ratio=0 if val else 0.2, **keys).path
    )
    [(x, y)] = fed.eval_loader("val", normalize=False)
    noise = x.numpy() - parts[fed.split.val_part].images[fed.val.rows] / 255
    assert [noise[y == label].std() for label in (0, 1)] == pytest.approx([0, 0.2], abs=0.01)


def test_a_key_that_is_not_stored_is_found_by_its_default(tmp_path):
    write_task(tmp_path, "classification", "images")
    paths = [split_of(tmp_path, f"r{r}", clients=2, rotation=r).path for r in (0, 30)]
    assert [
        fedpipe.load(tmp_path, rotation=r, skew_by="label").split.path for r in (0, 30)
    ] == paths


@pytest.mark.parametrize(("name", "entry"), [("data", "train/features"), ("split", "val/indices")])
def test_verify_finds_one_changed_bit(tmp_path, name, entry):
    split = task_split(tmp_path, "regression")
    assert fedpipe.load(split, verify=True).num_clients == 4
    path = split if name == "split" else tmp_path / "data.h5"
    with h5py.File(path, locking=False) as file:
        offset = file[entry].id.get_offset()
    contents = np.fromfile(path, np.uint8)
    contents[offset] ^= 1
    contents.tofile(path)
    fedpipe.load(split)
    with pytest.raises(FedpipeError, match=f"{path.name} is damaged"):
        fedpipe.load(split, verify=True)
