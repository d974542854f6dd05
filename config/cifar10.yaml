# yaml-language-server: $schema=../workflow/schemas/config.schema.yaml
# CIFAR-10 among 8 clients, at three levels of label skew. A GPU is recommended for training.
experiments:
  - dataset: CIFAR10
    heterogeneity: [0, 0.5, 0.9]
    clients: 8
    val_ratio: 0.1
    seed: [0, 1, 2]
    train: {model: cnn, rounds: 50}
