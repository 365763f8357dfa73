"""Telling a model's thinking from its answer."""

import re

REASONING_FIELDS = ("reasoning_content", "reasoning")
CLOSING_TAG = re.compile(r"</think(?:ing)?>")
# Code and quoted tags are matched too, only so that the tags in them are passed over.
_TAG = re.compile(r"```.*?```|[`'\"]</?think(?:ing)?>[`'\"]|<(?P<slash>/?)think(?:ing)?>", re.DOTALL)
_WORD_BEFORE = re.compile(r"(?:[\w,:*)] |[(*])\Z")
_WORD_AFTER = re.compile(r" [\w(]|[.,;:!?)*]")


def split_reasoning(text: str, *, may_be_open: bool) -> tuple[str, str]:
    """The thinking and the answer in `text`.

    With `may_be_open`, a closing tag alone counts: some chat templates put the opening tag in the prompt.
    """
    if "<think" not in text and "</think" not in text:
        return "", text
    thoughts, answer, kept, position = [], "", 0, 0
    while tag := _TAG.search(text, position):
        position = tag.end()
        if tag["slash"] is None or (tag["slash"] and _is_mentioned(text, tag.start(), position)):
            continue
        if not tag["slash"]:
            closing = CLOSING_TAG.search(text, position)
            mentioned = closing and _is_mentioned(text, tag.start(), closing.end())
            if closing and mentioned and _is_brief(text[position : closing.start()]):
                position = closing.end()
                continue
            answer += text[kept : tag.start()]
            if closing:
                thoughts.append(text[position : closing.start()])
                kept = position = closing.end()
                continue
            # Left open at the start, it is thinking that was cut off. Further on, it is only a mention.
            kept = tag.start() if answer.strip() else len(text)
            thoughts.append(text[position:kept])
            break
        if may_be_open and not thoughts:
            thoughts.append(text[: tag.start()])
            kept = position
    return "\n".join(thoughts).strip(), (answer + text[kept:]).lstrip() if kept else text


def _is_mentioned(text: str, start: int, end: int) -> bool:
    """Whether this stretch stands among the words of a sentence, as a word itself would."""
    return bool(_WORD_BEFORE.search(text, max(start - 4, 0), start) and _WORD_AFTER.match(text, end))


def _is_brief(between_tags: str) -> bool:
    """As in "between <think> and </think>"."""
    return len(between_tags.split()) <= 6 and "\n" not in between_tags
