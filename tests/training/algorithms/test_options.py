"""The options that built-in algorithms declare. tests/extending adds an algorithm with one."""

from typing import ClassVar

import pytest

from fedpipe.options import Number, Option
from fedpipe.training import Algorithm, settings


@pytest.mark.parametrize("key", ["lr", "prox_mu"])
def test_an_option_may_not_take_the_key_of_another(monkeypatch, key):
    class Clashing(Algorithm):
        options: ClassVar = {key: Option(Number(), "Another meaning.", 1.0)}

    class Common:
        algorithm: str
        lr: float

    monkeypatch.setattr(settings, "ALGORITHMS", {"clashing": Clashing})
    with pytest.raises(TypeError, match=f"`{key}` of clashing"):
        settings._with_algorithm_options(Common)
