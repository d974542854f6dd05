"""What every entry of the table of partitions must satisfy."""

import inspect
import pkgutil

import pytest

from fedpipe.options import Option
from fedpipe.partition import methods
from fedpipe.partition.method import Method
from fedpipe.partition.methods import METHODS
from fedpipe.partition.settings import collect_options


def test_every_module_of_the_folder_is_in_the_table():
    listed = {method.split.__module__.rpartition(".")[2] for method in METHODS.values()}
    assert {module.name for module in pkgutil.iter_modules(methods.__path__)} == listed


@pytest.mark.parametrize("key", ["alpha", "seed"])
def test_a_partition_may_not_give_a_key_another_meaning(key):
    clashing = Method(METHODS["iid"].split, {key: Option(float, "Another meaning.", 0.8)})
    with pytest.raises(TypeError, match=f"`{key}` of clashing"):
        collect_options({**METHODS, "clashing": clashing})


@pytest.mark.parametrize("name", METHODS)
def test_the_function_accepts_the_shared_keys_and_its_own_options(name):
    method = METHODS[name]
    keys = ["clients", "seed", "min_size", *method.options, *["users"] * method.keeps_users_whole]
    inspect.signature(method.split).bind([0, 1], **dict.fromkeys(keys))
