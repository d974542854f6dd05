from fedpipe.store.ragged import Ragged


def test_ragged_take():
    lists = [[5], [], [1, 2, 3], [4, 4]]
    taken = Ragged.from_lists(lists).take([3, 1, 2, 3])
    assert [values.tolist() for values in taken] == [lists[3], [], lists[2], lists[3]]
    assert taken.owners.tolist() == [0, 0, 2, 2, 2, 3, 3]
