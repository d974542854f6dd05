"""`python -m tests.released.pin` writes pinned.json from the release. Run it after adding cases."""

import json
import tempfile
from pathlib import Path

from tests.released.release import copy_project, unpack

PINNED = Path(__file__).with_name("pinned.json")

# The release's own planner. Today's code is asked through its commands.
_PLAN = """
import yaml
from fedpipe.plan.config import check_config
from fedpipe.plan.jobs import plan_jobs
for path, job in plan_jobs(check_config(yaml.safe_load(open("names.yaml")))).items():
    if job.stage == "train":
        print(path.parent.as_posix())
"""


def study(version, folder):
    """What study.py finds under that version of fedpipe."""
    project = copy_project(folder)
    version.python(project, "study.py")
    found = json.loads((project / "study.json").read_text())
    assert Path(found["package"]).is_relative_to(version.home)
    return found


def run_folders(release, folder):
    return release.python(copy_project(folder), "-c", _PLAN).splitlines()


def main():
    with tempfile.TemporaryDirectory() as name:
        release = unpack(Path(name, "release"))
        found = study(release, Path(name, "study"))
        pins = {key: found[key] for key in ("digests", "out")}
        pins["run_folders"] = run_folders(release, Path(name, "names"))
    PINNED.write_text(json.dumps(pins, indent=1) + "\n")


if __name__ == "__main__":
    main()
