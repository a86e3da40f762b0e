"""Tell reasoning from the answer, where a server leaves both in a reply's text."""

import re
from dataclasses import replace

from windtunnel_core.conversation import Reply

_NAMES = "think|thinking|thought|seed:think"
_TAG = re.compile(
    rf"(?P<open><(?:{_NAMES})>|\[THINK\]|◁think▷)|(?P<close></(?:{_NAMES})>|\[/THINK\]|◁/think▷)|```"
)
# An answer that only mentions the closing tag has a space or punctuation after it.
_ENDS_REASONING = re.compile(r"[ \t]*(\r?\n|\Z)|[\w{\[*#]|```")


def split_reasoning(reply: Reply) -> Reply:
    """Move what stands between `<think>` tags, or their like, from the reply's text to its reasoning.

    Tags inside a sentence or a code block are part of the answer.
    """
    text, answer, thoughts = reply.text, list[str](), list[str]()
    start, is_thinking, in_code, is_first = 0, False, False, True
    for tag in _TAG.finditer(text):
        if is_thinking:
            if tag["close"]:
                thoughts.append(text[start : tag.start()])
                start, is_thinking = tag.end(), False
        elif tag[0] == "```":
            in_code = not in_code
        elif tag["open"]:
            is_first = False
            if not in_code and _opens_reasoning(text, start, tag):
                answer.append(text[start : tag.start()])
                start, is_thinking = tag.end(), True
        # Some chat templates write the opening tag themselves, so that the reply has only the closing one.
        elif is_first and not in_code and _ENDS_REASONING.match(text, tag.end()):
            thoughts.append(text[: tag.start()])
            start, is_first = tag.end(), False
    (thoughts if is_thinking else answer).append(text[start:])
    if not thoughts:
        return reply
    reasoning = "\n".join(filter(None, map(str.strip, [reply.reasoning, *thoughts])))
    return replace(reply, text="".join(answer).strip(), reasoning=reasoning)


def _opens_reasoning(text: str, start: int, tag: re.Match[str]) -> bool:
    """Whether the tag starts a line, or follows earlier reasoning that ended at `start`."""
    before = text[max(start, tag.start() - 20) : tag.start()]
    return not before.strip() or before.endswith("\n")
