# yaml-language-server: $schema=../workflow/schemas/config.schema.yaml
# PFLlib's Fashion-MNIST table at Dirichlet 0.1: FedAvg against three personalised methods. Its 2,000
# rounds need a GPU. docs/reference/published.md has their figures.
datasets:
  FashionMNIST: {mean: 0.5, std: 0.5} # pixels from −1 to 1
experiments:
  - dataset: FashionMNIST
    partition: dirichlet
    alpha: 0.1
    sizes: capped
    min_size: 30 # of their 40 rows, a quarter are test rows
    clients: 20
    seed: 6 # the first whose clients are as skewed as theirs: the commonest label has 76% of the rows
    train:
      algorithm: [fedavg, fedper, fedrep, ditto]
      model: cnn
      rounds: 2000
      local_epochs: 1
      batch_size: 10
      lr: 0.005
report: {round: best_test}
