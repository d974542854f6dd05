"""Which rows go into which batch. These modules work on row numbers, and never read a row.

- shuffle: seeded permutations that can be read from any position
- round_plan: the batches of all of a round's clients, as one index array
- buckets: length buckets and token budgets for text
- indexer: `BatchIndexer`, the rows of each global batch of the centralised baseline
"""
