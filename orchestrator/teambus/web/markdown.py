"""A model's Markdown as a tree of a few harmless elements. The page builds those itself, and never parses HTML."""

import re

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

Node = str | tuple[str, dict[str, str], list["Node"]]

_parser = MarkdownIt("commonmark", {"html": False, "linkify": True}).enable(["table", "strikethrough", "linkify"])
assert _parser.linkify
_parser.linkify.set({"fuzzy_link": False, "fuzzy_email": False})  # Or a file's name, such as setup.py, would be a link.
_SAFE_ADDRESS = re.compile(r"https?://|mailto:", re.IGNORECASE)


def tree_of(text: str) -> list[Node]:
    return _children(SyntaxTreeNode(_parser.parse(text)))


def _children(parent: SyntaxTreeNode) -> list[Node]:
    return [node for child in parent.children for node in _nodes(child)]


def _nodes(node: SyntaxTreeNode) -> list[Node]:
    match node.type:
        case "text":
            return [node.content]
        case "softbreak" | "hardbreak":  # In a chat, a new line is meant as one.
            return [("br", {}, [])]
        case "code_inline":
            return [("code", {}, [node.content])]
        case "fence" | "code_block":
            return [("pre", {"tabindex": "0"}, [("code", {}, [node.content.removesuffix("\n")])])]
        case "link":
            return _link(str(node.attrs["href"]), _children(node))
        case "image":  # To show it would have the browser fetch an address that the model chose.
            return _link(str(node.attrs["src"]), ["Image: ", *(_children(node) or ["untitled"])])
        case "ordered_list":
            return [("ol", {"start": str(node.attrs.get("start", 1))}, _children(node))]
        case "th" | "td":
            return [
                (node.tag, {"class": str(node.attrs.get("style", "")).removeprefix("text-align:")}, _children(node))
            ]
    return _children(node) if node.type == "inline" or node.hidden else [(node.tag, {}, _children(node))]


def _link(address: str, label: list[Node]) -> list[Node]:
    attributes = {"href": address, "title": address, "target": "_blank", "rel": "noopener noreferrer"}
    return [("a", attributes, label)] if _SAFE_ADDRESS.match(address) else label
