# yaml-language-server: $schema=../workflow/schemas/config.schema.yaml
# HeteroFL on MNIST, as Flower's baseline repeats it. The server's model is as wide as the widest
# client. docs/reference/published.md has their figures.
experiments:
  - dataset: MNIST
    partition: iid
    clients: 100
    train:
      - &narrow
        label: 1/16
        algorithm: heterofl
        algorithm_args: {widths: [1]}
        model: cnn4
        model_args: {width: 0.0625}
        rounds: 200
        clients_per_round: 10
        local_epochs: 5
        batch_size: 10
        lr: 0.01
        momentum: 0.9
        weight_decay: 0.0005
        clip: 0.01 # the length of a step, so lr times their limit of 1 on the gradient
        milestones: [100]
        eval_every: 20
      - {<<: *narrow, label: 1/8 and 1/16, model_args: {width: 0.125}, algorithm_args: {widths: [1, 0.5]}}
      - {<<: *narrow, label: 1/8, model_args: {width: 0.125}}
