# yaml-language-server: $schema=../workflow/schemas/config.schema.yaml
# Fashion-MNIST among 8 clients, at three levels of label skew.
experiments:
  - dataset: FashionMNIST
    heterogeneity: [0, 0.5, 0.9]
    clients: 8
    val_ratio: 0.1
    seed: [0, 1, 2]
    train: {model: lenet, rounds: 20}
