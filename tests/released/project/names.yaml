datasets:
  readings: {format: table, source: readings.csv, features: [a, b, c]}

experiments:
  - dataset: readings
    clients: 4
    # None of these is part of a name.
    resources: {processes: 2, threads: 2, runs_per_gpu: 2, mem_mb: 3000, runtime: 10}
    train:
      - {timeout: 10, checkpoint_every: 2}
      - {algorithm: [fedprox, scaffold, fednova, episode, episodepp, minibatch]}
      - model:
          [linear, mlp, lenet, cnn, resnet20, resnet32, resnet56, resnet18, bow, birnn, bilstm]
      - {model: lstm-lm, bptt: [null, 20]}
      - {model_args: [{hidden: 64}, {hidden: [64, 32], dropout: 0.1}, {norm: batch}]}
      - {loss: hinge}
      - {no_normalize: true}
      - {no_augment: true}
      - {rounds: [1, 1000]}
      - {clients_per_round: 2, sampling: [uniform, size]}
      - {sampling: periodic, sampling_param: [2, 3]}
      - {local_steps: 5}
      - {local_epochs: 2}
      - {batch_size: 64}
      - {lr: [1, 0.1, 1.0e-5]}
      - {momentum: 0.9}
      - {weight_decay: 5.0e-4}
      - {clip: 0.5}
      - {milestones: [15, 10], decay: [0.1, 0.5]}
      - {algorithm: fedprox, prox_mu: [0, 0.1]}
      - {algorithm: [scaffold, episodepp], init_corrections: true}
      - {weighting: uniform}
      - {server_opt: [sgd, adam, yogi], server_lr: [1, 0.01]}
      - {server_momentum: 0.9}
      - {device: [cpu, cuda, "cuda:1"]}
      - {engine: [sequential, stacked]}
      - {stack_size: 2}
      - {precision: [tf32, bf16]}
      - {deterministic: true}
      - {eval_every: 5}
      - {model: "mine.models:narrow", model_args: [null, {width: 3}]}
      - {loss: ["mine.losses:smoothed", "torch.nn:CrossEntropyLoss"]}
      - {algorithm: "mine.algorithms:Signs", prox_mu: [0.01, 1]}
      # Too long, and alike up to the hash.
      - algorithm: scaffold
        batch_size: 128
        clients_per_round: 3
        deterministic: true
        local_steps: 10
        model: mlp
        rounds: [100, 200]
        weight_decay: 1.0e-4
  - {dataset: readings, partition: iid, clients: 2, seed: 7, train: {}}
