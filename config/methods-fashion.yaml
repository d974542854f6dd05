# yaml-language-server: $schema=../workflow/schemas/config.schema.yaml
# Under strong label skew: personal heads against FedAvg, and the median against the mean when a
# fifth of the clients attack. docs/reference/methods.md has the table.
experiments:
  - dataset: FashionMNIST
    partition: dirichlet
    alpha: 0.1
    clients: 20
    seed: [0, 1, 2]
    train:
      - {algorithm: [fedavg, fedper], rounds: 30, local_steps: 20, eval_every: 10}
      - attack: [gaussian, ipm]
        attackers: [0, 4]
        aggregator: [mean, median]
        rounds: 30
        local_steps: 20
        eval_every: 10
