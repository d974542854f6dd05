# yaml-language-server: $schema=../workflow/schemas/config.schema.yaml
# SNLI among 8 clients, at three levels of label skew. The GloVe vectors are a 2 GB download.
experiments:
  - dataset: SNLI
    heterogeneity: [0, 0.5, 0.9]
    clients: 8
    val_ratio: 0.1
    seed: [0, 1, 2]
    train: {model: bow, rounds: 20}
