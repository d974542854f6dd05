"""What a run needs besides its arithmetic.

- run_writer.py: writing the run's folder; provenance.py: what run.json says of engine and code
- checkpoint.py: the checkpoint format; extend.py: starting from a shorter run's checkpoint
- signals.py: stopping on a signal or a hang
- device.py: choosing the device, and setting torch's global flags; tf32.py: the TF32 flags
- rng.py: seeding and restoring the global random generators
"""
