# `results` beside this file is what format version 1 made of it, and `runs` has a run of its
# train.py that was stopped. Never build them again.
datasets:
  posts: {format: table, source: posts.csv, text: text, user: user, vectors: vectors.txt}
  pictures: {format: arrays, source: pictures.npz}

experiments:
  - {dataset: posts, partition: natural}
  - dataset: pictures
    partition: dirichlet
    alpha: 1
    clients: 3
    val_ratio: 0.2
    train: {model: linear, algorithm: scaffold, server_opt: adam, batch_size: 4, rounds: 2}
