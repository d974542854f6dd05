"""A part's texts as a pretrained tokenizer's ids, in the way that the dataset's task needs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedpipe.pretrained.chat import ChatEncoder
from fedpipe.pretrained.tokenizer import PretrainedTokenizer
from fedpipe.pretrained.written_texts import as_text, text_blocks
from fedpipe.store.data import ASSISTANT, Part, Task, Turns
from fedpipe.store.ragged import Ragged
from fedpipe.store.spool import Spool

CHAT_SPEAKERS = ["prompt", ASSISTANT]


def tokenize_part(
    part: Part, task: Task, tokenizer: PretrainedTokenizer, speakers: Sequence[str], scratch: Path
) -> Part:
    """Return `part`, whose texts are UTF-8, with ids in their place. A pair becomes one field."""
    if part.turns:
        return _tokenize_dialogues(part, ChatEncoder(tokenizer), speakers, scratch)

    def spooled(blocks: Iterable[Ragged]) -> Ragged:
        ids, sizes = Spool(scratch, np.int32), Spool(scratch, np.int64)
        for block in blocks:
            ids.extend(block.values)
            sizes.extend(block.sizes)
        return Ragged.from_sizes(ids.finish(), sizes.finish())

    fields: list[Iterator[list[str]]] = [text_blocks(field) for field in part.text]
    if task == "classification":
        return replace(part, text=(spooled(map(tokenizer.encode, *fields)),))
    encode = tokenizer.encode_lines if task == "language_model" else tokenizer.encode
    return replace(part, text=tuple(spooled(map(encode, field)) for field in fields))


def _tokenize_dialogues(
    part: Part, encode: ChatEncoder, speakers: Sequence[str], scratch: Path
) -> Part:
    """The new turns are spans of `CHAT_SPEAKERS`, as the template's marks belong to no one."""
    assert part.turns
    texts = iter(Ragged(part.text[0].values, part.turns.offsets))
    ids, sizes, owners = (Spool(scratch, dtype) for dtype in (np.int32, np.int64, np.int64))
    spans = np.zeros(len(part), np.int64)
    for row, turns in enumerate(part.turns.speakers):
        chat = encode([speakers[k] for k in turns], [as_text(next(texts)) for _ in turns])
        ids.extend(chat.ids)
        sizes.extend(chat.sizes)
        owners.extend(chat.is_assistants)
        spans[row] = len(chat.sizes)
    new = Turns(Ragged.from_sizes(owners.finish(), spans), np.append(0, sizes.finish().cumsum()))
    return replace(part, text=(Ragged(ids.finish(), new.offsets[new.speakers.offsets]),), turns=new)
