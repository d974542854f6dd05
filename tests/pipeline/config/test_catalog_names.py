"""Names that the catalog has, in configs that use or define them."""

import pytest
import yaml

from fedpipe.paths import DEMO_CONFIG
from fedpipe.pipeline.config.datasets import DatasetConfigs

OWN = {"format": "table", "source": "t.csv", "features": "*"}


@pytest.mark.parametrize(
    ("defined", "used", "entry"),
    [
        ("FEMNIST", "FEMNIST", {"format": "leaf", "source": "leaf"}),
        ("CelebA", "CelebA", OWN),
        ("sst2", "SST2", OWN),
        ("ag_news", "AGNews", {"base": "mine"}),
        ("Demo_Posts", "demo-posts", OWN),
    ],
)
def test_a_configs_own_dataset_is_what_it_is_under_any_other_name(defined, used, entry):
    datasets = DatasetConfigs({"mine": OWN, defined: entry, "plain": entry, "v": {"base": used}})
    assert datasets[used].name == defined
    for name in (used, "v"):
        assert datasets[name].base is None and datasets[name].options == datasets["plain"].options
        assert datasets[name].source.locations == datasets["plain"].source.locations


def test_an_entry_without_a_format_or_source_changes_the_catalogs():
    datasets = DatasetConfigs(
        {"celeba": {"label": "Male"}, "sst2": {"source": "copy"}, "pacs": {"base": "PACS"}}
    )
    assert (datasets["CelebA"].options["label"], datasets["CelebA"].options["size"]) == (
        "Male",
        [64, 64],
    )
    assert datasets["SST2"].options["text"] == ["sentence"] and not datasets["SST2"].source.subset
    assert datasets["pacs"].base == "PACS"


def test_the_demos_datasets_need_no_entry():
    entries = yaml.safe_load(DEMO_CONFIG.read_text())["datasets"]
    for name in entries:
        assert DatasetConfigs({})[name] == DatasetConfigs(entries)[name]
    changed = DatasetConfigs({"demo-posts": {"min_freq": 3}})["demo-posts"]
    assert changed.options["min_freq"] == 3 and changed.options["lowercase"]
