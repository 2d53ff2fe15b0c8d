"""Edit YAML files without losing their comments, quotes or blank lines."""

import io
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, CommentedMap, CommentToken
from ruamel.yaml.error import CommentMark

from scenelab.params import parse_yaml

COMMENT_COLUMN = 28  # Of the end-of-line comments in params.yaml.
# ruamel.yaml stores a list of comment tokens for each key. The token at this index holds the rest
# of the value's line, and any blank or comment lines below it.
TRAILING_TOKEN_INDEX = 2


def load_editable_yaml(path: Path) -> Any:
    """Parse a YAML mapping for `dump_yaml`. Raises ScenelabError if the file is invalid."""
    parse_yaml(path.read_bytes(), path.name)
    yaml = YAML()
    yaml.preserve_quotes = True
    return yaml.load(path)


def dump_yaml(document: Any) -> str:
    """Serialise a document from `load_editable_yaml`, or plain dictionaries and lists."""
    yaml = YAML()
    yaml.width = 4096
    yaml.indent(sequence=4, offset=2)
    yaml.representer.add_representer(type(None), _represent_none)
    stream = io.StringIO()
    yaml.dump(document, stream)
    return stream.getvalue()


def get_line_comment(mapping: CommentedMap, key: str) -> str:
    """Return the comment on the line of `key`, with its `#`, or "" if there is none."""
    token = _get_trailing_token(mapping, key)
    return token.value.partition("\n")[0] if token else ""


def insert_key(mapping: CommentedMap, index: int, key: str, value: Any, comment: str = "") -> None:
    """Insert `key` directly below the previous key, above any blank lines that follow that one.

    Args:
        mapping: A mapping in a document from `load_editable_yaml`.
        index: The position of the new key. A larger index than the last appends it.
        key: A key that `mapping` lacks.
        value: Its value.
        comment: An end-of-line comment, with its `#`. A flow-style mapping gets none.
    """
    previous_keys = list(mapping)[:index]
    mapping.insert(len(previous_keys), key, value)
    if mapping.fa.flow_style():
        return
    if isinstance(value, dict) and value:  # A blank line precedes each group.
        mapping.yaml_set_comment_before_after_key(key, before="\n")
        return
    following_lines = ""
    previous_token = _get_trailing_token(mapping, previous_keys[-1]) if previous_keys else None
    if previous_token:
        previous_comment, _, following_lines = previous_token.value.partition("\n")
        previous_token.value = f"{previous_comment}\n"
    if comment or following_lines:
        mark = CommentMark(COMMENT_COLUMN if comment else 0)
        tokens = mapping.ca.items.setdefault(key, [None, None, None, None])
        tokens[TRAILING_TOKEN_INDEX] = CommentToken(f"{comment}\n{following_lines}", mark)


def quote_non_string_keys(text: str, *mapping_keys: str) -> tuple[str, list[str]]:
    """Quote the keys of a mapping that YAML reads as numbers, dates or booleans.

    Args:
        text: A YAML document. All else in it stays as written, and so does `007` inside quotes.
        mapping_keys: The keys that lead from the top level to the mapping.

    Returns:
        The new document, and the keys that were quoted.
    """
    mapping_node = YAML().compose(text)
    for key in mapping_keys:
        mapping_node = {name.value: value for name, value in mapping_node.value}[key]
    key_nodes = [key_node for key_node, _ in mapping_node.value]
    unquoted_nodes = [node for node in key_nodes if node.tag != "tag:yaml.org,2002:str"]
    for node in reversed(unquoted_nodes):  # An edit shifts only the offsets after it.
        text = f'{text[: node.start_mark.index]}"{node.value}"{text[node.end_mark.index :]}'
    return text, [node.value for node in unquoted_nodes]


def _get_trailing_token(mapping: CommentedMap, key: str) -> CommentToken | None:
    tokens = mapping.ca.items.get(key)
    return tokens[TRAILING_TOKEN_INDEX] if tokens else None


def _represent_none(representer: Any, _: None) -> Any:
    """Write `null`, where ruamel.yaml would leave the value empty."""
    return representer.represent_scalar("tag:yaml.org,2002:null", "null")
