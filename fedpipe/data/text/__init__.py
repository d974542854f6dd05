"""Batches of text.

- sentences: padded batches of sentences and of pairs
- dialogues: padded batches of dialogues, turn by turn
- characters: the character ids of each word
- bptt: windows of a language model's token stream
"""
