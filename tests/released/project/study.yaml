datasets:
  fashion: {base: FashionMNIST, source: "demo:fashion"}
  pairs: {base: SNLI, source: "demo:snli.zip", vectors: "demo:glove.zip", lowercase: true}
  posts: {base: Sent140, source: "demo:sent140.zip", vectors: "demo:glove.zip", lowercase: true}
  stems:
    base: Sent140
    source: demo:sent140.zip
    vectors: none
    tokenizer: mine.tokens:stems
    min_freq: 2
  readings: {format: table, source: readings.csv, features: [a, b, c], user: user, test_ratio: 0.2}
  lines: {format: lines, source: lines.txt}

experiments:
  - {dataset: [fashion, pairs, posts, stems, readings], heterogeneity: 0.5, clients: 4}
  - {dataset: lines, partition: iid, clients: 2}

  # Every method, and every key of a partition off its default.
  - {dataset: fashion, heterogeneity: [0, 1], clients: 7, drop_remainder: [false, true]}
  - {dataset: fashion, target_hellinger: 0.3, clients: 6}
  - {dataset: [fashion, posts], partition: iid, clients: 6, seed: [0, 11]}
  - {dataset: fashion, partition: iid, clients: 3, val_ratio: 0.1, feature_noise: 0.25}
  - {dataset: fashion, partition: dirichlet, alpha: 0.5, sizes: [free, capped, equal], clients: 6}
  - {dataset: pairs, partition: dirichlet, alpha: 1.0e-5, min_size: 20, clients: 30}
  - {dataset: fashion, partition: dirichlet, target_hellinger: 0.5, clients: 6}
  - {dataset: fashion, partition: labels, labels_per_client: [2, 3], clients: 6}
  - {dataset: fashion, partition: shards, shards_per_client: [2, 3], clients: 6}
  - {dataset: fashion, partition: quantity, alpha: 2, clients: 6}
  - dataset: fashion
    partition: quantity
    client_sizes: [linear, square, exponential, lognormal]
    size_sigma: [1, 0.5]
    clients: 6
  - {dataset: fashion, partition: quantity, client_sizes: [[100, 20, 3], [0.5, 0.25, 0.25]]}
  - {dataset: [posts, readings], partition: natural, clients: [null, 3]}
  - {dataset: posts, partition: natural, min_size: 5, val_ratio: 0.2}
  - {dataset: readings, partition: file, file: clients.json}
  # A name that is too long, and so ends in a hash.
  - dataset: fashion
    partition: dirichlet
    alpha: 0.125
    sizes: capped
    clients: 12
    min_size: 10
    val_ratio: 0.125
    feature_noise: 0.125
