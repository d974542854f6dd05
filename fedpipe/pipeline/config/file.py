"""Reading a YAML or JSON config, with a message for errors that Snakemake hides or crashes on."""

import re
from pathlib import Path
from typing import Any

import yaml

from fedpipe.errors import FedpipeError

MAX_VALUES = 1_000_000
_LAST_ZERO = re.compile(r"\d+\.\d+0")  # in `label_map`, 345.10 is another code than 345.1
_OTHER_BASE = re.compile(r"[-+]?(0[0_]*[1-7]_*[0-7][0-7_]*|[1-9][0-9_]*(:[0-5]?[0-9])+)")


def read_config_file(path: Path) -> dict[Any, Any]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        # YAML forbids the tabs that JSON allows between its tokens.
        text = text.expandtabs() if path.suffix == ".json" else text
        mapping = yaml.load(text, _StrictLoader)
    except OSError as error:
        raise FedpipeError(f"cannot read the config {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise FedpipeError(f"{path} is not UTF-8, as Snakemake needs. Save it as that.") from error
    except RecursionError:
        raise FedpipeError(f"{path} nests too deeply, or has an alias inside itself.") from None
    except (yaml.YAMLError, ValueError) as error:  # the latter for a date that does not exist
        raise FedpipeError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(mapping, dict):
        raise FedpipeError(f"{path} must be a mapping, with keys such as `experiments`.")
    return mapping


class _StrictLoader(yaml.SafeLoader):
    def construct_document(self, node: yaml.Node) -> Any:
        _check(node, {})
        return super().construct_document(node)


def _check(node: yaml.Node, sizes: dict[yaml.Node, int]) -> int:
    """Count the values in `node`, with its aliases counted as if they were written out."""
    if node not in sizes:
        _refuse_other_bases(node)
        children = node.value if isinstance(node, yaml.SequenceNode) else []
        if isinstance(node, yaml.MappingNode):
            _refuse_repeated_keys(node)
            _refuse_false_indents(node)
            children = [child for pair in node.value for child in pair]
        sizes[node] = 1 + sum(_check(child, sizes) for child in children)
    if sizes[node] > MAX_VALUES:
        problem = f"this expands to more values than the limit, {MAX_VALUES:,}; use fewer aliases"
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
    return sizes[node]


def _refuse_other_bases(node: yaml.Node) -> None:
    """YAML reads 010 as 8 and 1:30 as 90. Refuse, as Snakemake reads the file itself."""
    if node.tag == "tag:yaml.org,2002:int" and _OTHER_BASE.fullmatch(str(node.value)):
        problem = (
            f"{node.value} would be read as {yaml.safe_load(node.value)}; write a number without "
            "leading zeros or colons, and a name in quote marks"
        )
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


def _refuse_false_indents(node: yaml.MappingNode) -> None:
    """To YAML, no-break spaces are part of a key, which so lands in an outer mapping."""
    for key, _ in () if node.flow_style else node.value:
        if isinstance(key, yaml.ScalarNode) and not key.style and key.value[:1].isspace():
            problem = f"`{key.value.strip()}` is not indented as it seems"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)


def _refuse_repeated_keys(node: yaml.MappingNode) -> None:
    """YAML's loader would silently keep the last."""
    seen = set()
    for key, _ in node.value:
        if isinstance(key, yaml.ScalarNode):
            if key.tag == "tag:yaml.org,2002:float" and _LAST_ZERO.fullmatch(key.value):
                problem = f"the key {key.value} would lose its last zero; put it in quote marks"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            if key.value in seen:
                problem = f"`{key.value}` is given twice; keep one"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
