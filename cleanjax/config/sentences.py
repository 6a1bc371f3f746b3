"""The sentence that stands under each setting in its source."""

import ast
import inspect
from functools import cache
from itertools import pairwise
from pathlib import Path


def sentences(args_class: type) -> dict[str, str]:
    found: dict[str, str] = {}
    for owner in reversed(args_class.__mro__[:-1]):
        found |= _in_file(Path(inspect.getfile(owner))).get(owner.__name__, {})
    return found


@cache
def _in_file(path: Path) -> dict[str, dict[str, str]]:
    classes: dict[str, dict[str, str]] = {}
    for node in ast.parse(path.read_bytes()).body:
        for pair in pairwise(node.body) if isinstance(node, ast.ClassDef) else ():
            match node, pair:
                case ast.ClassDef(owner), (ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(sentence)))):
                    classes.setdefault(owner, {})[name] = " ".join(sentence.split())
    return classes
