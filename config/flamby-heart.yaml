# yaml-language-server: $schema=../workflow/schemas/config.schema.yaml
# FLamby's Fed-Heart-Disease (owkin/FLamby): logistic regression in four hospitals. The data ships
# with fedpipe, so this needs no network. docs/reference/published.md has their figures and ours.
experiments:
  - dataset: FedHeartDisease
    partition: natural
    seed: [0, 1, 2, 3, 4]
    train:
      # Their centralised reference: 50 epochs of Adam.
      - label: central
        algorithm: central
        model: linear
        loss: bce
        rounds: 50
        batch_size: 4
        local_opt: adam
      - &fedavg
        label: fedavg
        model: linear
        loss: bce
        normalize_by: client
        rounds: 15
        local_steps: 100
        batch_size: 4
        lr: 0.001
      - {<<: *fedavg, label: fedprox, algorithm: fedprox}
      - {<<: *fedavg, label: scaffold, algorithm: scaffold}
      - <<: *fedavg
        label: fedadam
        lr: 0.01
        server_opt: adam
        server_opt_args: {beta2: 0.999, tau: 1.0e-8}
report: {metrics: [test_accuracy, client_accuracy_mean]}
