"""The plots of splits."""

import numpy as np
import pytest
from PIL import Image

from fedpipe.errors import FedpipeError
from fedpipe.report.pictures import plot_splits, split_figure
from fedpipe.store.data import Part
from tests.partition.support import label_shares, numbered, split_of, write_corpus, write_parts


def write_labels(folder, labels, classes=None):
    part = Part(labels, features=np.zeros((len(labels), 1)))
    write_parts(folder, classes, train=part, test=part)


def overlaps(texts):
    boxes = [text.get_window_extent() for text in texts if text.get_text()]
    return any(box.count_overlaps(boxes) > 1 for box in boxes)


def test_splits_go_side_by_side_and_show_their_own_numbers(tmp_path):
    write_labels(tmp_path, labels := np.arange(1000) % 10)
    splits = [
        split_of(tmp_path, f"{alpha}", partition="dirichlet", alpha=alpha, clients=10)
        for alpha in (0.1, 5)
    ]
    grid = np.reshape(split_figure(splits).axes, (3, 2))
    for split, (heat, bars, sizes) in zip(splits, grid.T, strict=True):
        shares = label_shares(labels, split.train)
        assert f"alpha={split.params['alpha']}" in heat.get_title()
        assert np.allclose(heat.images[0].get_array(), shares.T)
        middles = shares.cumsum(1) - shares / 2
        for client, label in np.argwhere(shares):
            band = bars.collections[label].get_paths()[0]
            assert band.contains_point((client, middles[client, label]))
        heights = sizes.collections[0].get_paths()[0].vertices[:, 1]
        assert set(heights) == {0, *split.train.sizes}


@pytest.mark.parametrize(("clients", "classes"), [(20, 20), (10_000, 10), (10_000, 1000)])
def test_many_clients_and_labels_stay_sharp_and_legible(tmp_path, clients, classes):
    write_labels(tmp_path, np.arange(20_000) % classes)
    figure = split_figure([split_of(tmp_path, clients=clients, heterogeneity=1)])
    figure.draw_without_rendering()
    drawn = figure.axes[0].images[0].get_array()
    assert (drawn.max(0) == 1).all()
    assert drawn.shape[1] <= figure.axes[0].get_window_extent().width / 2
    for axes in figure.axes:
        assert not overlaps(axes.get_xticklabels())
        assert not overlaps(axes.get_yticklabels())


def test_a_file_is_written_whatever_the_classes_are_called(tmp_path):
    write_labels(tmp_path, np.arange(30) % 3, ["$5^$", "a\nb", "long " * 40])
    plot_splits([split_of(tmp_path, clients=1).path], tmp_path / "new/out.PNG")
    with Image.open(tmp_path / "new/out.PNG") as picture:
        assert picture.format == "PNG"


def test_data_without_labels_shows_its_sizes(tmp_path):
    write_corpus(tmp_path / "corpus")
    write_labels(tmp_path / "rows", np.arange(30) % 3)
    corpus, rows = (split_of(tmp_path / name, clients=3) for name in ("corpus", "rows"))
    (sizes,) = split_figure([corpus]).axes
    assert sizes.get_xlabel() == "clients by size: 20 rows"
    assert sum(axes.axison for axes in split_figure([corpus, rows]).axes) == 4


def test_bad_arguments_give_clear_errors(tmp_path):
    write_parts(tmp_path, train=numbered(9), test=numbered(9))
    path = split_of(tmp_path, clients=2).path
    for paths, name, message in [
        ([path], "out.txt", "unknown picture format"),
        ([path] * 13, "out.png", "1 to 12 splits"),
        ([tmp_path / "data.h5"], "out.png", "no clients to draw"),
    ]:
        with pytest.raises(FedpipeError, match=message):
            plot_splits(paths, tmp_path / name)
