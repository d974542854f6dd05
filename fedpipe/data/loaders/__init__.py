"""The loaders that a `Federation` returns.

- client: `MultiClientLoader`, shuffled training batches of the chosen clients
- eval: `EvalLoader`, each row once across the ranks
- central: `CentralLoader`, data-parallel batches for the centralised baseline
- episodes: `EpisodeLoader`, support and target batches for meta-learning
- episode_file: reads and writes fixed episodes as JSON Lines
"""
