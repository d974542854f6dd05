datasets:
  readings: {format: table, source: readings.csv, features: [a, b, c], user: user}
  stems: {base: Sent140, source: "demo:sent140.zip", vectors: none, tokenizer: "mine.tokens:stems"}

experiments:
  - dataset: stems
    clients: 3
    train: {algorithm: scaffold, rounds: 2, local_steps: 2}
  - dataset: readings
    clients: 3
    train:
      - {model: "mine.models:narrow", loss: "mine.losses:smoothed", rounds: 2}
      - algorithm: mine.algorithms:Smoothed
        server_opt: adam
        rounds: 5
        device: cpu
        deterministic: true
