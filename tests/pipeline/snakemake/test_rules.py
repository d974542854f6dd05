"""The patterns that a reader sees in workflow/rules/ are the ones that the stages use."""

import pytest

from fedpipe.pipeline.stages import STAGES
from tests.samples import ROOT

RULES = ROOT / "workflow" / "rules"


@pytest.mark.parametrize("name", [name for name in STAGES if (RULES / f"{name}.smk").exists()])
def test_a_rule_file_shows_its_stages_output_and_log(name):
    text = (RULES / f"{name}.smk").read_text()
    stage = STAGES[name]
    assert stage.name == name
    assert f"rule {name}:" in text
    assert f'RESULTS / "{stage.output}"' in text
    assert stage.log in text
