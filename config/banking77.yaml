# yaml-language-server: $schema=../workflow/schemas/config.schema.yaml
# Two heads in closed form against FedAvg, on frozen MiniLM features at two levels of label skew.
# It needs the extra `pretrained`. docs/reference/published.md has the table.
datasets:
  # Casanueva et al. (2020), CC BY 4.0. With a copy of the two files, name their folder as `source`.
  banking77:
    format: table
    source:
      train: https://raw.githubusercontent.com/PolyAI-LDN/task-specific-datasets/master/banking_data/train.csv
      test: https://raw.githubusercontent.com/PolyAI-LDN/task-specific-datasets/master/banking_data/test.csv
    text: text
    label: category
  banking77-minilm: {base: banking77, encoder: sentence-transformers/all-MiniLM-L6-v2}

experiments:
  - dataset: banking77-minilm
    partition: dirichlet
    alpha: [0.01, 1]
    clients: 100
    seed: [0, 1, 2]
    train:
      algorithm: [fed3r, fedncm, fedavg]
      model: linear
      rounds: 100
      clients_per_round: 10
      lr: 0.5
      eval_every: 10
