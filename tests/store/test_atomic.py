import pytest

from fedpipe.errors import FedpipeError
from fedpipe.store.atomic import atomic_path


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "f.txt"
    path.write_text("old")
    with pytest.raises(FedpipeError, match="No space left"), atomic_path(path) as temporary:
        temporary.write_text("half")
        raise OSError(28, "full")
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("f.txt", "old")]
