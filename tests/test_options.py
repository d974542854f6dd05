"""Keys declared by their types: the values that they accept, and what they say of the others."""

from dataclasses import dataclass
from typing import Annotated, Literal

import pytest
from pydantic import Field

from fedpipe.errors import FedpipeError
from fedpipe.options import Count, Keys, Option, options_of
from fedpipe.training.methods.algorithms.moon import Moon

SHARE = Annotated[float, Field(gt=0, le=1)]
NESTED = Annotated[dict, Keys("Nested", {"mem_mb": Option(Count, "Memory.", 5)})]


@pytest.mark.parametrize(
    ("kind", "typed", "parsed"),
    [
        (Count, "1e3", 1000),
        (Count, str(2**53 + 1), 9_007_199_254_740_993),
        (Count, "None", None),
        (float, 1, 1.0),
        (float, "-0", 0.0),
        (bool, " Off", False),
        (str, 2019, "2019"),
        (Literal["best_val", "last"], "Best-Val", "best_val"),
        (list[Count], "20, 10", [20, 10]),
        (list[str], "a,b", ["a,b"]),
        (bool | Count, "1", True),
        (Count | bool, "1", 1),
        (NESTED, {"Mem-MB": "8"}, {"mem_mb": 8}),
        (NESTED, {}, {"mem_mb": 5}),
        (NESTED | str, "a\udcff", "a\udcff"),  # a file's name that is not UTF-8
    ],
)
def test_a_value_as_people_type_it_has_one_canonical_form(kind, typed, parsed):
    assert repr(Option(kind, "").parse("key", typed)) == repr(parsed)


@pytest.mark.parametrize(
    ("kind", "typed", "message"),
    [
        (Count, True, "`key` must be a whole number, at least 1, not True."),
        (SHARE, "nan", "`key` must be a number, above 0 and at most 1, not 'nan'."),
        (float, {}, "`key` must be a number, not {}."),
        (float, "a\udcff", r"`key` must be a number, not 'a\udcff'."),
        (bool, "y", "`key` must be true or false, not 'y'."),
        (Annotated[str, "a path"], "", "`key` must be a path, not ''."),
        (
            Literal["all"] | list[int],
            [1.5],
            "`key` must be one of all; or a list, each item a whole number, not [1.5].",
        ),
        (NESTED, "a\udcff", r"`key` must be a mapping with the keys mem_mb, not 'a\udcff'."),
        (NESTED | str, {"mem_mb": 0}, "`key`: `mem_mb` must be a whole number, at least 1, not 0."),
    ],
)
def test_a_bad_value_gets_one_sentence(kind, typed, message):
    with pytest.raises(FedpipeError) as refusal:
        Option(kind, "").parse("key", typed)
    assert str(refusal.value) == message


def test_a_subclass_in_another_module_keeps_the_types_of_its_arguments():
    @dataclass
    class Mine(Moon):
        extra: "Unknown" = None  # noqa: F821

    options = options_of(Mine)
    assert list(options) == ["mu", "tau"]
    with pytest.raises(FedpipeError, match="`tau` must be a number, above 0, not 0"):
        options["tau"].parse("tau", 0)
