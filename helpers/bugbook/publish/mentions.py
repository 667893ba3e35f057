"""Read the code of cells for the words that may name a file, and for how each is used.

A word is a path if it is written like one ("data/a.csv", "./data"), or if the code hands it to
something that takes a path. Any other string is only a mention.
"""

import ast
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from bugbook.notebook.cells import MAGIC_LINE

LIKE_A_PATH = re.compile(r"/|\.\w+$")
WORD = re.compile(r"""[^\s"'`;&|<>()=,]+""")
# In the name of a function, a parameter or a variable: os.listdir, from_pretrained, data_dir.
TAKES_A_PATH = re.compile(
    r"(?:^|_|(?=[A-Z]))(?i:open|path|(?:list|scan|ch)?dir|directory|folder|file|filename|root"
    r"|i?glob|walk|load|read|pretrained|copytree)s?(?![a-z])"
)
PYTHON_MAGICS = ("time", "timeit", "capture", "prun")


@dataclass
class Mentions:
    paths: list[str] = field(default_factory=list)  # An f-string's fields are written as {}.
    modules: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)


def read(sources: Sequence[str]) -> Mentions:
    found = Mentions()
    nodes = [node for source in sources for node in _nodes(source)]
    used = {value for node in nodes for value in _used_as_paths(node)}
    variables = {node.id for node in used if isinstance(node, ast.Name)}
    used |= {value for node in nodes for value in _assigned(node, variables)}
    labels = {value for node in nodes for value in _labels(node)}
    never = {value for node in nodes for value in _never_opened(node)}
    for node in nodes:
        found.modules += _imported(node)
        for word in WORD.findall(_command(node)):
            (found.paths if LIKE_A_PATH.search(word) else found.others).append(word)
        if (text := _text(node)) and node not in never:
            is_path = node in used or (node not in labels and LIKE_A_PATH.search(text))
            (found.paths if is_path else found.others).append(text)
            for word in filter(LIKE_A_PATH.search, WORD.findall(text)):
                found.others.append(word.removeprefix("{}").lstrip("/"))  # As in f"{here}/a.csv".
    return found


def _nodes(source: str) -> Iterator[ast.AST]:
    """Also those of the code under a magic, and of a program that is written in a string."""
    source = source[on.end() :] if (on := MAGIC_LINE.match(source)) else source
    tree = _parsed(source)
    if not tree:
        from IPython.core.inputtransformer2 import TransformerManager  # Slow to import.

        tree = _parsed(TransformerManager().transform_cell(source))
    for node in ast.walk(tree or ast.Constant(source)):
        yield node
        match node:
            case ast.Call(ast.Attribute(attr="run_line_magic" | "run_cell_magic"), [name, *rest]):
                if _text(name) in PYTHON_MAGICS:
                    for code in map(_text, rest):
                        yield from _nodes(re.sub(r"^(-\w ?\d* +)*", "", code))
            case ast.Constant(str(text)) if tree and "import " in text:
                yield from ast.walk(_parsed(text) or ast.Pass())


def _parsed(source: str) -> ast.AST | None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return ast.parse(source)
        except (SyntaxError, ValueError):
            return None


def _text(node: ast.AST) -> str:
    if isinstance(node, ast.JoinedStr):
        return "".join(_text(part) or "{}" for part in node.values)
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def _used_as_paths(node: ast.AST) -> Sequence[ast.AST]:
    match node:
        case ast.BinOp(left, ast.Div(), right):
            return [left, right]
        case ast.keyword(str(name), value) if TAKES_A_PATH.search(name):
            return [value]
        case ast.Call(function, arguments):
            name = ast.unparse(function)
            if re.fullmatch(r"(\w+\.)?(path\.\w+|Path)", name):
                return arguments
            return arguments[:1] if TAKES_A_PATH.search(name.rpartition(".")[2]) else []
    return []


def _assigned(node: ast.AST, variables: set[str]) -> Sequence[ast.AST]:
    """The values that this statement gives to a variable that holds a path."""
    match node:
        case (
            ast.Assign([ast.Name(name)], value)
            | ast.AnnAssign(ast.Name(name), value=ast.expr() as value)
            | ast.For(ast.Name(name), value)
            | ast.comprehension(ast.Name(name), value)
        ) if name in variables or TAKES_A_PATH.search(name):
            return getattr(value, "elts", [value])
    return []


def _labels(node: ast.AST) -> Sequence[ast.AST | None]:
    """Strings that are seldom opened, even when they are written like a path."""
    match node:
        case ast.Dict(keys):
            return keys
        case ast.Call(ast.Name("print"), arguments):
            return arguments
    return []


def _never_opened(node: ast.AST) -> Sequence[ast.AST]:
    match node:
        case ast.Subscript(slice=value) | ast.Expr(value):
            return [value]
        case ast.Compare(left, _, others):
            return [left, *others]
        case ast.JoinedStr(parts):
            return parts
    return []


def _command(node: ast.AST) -> str:
    """The text of a `!` line, or of a magic such as %run or %%bash."""
    match node:
        case ast.Call(ast.Attribute(attr="system" | "getoutput"), [line]):
            return _text(line)
        case ast.Call(ast.Attribute(attr="run_line_magic" | "run_cell_magic"), [name, *rest]):
            return "" if _text(name) in PYTHON_MAGICS else " ".join(map(_text, rest))
    return ""


def _imported(node: ast.AST) -> list[str]:
    """Top-level modules. A relative import stays in a package that is carried whole."""
    match node:
        case ast.Import(aliases):
            return [alias.name.partition(".")[0] for alias in aliases]
        case ast.ImportFrom(str(name), level=0) | ast.Call(
            ast.Attribute(attr="import_module"), [ast.Constant(str(name))]
        ):
            return [name.partition(".")[0]]
    return []
