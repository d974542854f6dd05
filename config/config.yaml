# yaml-language-server: $schema=../workflow/schemas/config.schema.yaml
# The demo, which runs when no other config names experiments. It needs no network: its data is in
# fedpipe/demo/. The images are real Fashion-MNIST; the sentence pairs and posts are synthetic.
# config/README.md lists every key.

datasets:
  demo-fashion:
    base: FashionMNIST
    source: demo:fashion
  demo-pairs:
    base: SNLI
    source: demo:snli.zip
    vectors: demo:glove.zip
    lowercase: true
  demo-posts:
    base: Sent140
    source: demo:sent140.zip
    allow_overlap: true # its generated posts repeat
    vectors: demo:glove.zip
    lowercase: true

experiments:
  - dataset: [demo-fashion, demo-pairs, demo-posts]
    heterogeneity: [0, 0.5, 0.9]
    clients: 8
    seed: [0, 1]

  - dataset: demo-fashion
    heterogeneity: [0, 0.9]
    clients: 8
    seed: [0, 1]
    train: {algorithm: [fedavg, scaffold], model: mlp, rounds: 12}

  # FedPer keeps the last layer on each client. Its baseline is the FedAvg run from above.
  - dataset: demo-fashion
    table: personalisation
    heterogeneity: 0.9
    clients: 8
    seed: [0, 1]
    train: {algorithm: [fedavg, fedper], model: mlp, rounds: 12}

  - dataset: demo-posts
    heterogeneity: 0.5
    clients: 8
    train: {model: bow, rounds: 15}

  # Under torchrun, on two processes.
  - dataset: demo-pairs
    heterogeneity: 0.5
    clients: 8
    train: {model: bow, rounds: 15}
    resources: {processes: 2}
