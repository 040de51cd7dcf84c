"""Questions that the syntax tree answers by itself."""

import ast

_EXITS = ("exit", "_exit", "quit", "execv", "execvp", "execvpe")
_PLAIN_DECORATORS = ("record", "no_grad", "staticmethod", "inference_mode")


def is_exit(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "attr", getattr(node.func, "id", "")) in _EXITS


def may_leave(node: ast.stmt) -> bool:
    """Whether a branch, loop or `try` may skip what follows. A `raise` does not count: the job has failed then too."""
    return isinstance(node, ast.If | ast.Try | ast.For | ast.While | ast.Match) and any(
        isinstance(each, ast.Return) or is_exit(each) or getattr(each, "id", "") == "SystemExit"
        for each in ast.walk(node)
    )


def swallows_errors(node: ast.With) -> bool:
    return any(word in ast.unparse(item.context_expr) for item in node.items for word in ("suppress", "raises"))


def is_called_as_written(node: ast.FunctionDef) -> bool:
    """False under a decorator that may change its arguments, or not call it."""
    return all(any(name in ast.unparse(each) for name in _PLAIN_DECORATORS) for each in node.decorator_list)


def is_generator(node: ast.FunctionDef) -> bool:
    return any(isinstance(each, ast.Yield | ast.YieldFrom) for each in ast.walk(node))


def is_simple(node: ast.expr, name: str) -> bool:
    """Whether it is `int(name)`, or the like."""
    return ast.unparse(node) in (name, f"int({name})", f"{name}.strip()", f"int({name}.strip())")


def class_constants(node: ast.ClassDef) -> dict[str, object]:
    """Of a plain class or a dataclass. A base class, such as Enum, may make something else of them."""
    constants: dict[str, object] = {}
    for each in () if node.bases or node.keywords else node.body:
        match each:
            case (
                ast.Assign(targets=[ast.Name(id=name)], value=ast.Constant(value=value))
                | ast.AnnAssign(target=ast.Name(id=name), value=ast.Constant(value=value))
            ):
                constants[name] = value
    return constants


def names_handed_on(node: ast.AST) -> set[str]:
    """Those with which more is done than reading an attribute."""
    parts = list(ast.walk(node))
    called = {each.func for each in parts if isinstance(each, ast.Call)}
    only_read = {each.value for each in parts if isinstance(each, ast.Attribute) and each not in called}
    return {each.id for each in parts if isinstance(each, ast.Name) and each not in only_read}
