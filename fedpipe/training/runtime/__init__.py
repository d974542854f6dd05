"""A whole run: setting it up, the loop over its rounds, and its folder.

- runner.py: `run`; loop.py: the loop; conformance.py: `check`
- factories.py, assembly.py: building the task, the model and the parts from their names
- setup_checks.py, private_inputs.py: refusals that need the model or the data
- out_folder.py: what the folder holds already; run_writer.py: writing it
- checkpoint.py, outcome.py, record.py, provenance.py: its files
- identity.py, definitions.py: telling runs apart by their objects and their code
- staleness.py, upgrade.py: whether a stored run would come out otherwise today
"""
