"""The rows that `server_rows` sets aside."""

import json

import numpy as np
import pytest

import fedpipe
from fedpipe.errors import FedpipeError
from fedpipe.report.export import export
from fedpipe.report.inspect import describe
from fedpipe.report.verify import check_split
from tests.partition.support import numbered, split_of, write_corpus, write_parts


@pytest.mark.parametrize(
    "keys", [{"partition": "dirichlet", "alpha": 0.1, "clients": 5}, {"partition": "natural"}]
)
def test_they_have_the_mix_of_labels_and_belong_to_nobody_else(tmp_path, keys):
    write_parts(tmp_path, train=(train := numbered(1000, users=9)), test=numbered(100, users=9))
    split = split_of(tmp_path, server_rows=37, val_ratio=0.2, **keys)
    check_split(split)
    assert len(split.server) == 37 and not split.info["dropped"]
    free = np.delete(train.labels, split.val)
    found = np.bincount(train.labels[split.server], minlength=5)
    assert np.abs(found - 37 * np.bincount(free, minlength=5) / len(free)).max() < 1
    without = split_of(tmp_path, "without", val_ratio=0.2, **keys)
    assert without.val.tolist() == split.val.tolist() and "server_rows" not in without.params
    other = split_of(tmp_path, "other", server_rows=37, val_ratio=0.2, seed=1, **keys)
    assert other.server.tolist() != split.server.tolist()
    assert "server's rows" in describe(split.path) and "server's" not in describe(without.path)
    export(split.path, tmp_path / "rows.json")
    assert json.loads((tmp_path / "rows.json").read_text())["server"] == split.server.tolist()
    assert [x.item() for x, _ in fedpipe.load(split.path).server] == split.server.tolist()


def test_the_clients_must_keep_some_rows(tmp_path):
    write_corpus(tmp_path)
    assert len(split_of(tmp_path, partition="iid", clients=2, server_rows=9).train.values) == 51
    with pytest.raises(FedpipeError, match="`server_rows` 60 leaves the clients none"):
        split_of(tmp_path, partition="iid", clients=2, server_rows=60)
