# stored.tar.gz holds what format version 2 made of this config, with `ours:Smoothed` stopped in
# round 3. Never build it again.
datasets:
  sites: &sites {format: table, source: sites.csv, features: [a, b], user: site}
  doses: {<<: *sites, task: regression, label: dose}

experiments:
  - dataset: sites # one site is three times as large as the others
    partition: natural
    train:
      - {model: linear, rounds: 2, algorithm: [fedavg, fedper, scaffold, episode, feddyn]}
      - {model: linear, rounds: 2, algorithm: scaffold, weighting: uniform}
      - {model: linear, rounds: 2, algorithm: scaffold, algorithm_args: {corrections: weighted}}
      - {model: linear, rounds: 2, local_opt: adam}
      - {model: linear, rounds: 2, lr: 0.001, local_opt: adamw}
      - {model: linear, rounds: 2, sampling: size, clients_per_round: 2}
      - {model: linear, rounds: 2, dp_clip: 1, dp_noise: 1, no_normalize: true}
      - {model: linear, rounds: 2, attack: gaussian, attackers: 1, extra_attackers: [false, true]}
      - {model: [linear, "ours:normed"], rounds: 2, aggregator: median}
      - {model: "ours:normed", rounds: 2}
      - {model: linear, rounds: 4, algorithm: "ours:Smoothed", server_opt: adam, deterministic: true}
  - {dataset: sites, partition: natural, val_ratio: 0.25, train: {model: linear, rounds: 2}}
  - dataset: doses # 4 clients of equal size
    partition: quantity
    client_sizes: [20, 20, 20, 20]
    train:
      - {model: linear, rounds: 2, algorithm: [scaffold, feddyn]}
      - {model: linear, rounds: 2, lr: 40}
