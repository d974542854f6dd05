# yaml-language-server: $schema=../workflow/schemas/config.schema.yaml
# Sentiment140's users, divided among 8 clients. The GloVe vectors are a 2 GB download.
experiments:
  - dataset: Sent140
    heterogeneity: [0, 0.5, 0.9]
    clients: 8
    val_ratio: 0.1
    seed: [0, 1, 2]
    train: {model: bow, rounds: 20}
