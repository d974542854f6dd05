"""Turning texts into token ids: tokenizers, the vocabulary and word vectors.

tokenizers.py      the table of built-in tokenizers
user_tokenizer.py  the user's own tokenizer
vocab.py           `Vocab`: words and their ids
vectors.py         reading GloVe, word2vec and fastText files
embed.py           a vocabulary's embedding matrix, and its coverage of the texts
encode.py          texts to ids, with marks and truncation
drop_rows.py       dropping rows by length or by unknown words
files.py           the intermediate files tokens.h5, vocab.h5 and vectors.h5
options.py         the config keys of text datasets
"""

from fedpipe.text.tokenizers import TOKENIZERS
from fedpipe.text.vocab import Vocab

__all__ = ["TOKENIZERS", "Vocab"]
