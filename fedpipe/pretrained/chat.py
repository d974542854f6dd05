"""A dialogue as one sequence of ids, through a model's chat template."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedpipe.errors import FedpipeError
from fedpipe.pretrained.libraries import explain_library_errors
from fedpipe.pretrained.tokenizer import PretrainedTokenizer
from fedpipe.store.data import ASSISTANT

_SYSTEM, _USER = "system", "user"
# The spellings of ShareGPT, OpenAssistant and other common sets.
_ROLES = {
    **dict.fromkeys([ASSISTANT, "gpt", "chatgpt", "bot", "chatbot", "model", "ai"], ASSISTANT),
    **dict.fromkeys([_USER, "human", "prompter"], _USER),
    **dict.fromkeys([_SYSTEM, "developer"], _SYSTEM),
}

_Messages = list[dict[str, str]]


class Chat(NamedTuple):
    """`ids` fall into spans of `sizes` tokens, each the assistant's or part of the prompt."""

    ids: list[int]
    sizes: np.ndarray
    is_assistants: np.ndarray


def roles_of(speakers: Sequence[str]) -> list[str]:
    """Return each turn's role. Among other names, whoever speaks first is the user."""
    known = [_ROLES.get(speaker.casefold()) for speaker in speakers]
    if _USER in known and ASSISTANT in known:  # any other is then a role too, such as `tool`
        return [role or name.casefold() for role, name in zip(known, speakers, strict=True)]
    others = [name for role, name in zip(known, speakers, strict=True) if not role]
    user = None if _USER in known else next(iter(others), None)
    return [
        role or (_USER if name == user else ASSISTANT)
        for role, name in zip(known, speakers, strict=True)
    ]


class ChatEncoder:
    def __init__(self, tokenizer: PretrainedTokenizer) -> None:
        if not tokenizer.inner.chat_template:
            raise FedpipeError(
                f"{tokenizer.name} has no chat template, which dialogues need. Name a model that "
                "is tuned for chat, such as HuggingFaceTB/SmolLM2-135M-Instruct."
            )
        self._tokenizer, self._inner = tokenizer, tokenizer.inner

    def __call__(self, speakers: Sequence[str], texts: Sequence[str]) -> Chat:
        turns = zip(roles_of(speakers), texts, strict=True)
        messages = [{"role": role, "content": text} for role, text in turns]
        whole = self._render(messages)
        encoded = self._inner(
            whole, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )
        ids, ends = encoded.input_ids, [end for _, end in encoded["offset_mapping"]]
        limit, cut_front = self._tokenizer.limit, self._tokenizer.cut_front
        kept = slice(-limit, None) if cut_front else slice(limit)
        self._tokenizer.truncated_texts += len(ids) > limit

        counted = np.zeros(len(ids), bool)
        for index, message in enumerate(messages):
            # An opening turn answers nothing, and templates cannot render what comes before it.
            if index and message["role"] == ASSISTANT:
                start, end = self._answer(messages[: index + 1], whole)
                counted[bisect_right(ends, start) : bisect_right(ends, end)] = True
        counted = counted[kept]
        starts = np.flatnonzero(np.append(True, counted[1:] != counted[:-1]))
        return Chat(ids[kept], np.diff(starts, append=len(counted)), counted[starts])

    def _answer(self, messages: _Messages, whole: str) -> tuple[int, int]:
        """Return where in `whole` the last message lies, with its end mark but no header."""
        prompt, answered = self._render(messages[:-1], prompt=True), self._render(messages)
        if whole.startswith(prompt) and whole.startswith(answered) and answered.startswith(prompt):
            return len(prompt), len(answered)
        # Templates of reasoning models write the last turn differently from the earlier ones.
        text = messages[-1]["content"].strip()
        common = next(
            (n for n, (a, b) in enumerate(zip(prompt, whole, strict=False)) if a != b), len(prompt)
        )
        if (start := whole.find(text, common)) < 0:
            raise FedpipeError(
                f"the chat template of {self._tokenizer.name} rewrites the answer {text[:40]!r}, "
                "so its tokens cannot be told from the prompt's. Choose another model."
            )
        end = start + len(text)
        mark = re.compile(rf"\s*{re.escape(self._inner.eos_token or '')}").match(whole, end)
        return start, mark.end() if mark else end

    def _render(self, messages: _Messages, prompt: bool = False) -> str:
        action = f"apply the chat template to the dialogue {messages[0]['content'][:40]!r}"
        with explain_library_errors(action, "Check its speakers and their order."):
            return self._inner.apply_chat_template(
                messages, tokenize=False, add_generation_prompt=prompt
            )
