"""What a run needs besides its arithmetic.

- run_writer.py: writing the run's folder; out_folder.py: what that folder holds already
- record.py: what run.json says from the start; provenance.py: what it learns while the run goes on
- identity.py, definitions.py: the settings and the code of the user's objects
- staleness.py: whether a stored run is out of date; built_in_code.py: by a change to a built-in;
  upgrade.py: by what was corrected since format version 1
- checkpoint.py: the checkpoint format; extend.py: starting from a shorter run's checkpoint
- outcome.py: the models and clients' scores that a run ends with
- signals.py: stopping on a signal or a hang
- device.py: choosing the device, and setting torch's global flags; tf32.py: the TF32 flags
- rng.py: seeding and restoring the global random generators
"""
