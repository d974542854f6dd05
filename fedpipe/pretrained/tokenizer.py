"""A pretrained model's tokenizer, which gives texts that model's own ids."""

import logging
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.pretrained.folder import ModelFolder
from fedpipe.pretrained.libraries import library, quiet_transformers
from fedpipe.store.data import TokenizerInfo
from fedpipe.store.digest import json_digest
from fedpipe.store.ragged import Ragged

log = logging.getLogger(__name__)

# Two tokenizers with one vocabulary may still differ in letter case, accents, spaces or marks.
_TRIAL_TEXTS = "Naïve  Café-owners paid $1,234.50 in 東京!", " they've\tgone\n"
_NO_LIMIT = 10**9  # transformers gives 10³⁰ for a tokenizer that states no limit


class PretrainedTokenizer:
    """`inner` is transformers' tokenizer. `truncated_texts` counts the texts cut so far."""

    def __init__(self, folder: ModelFolder, length: int | None = None, cut_front: bool = False):
        """`length` lowers the model's own limit on a text's tokens."""
        with folder.loading("a tokenizer"), quiet_transformers():
            self.inner: Any = library("transformers").AutoTokenizer.from_pretrained(
                folder.path, local_files_only=True, trust_remote_code=False
            )
        self.name, self.cut_front = folder.name, cut_front
        self.inner.truncation_side = "left" if cut_front else "right"
        positions = (folder.config.get(key) for key in ("max_position_embeddings", "n_positions"))
        # RoBERTa and its kin count positions from after their padding id, which is 1.
        unused = 2 * (
            folder.config.get("pad_token_id") == 1 and self.inner.model_max_length > _NO_LIMIT
        )
        limits = [self.inner.model_max_length, *(n - unused for n in positions if n)]
        self.model_limit: int = min([_NO_LIMIT, *(n for n in limits if n and n > 0)])
        if length and length > self.model_limit:
            raise FedpipeError(
                f"`fixed_length` is {length}, and {folder.name} takes at most {self.model_limit} "
                "tokens. Lower it."
            )
        self.limit = length or self.model_limit
        self.truncated_texts = self.empty_texts = self.mistyped_pairs = 0
        self.info = self._describe()

    def vocabulary(self) -> list[str]:
        """Return the tokens by id. An id that no token has gets an empty one."""
        ids = self.inner.get_vocab()
        tokens = [""] * (max(ids.values()) + 1)
        for token, index in sorted(ids.items()):
            tokens[index] = token.replace("\0", "␀")  # HDF5 cannot store a NUL
        return tokens

    def encode(self, texts: Sequence[str], seconds: Sequence[str] | None = None) -> Ragged:
        """Return the ids of texts or pairs, with special tokens, and cut to the limit."""
        fields = [list(texts)] if seconds is None else [list(texts), list(seconds)]
        limit = self.limit - len(between := self._between_pair() if len(fields) == 2 else [])
        if limit <= self.inner.num_special_tokens_to_add(pair=len(fields) == 2):
            raise FedpipeError("`fixed_length` leaves room for special tokens alone. Raise it.")
        if between:
            return self._encode_joined(*fields, between=between, limit=limit)
        encoded = self.inner(*fields, verbose=False, return_attention_mask=False)
        if long := [row for row, ids in enumerate(encoded.input_ids) if len(ids) > self.limit]:
            self.truncated_texts += len(long)
            again = ([field[row] for row in long] for field in fields)
            cut = self.inner(*again, truncation=True, max_length=self.limit)
            for key in encoded:
                for row, values in zip(long, cut[key], strict=True):
                    encoded[key][row] = values
        self.empty_texts += encoded.input_ids.count([])
        rows = [ids or [self.info.padding_id] for ids in encoded.input_ids]
        if (separator := self.info.separator_id) is not None:
            pairs = zip(rows, encoded["token_type_ids"], strict=True)
            self.mistyped_pairs += sum(_types(ids, separator) != types for ids, types in pairs)
        return ragged_ids(rows)

    def _between_pair(self) -> list[int]:
        """Return what must go between two texts: the end token, if the tokenizer adds nothing."""
        marks = self.inner("a", "b", return_special_tokens_mask=True).special_tokens_mask
        if "01" in "".join(map(str, marks)).rstrip("1"):
            return []
        if self.info.end_id is None:
            raise FedpipeError(
                f"{self.name} has no token to put between the two texts of a pair. Join them in "
                "one column of `text`, with a separator."
            )
        return [self.info.end_id]

    def _encode_joined(self, *fields: list[str], between: list[int], limit: int) -> Ragged:
        whole = self.inner(*fields, verbose=False, return_attention_mask=False).input_ids
        self.truncated_texts += sum(len(ids) > limit for ids in whole)
        encoded, rows = self.inner(*fields, truncation=True, max_length=limit), []
        for row, ids in enumerate(encoded.input_ids):
            second = [*encoded.sequence_ids(row), 1].index(1)
            rows.append([*ids[:second], *between, *ids[second:]])
        return ragged_ids(rows)

    def encode_lines(self, texts: Sequence[str]) -> Ragged:
        """Return the ids of a language model's lines, which are not cut, and end in `end_id`."""
        if (end := self.info.end_id) is None:
            raise FedpipeError(f"{self.name} has no end token. Name a language model's tokenizer.")
        rows = self.inner(list(texts), verbose=False, return_attention_mask=False).input_ids
        return ragged_ids([ids if ids[-1:] == [end] else [*ids, end] for ids in rows])

    def _describe(self) -> TokenizerInfo:
        inner = self.inner
        with quiet_transformers():
            single, pair = inner(_TRIAL_TEXTS[0]).input_ids, inner(*_TRIAL_TEXTS)
        empty = inner("").input_ids
        end = _first(inner.eos_token_id, inner.sep_token_id)
        return TokenizerInfo(
            digest=json_digest([inner.get_vocab(), single, pair.input_ids]),
            # GPT-2 and many later language models have no padding token.
            padding_id=_first(inner.pad_token_id, end, inner.unk_token_id) or 0,
            start_id=empty[0] if empty and empty[0] != end else None,
            end_id=end,
            separator_id=inner.sep_token_id if any(pair.get("token_type_ids", ())) else None,
        )


def ragged_ids(rows: Sequence[Sequence[int]]) -> Ragged:
    return Ragged.from_sizes(np.fromiter(chain.from_iterable(rows), np.int32), [*map(len, rows)])


def warn_of_truncation(dataset: str, cut: int, total: int, limit: int | None) -> None:
    if cut:
        log.warning(f"{dataset}: {cut:,} of {total:,} texts were cut to {limit:,} tokens.")


def _first(*ids: int | None) -> int | None:
    return next((one for one in ids if one is not None), None)


def _types(ids: list[int], separator: int) -> list[int]:
    """Return the token types that training derives: 1 after the first separator."""
    first = ids.index(separator) + 1 if separator in ids else len(ids)
    return [0] * first + [1] * (len(ids) - first)
