import numpy as np

from fedpipe.store.spool import Spool


def test_spool_returns_its_rows_in_order(tmp_path):
    spool = Spool(tmp_path, np.uint8, (2,))
    for rows in ([[1, 2]], [], [[3, 4], [5, 6]]):
        spool.extend(rows)
    assert spool.finish().tolist() == [[1, 2], [3, 4], [5, 6]]
    assert not list(tmp_path.iterdir())
