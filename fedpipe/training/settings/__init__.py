"""A run's settings. Planning a build reads them, so nothing here imports torch.

- flags.py: the flags of train.py; flag_types.py: their types; slots.py: which name which part
- resolve.py: completing and checking them; combinations.py: which of them go together
- requirements.py: what they need of the clients and the data
"""
