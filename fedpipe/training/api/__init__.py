"""What a method or a task is written on. It imports nothing else of `training`.

- part.py: `Part`, the hooks that every slot has; algorithm.py: `Algorithm`, which owns the round
- task.py: `Task`, a loss with its metrics
- round.py: what the server's side is handed; clients.py: and the clients' side
- noise.py: seeded and secret noise

Planning a build imports these files, so all but noise.py import torch only for its types.
"""
