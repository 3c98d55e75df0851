"""YAML that runs no code, loses no key, and cannot expand beyond reason."""

from pathlib import Path
from typing import Any

import yaml

from raydet.errors import UserError
from raydet.files import read_text

MAX_BYTES = 1 << 20
MAX_VALUES = 200_000  # with every alias written out


def read_yaml(path: Path, as_text: bool = False) -> Any:
    return parse_yaml(read_text(path, MAX_BYTES), str(path), as_text)


def parse_yaml(text: str, source: str, as_text: bool = False) -> Any:
    """With `as_text`, every value is a string, so that a class called `no` or `007` keeps its name."""
    try:
        loader = (yaml.BaseLoader if as_text else yaml.SafeLoader)(text)
        if (root := loader.get_single_node()) is None:
            return None
        _count(root, {})
        return loader.construct_document(root)
    except RecursionError:
        raise UserError(f"{source}: correct the YAML: it holds itself, or is nested too deeply.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise UserError(f"{source}: correct the YAML: {error}") from None


def as_yaml(tree: Any) -> str:
    return yaml.safe_dump(tree, sort_keys=False, allow_unicode=True)


def _count(node: yaml.Node, known: dict[int, int]) -> int:
    """The values below a node, which is checked on the way."""
    if id(node) not in known:
        children = node.value if isinstance(node, yaml.SequenceNode) else []
        if isinstance(node, yaml.MappingNode):
            _refuse_doubled_keys(node)
            children = [child for pair in node.value for child in pair]
        known[id(node)] = 1 + sum(_count(child, known) for child in children)
        if known[id(node)] > MAX_VALUES:
            raise ValueError(f"its aliases expand to over {MAX_VALUES:,} values. Use fewer.")
    return known[id(node)]


def _refuse_doubled_keys(node: yaml.MappingNode) -> None:
    """PyYAML keeps the last of two equal keys, which would drop a pasted member without a word."""
    seen = set()
    for key, _ in node.value:
        if isinstance(key, yaml.ScalarNode):
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
            seen.add(key.value)
