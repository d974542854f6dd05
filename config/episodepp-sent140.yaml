# yaml-language-server: $schema=../workflow/schemas/config.schema.yaml
# The Sent140 experiment of EPISODE++ (Crawshaw, Bao and Liu, 2023): 20 runs that each need a GPU.
# The paper's similarity of 10% is a heterogeneity of 0.9. fedavg with `clip` is the paper's CELGC.
experiments:
  - dataset: Sent140
    heterogeneity: 0.9
    clients: 8
    train:
      algorithm: [episodepp, episode, scaffold, fedavg, minibatch]
      init_corrections: true
      clients_per_round: [2, 4, 6, 8]
      model: birnn
      model_args: {hidden: 2048}
      loss: hinge
      weighting: uniform
      rounds: 2000
      local_steps: 4
      batch_size: 64
      lr: 0.03
      clip: 0.01
      weight_decay: 0.0005
      milestones: [1000, 1500]
      decay: 0.5
      eval_every: 100
    resources: {gpus: 1, mem_mb: 16000, runtime: 1440}
