"""Padded batches of sentences, dialogues and characters, and BPTT windows."""
