"""Makes small wrong edits to the logic inside functions. The wording of messages is left alone."""

import ast
import copy
import textwrap
from pathlib import Path
from typing import NamedTuple

SWAPPED_OPERATORS = {
    ast.Lt: ast.LtE,
    ast.LtE: ast.Lt,
    ast.Gt: ast.GtE,
    ast.GtE: ast.Gt,
    ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq,
    ast.Is: ast.IsNot,
    ast.IsNot: ast.Is,
    ast.In: ast.NotIn,
    ast.NotIn: ast.In,
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.Div,
    ast.Div: ast.Mult,
}
SWAPPED_CALLS = {"any": "all", "all": "any", "min": "max", "max": "min"}
SWAPPED_CALLS |= {"fail": "warning", "inconclusive": "warning", "warning": "fail"}


NO_BRACKETS = str.maketrans("()", "  ")


class Mutant(NamedTuple):
    path: Path
    function: ast.FunctionDef
    original: ast.AST
    replacement: ast.AST

    def __str__(self):
        """The edit in words that stay the same when lines move, as in `file function: a «< => <=» b`."""
        before, after = (ast.unparse(node).translate(NO_BRACKETS).split() for node in (self.original, self.replacement))
        start = _shared(before, after)
        end = _shared(before[start:][::-1], after[start:][::-1])
        old, new = (
            textwrap.shorten(" ".join(words[start : len(words) - end]), 60, placeholder=" …")
            for words in (before, after)
        )
        edit = " ".join([*before[:start][-2:], f"«{old} => {new}»", *before[len(before) - end :][:2]])
        return f"{self.path.parent.name}/{self.path.name} {self.function.name}: {edit}"

    def code(self):
        """The function's code with the edit made."""

        class Edit(ast.NodeTransformer):
            def visit(_, node):
                same = type(node) is type(self.original) and place(node) == place(self.original)
                return ast.copy_location(copy.copy(self.replacement), node) if same else _.generic_visit(node)

        return compiled(self.path, Edit())[self.key]

    @property
    def key(self):
        return self.function.name, min(node.lineno for node in (self.function, *self.function.decorator_list))


def _shared(first, second):
    return next(
        (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), min(len(first), len(second))
    )


def mutants(path):
    tree = ast.parse(path.read_text())
    members = [inner for node in tree.body for inner in (node.body if isinstance(node, ast.ClassDef) else [node])]
    for function in (node for node in members if isinstance(node, ast.FunctionDef)):
        for node in (node for statement in function.body for node in _logic(statement)):
            yield from (Mutant(path, function, node, replacement) for replacement in _edits(node))


def _logic(node):
    if not isinstance(node, ast.JoinedStr):
        yield node
        for name, value in ast.iter_fields(node):
            children = value if isinstance(value, list) else [value]
            if name not in ("annotation", "returns"):
                yield from (inner for child in children if isinstance(child, ast.AST) for inner in _logic(child))


def _edits(node):
    def changed(**fields):
        edited = copy.copy(node)
        vars(edited).update(fields)
        return edited

    if isinstance(node, ast.Compare) and type(node.ops[0]) in SWAPPED_OPERATORS:
        yield changed(ops=[SWAPPED_OPERATORS[type(node.ops[0])](), *node.ops[1:]])
    elif isinstance(node, ast.BinOp) and type(node.op) in SWAPPED_OPERATORS:
        yield changed(op=SWAPPED_OPERATORS[type(node.op)]())
    elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        yield node.operand
    elif isinstance(node, ast.BoolOp) and not isinstance(node.values[-1], ast.Constant):  # `x or 0` is no logic
        for dropped in node.values:
            rest = [value for value in node.values if value is not dropped]
            yield changed(values=rest) if len(rest) > 1 else rest[0]
    elif isinstance(node, ast.IfExp):
        yield from (node.body, node.orelse)
    elif isinstance(node, ast.Call) and getattr(node.func, "id", None) in SWAPPED_CALLS:
        yield changed(func=ast.Name(SWAPPED_CALLS[node.func.id], ast.Load()))
    elif isinstance(node, ast.Dict) and len(node.keys) > 2:
        for at in range(len(node.keys)):
            yield changed(keys=node.keys[:at] + node.keys[at + 1 :], values=node.values[:at] + node.values[at + 1 :])


def place(node):
    return tuple(getattr(node, name, None) for name in ("lineno", "col_offset", "end_lineno", "end_col_offset"))


def parts(node):
    """An expression, and the conditions that it is made of."""
    if isinstance(node, ast.BoolOp):
        return [node, *(part for value in node.values for part in parts(value))]
    if isinstance(node, ast.UnaryOp | ast.IfExp):
        return [node, *parts(node.test if isinstance(node, ast.IfExp) else node.operand)]
    return [node]


def watched_code(path):
    """Each function's code, with everything that may be edited passed through `SEEN(place, value)`."""
    places = {place(part) for mutant in mutants(path) for part in parts(mutant.original)}

    class Watch(ast.NodeTransformer):
        def visit(self, node):
            node = self.generic_visit(node)
            if not isinstance(node, ast.expr) or place(node) not in places:
                return node
            return ast.Call(ast.Name("SEEN", ast.Load()), [ast.Constant((str(path), place(node))), node], [])

    return compiled(path, Watch())


def compiled(path, transformer):
    module = compile(ast.fix_missing_locations(transformer.visit(ast.parse(path.read_text()))), path, "exec")
    return {(code.co_name, code.co_firstlineno): code for code in _code_objects(module)}


def _code_objects(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, type(code)):
            yield from _code_objects(constant)
