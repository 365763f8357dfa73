"""A docstring as a tool's description and its parameters'. Whatever is not about a parameter is description."""

import re
from collections.abc import Collection

_PARAMETERS_HEADING = re.compile(r"(keyword |other )?(args|arguments|params|parameters):?|-{3,}", re.IGNORECASE)


def described(docstring: str, parameters: Collection[str]) -> tuple[str, dict[str, str]]:
    """Reads Google, NumPy, Sphinx and Epydoc styles. In any other, the model is shown the docstring whole."""
    import docstring_parser

    try:
        documented = docstring_parser.parse(docstring).params
    except Exception:  # It raises IndexError and the like on some malformed sections.
        documented = []
    about = {name: doc.description or "" for doc in documented if (name := doc.arg_name.lstrip("\\*")) in parameters}
    # The parser drops text that it does not expect, so the description is made by taking the parameters out instead.
    kept: list[str] = []
    rest: list[str] = []
    entry_indent = 0
    for line in docstring.splitlines():
        text, indent = line.strip(), len(line) - len(line.lstrip())
        if entry := next((name for name in about if _begins_entry(text, name)), None):
            rest, entry_indent = [part.strip() for part in about[entry].splitlines()], indent
            while kept and _PARAMETERS_HEADING.fullmatch(kept[-1].strip()):
                kept.pop()
        elif not (text and indent > entry_indent and text in rest):
            kept.append(line)
    # In Sphinx's style it also takes all text after the last parameter for that parameter's.
    others = {line.strip() for line in kept}
    about = {
        name: "\n".join(line for line in text.splitlines() if line.strip() not in others)
        for name, text in about.items()
    }
    return re.sub(r"\n{3,}", "\n\n", "\n".join(kept)).strip(), about


def _begins_entry(line: str, name: str) -> bool:
    word = rf"[\\*]*{re.escape(name)}"
    return bool(re.match(rf"[:@]\w+ ([^:]* )?{word}:|{word}( ?\(.*\))? ?:|{word}$", line))
