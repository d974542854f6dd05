# yaml-language-server: $schema=../workflow/schemas/config.schema.yaml
# ByzFL's MNIST heat maps (LPD-EPFL/byzfl): distributed momentum under attack. Their figure is
# the worst of a cell's three attacks. docs/reference/published.md has both.
experiments:
  - dataset: MNIST
    heterogeneity: [0, 0.67, 1]
    clients: 10
    val_ratio: 0.2
    train:
      - &ipm
        algorithm: dshb
        algorithm_args: {beta: 0.9}
        model: cnn
        model_args: {channels: [20, 50], hidden: [500]}
        rounds: 800
        batch_size: 25
        lr: 0.1
        weight_decay: 0.0001
        aggregator: [trimmed_mean, geometric_median]
        # They clip the momentum m to 2, and a client here sends −lr·m.
        aggregator_args: {clip: 0.2, mix: true}
        attackers: [1, 2, 3, 4]
        extra_attackers: true
        attack: ipm
        attack_args: {scale: [1, 2]} # 1 is their sign flip
        eval_every: 100
      # Their +1.5σ is on the momentum, whose sign an update reverses.
      - {<<: *ipm, attack: alie, attack_args: {z: -1.5}}
report: {round: best_val}
