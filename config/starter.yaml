# Build this with `fedpipe build`. As it stands it needs no network.

results: results          # where datasets, splits, runs and the report go
downloads: downloads      # source files; projects can share this folder

datasets:
  # The slice of Fashion-MNIST that ships with fedpipe.
  demo-fashion: {base: FashionMNIST, source: "demo:fashion"}

  # Your own table. Other formats: images, arrays, leaf and text corpora.
  # reviews:
  #   format: table
  #   source: {train: train.csv, test: test.csv}
  #   text: review
  #   label: stars

# Only the datasets named here are built. A list of values is a sweep over those values.
experiments:
  - dataset: demo-fashion   # or MNIST, FashionMNIST, CIFAR10, CIFAR100, SNLI, Sent140
    heterogeneity: [0, 0.9] # or, say, `partition: dirichlet` with `alpha: [0.1, 1]`
    clients: 8
    val_ratio: 0.1
    seed: 0
    train:                  # the flags of train.py; leave `train` out to build only splits
      algorithm: fedavg
      model: mlp
      rounds: 10
      lr: 0.05
    resources: {processes: 1}
