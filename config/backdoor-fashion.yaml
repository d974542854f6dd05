# yaml-language-server: $schema=../workflow/schemas/config.schema.yaml
# Ozdayi et al.'s backdoor, without a defence and against their robust learning rate. One client
# in ten labels half of its sandals as sneakers. docs/reference/published.md has their figures.
experiments:
  - dataset: FashionMNIST
    partition: iid
    clients: 10
    train:
      - &undefended
        model: dropout-cnn
        rounds: 20
        local_epochs: 2
        batch_size: 256
        lr: 0.1
        momentum: 0.9
        clip: 1 # a step of this length is a gradient of length 10
        attackers: 1
        attack: backdoor
        attack_args: {source: 5, target: 7, pattern: plus, top: 5, left: 3}
      - {<<: *undefended, aggregator: rlr, aggregator_args: {threshold: 4}}
