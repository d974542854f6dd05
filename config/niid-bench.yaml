# yaml-language-server: $schema=../workflow/schemas/config.schema.yaml
# NIID-Bench's Fashion-MNIST table (Li et al., arXiv:2102.02079): IID and Dirichlet 0.5, four
# algorithms. docs/reference/published.md has their figures.
experiments:
  - dataset: FashionMNIST
    partition: [iid, dirichlet]
    alpha: 0.5
    sizes: capped
    min_size: 10
    clients: 10
    seed: [0, 1, 2]
    train:
      algorithm: [fedavg, fedprox, scaffold, fednova]
      prox_mu: 0.01
      algorithm_args: {corrections: plain} # their SCAFFOLD counts every client alike
      model: lenet
      no_normalize: true
      rounds: 50
      local_epochs: 10
      batch_size: 64
      lr: 0.01
      momentum: 0.9
      weight_decay: 0.00001
report: {round: best_test}
