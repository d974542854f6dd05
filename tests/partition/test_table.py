"""What every entry of the table of partitions must satisfy."""

import inspect
import pkgutil

import pytest

from fedpipe.partition import methods
from fedpipe.partition.methods import METHODS
from fedpipe.partition.settings import OPTIONS


def test_every_module_of_the_folder_is_in_the_table():
    assert {module.name for module in pkgutil.iter_modules(methods.__path__)} == METHODS.keys()


@pytest.mark.parametrize("name", METHODS)
def test_no_other_partition_declares_an_option_differently(name):
    options = METHODS[name].options
    assert {key: OPTIONS[key] for key in options} == options


@pytest.mark.parametrize("name", METHODS)
def test_the_function_accepts_the_shared_keys_and_its_own_options(name):
    method = METHODS[name]
    keys = ["clients", "seed", "min_size", *method.options, *["users"] * method.keeps_users_whole]
    inspect.signature(method.split).bind([0, 1], **dict.fromkeys(keys))
