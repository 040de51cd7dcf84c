"""Questions that the syntax tree answers by itself."""

import ast
import re
from collections.abc import Iterator, Sequence

_TELLS_RANKS_APART = re.compile("(?<!local_)rank|is_(main|master|global_zero)|master_process", re.IGNORECASE)


def own_nodes(body: Sequence[ast.AST]) -> Iterator[ast.AST]:
    """All but what lies in the functions and classes that it defines."""
    waiting = list(body)
    while waiting:
        yield (node := waiting.pop())
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | ast.ClassDef):
            waiting += ast.iter_child_nodes(node)


def runs_later(node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> bool:
    """Whether a call only makes a generator or a coroutine."""
    body = node.body if isinstance(node.body, list) else [node.body]
    return isinstance(node, ast.AsyncFunctionDef) or any(
        isinstance(each, ast.Yield | ast.YieldFrom) for each in own_nodes(body)
    )


def declarations(node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> list[ast.Global | ast.Nonlocal]:
    body = node.body if isinstance(node.body, list) else []
    return [each for each in own_nodes(body) if isinstance(each, ast.Global | ast.Nonlocal)]


def never_changes(test: ast.expr) -> bool:
    """Whether a condition is the same whenever it is asked, whatever else the program does."""
    match test:
        case ast.UnaryOp(op=ast.Not()):
            return never_changes(test.operand)
        case ast.Compare(left=ast.Name(id="__name__")) | ast.Compare(comparators=[ast.Name(id="__name__")]):
            return True
        case ast.Constant() | ast.Name(id="TYPE_CHECKING") | ast.Attribute(attr="TYPE_CHECKING"):
            return True
    return isinstance(test, ast.Call) and getattr(test.func, "attr", "") == "is_available"


def asks_for_the_rank(test: ast.expr) -> bool:
    names = (getattr(each, "attr", None) or getattr(each, "id", "") for each in ast.walk(test))
    texts = (str(each.value) for each in ast.walk(test) if isinstance(each, ast.Constant) and type(each.value) is str)
    return any(map(_TELLS_RANKS_APART.search, [*names, *texts]))


def is_for_ctrl_c(handler: ast.ExceptHandler) -> bool:
    return getattr(handler.type, "id", "") == "KeyboardInterrupt"


def raises_ctrl_c(node: ast.Raise) -> bool:
    return getattr(getattr(node.exc, "func", node.exc), "id", "") == "KeyboardInterrupt"


def lets_errors_through(node: ast.Try) -> bool:
    """Whether an error in its body still ends the program, as far as the handlers' own lines show."""
    jumps = (ast.Return, ast.Break, ast.Continue)
    if any(isinstance(each, jumps) for each in own_nodes([*node.handlers, *node.finalbody])):
        return False
    return all(is_for_ctrl_c(handler) or _fails(handler.body[-1]) for handler in node.handlers)


def expects_missing_files(node: ast.Try) -> bool:
    """Whether a handler names that error, and goes on after it."""
    return any(_catches_a_missing_file(handler) and not _may_give_up(handler) for handler in node.handlers)


def suppresses_missing_files(manager: ast.expr) -> bool:
    match manager:
        case ast.Call(func=ast.Name(id="suppress") | ast.Attribute(attr="suppress"), args=errors):
            return _name_a_missing_file(errors)
    return False


def _catches_a_missing_file(handler: ast.ExceptHandler) -> bool:
    return _name_a_missing_file(handler.type.elts if isinstance(handler.type, ast.Tuple) else [handler.type])


def _name_a_missing_file(errors: Sequence[ast.expr | None]) -> bool:
    return any(getattr(error, "id", "") in ("FileNotFoundError", "OSError", "IOError") for error in errors)


def _may_give_up(handler: ast.ExceptHandler) -> bool:
    nodes = list(own_nodes(handler.body))
    names = {getattr(each, "attr", None) or getattr(each, "id", None) for each in nodes}
    return ast.Raise in map(type, nodes) or not names.isdisjoint(("exit", "_exit", "quit"))


def _fails(node: ast.stmt) -> bool:
    match node:
        case ast.Expr(value=ast.Call(func=ast.Attribute(attr="exit"), args=[ast.Constant(value=int(status))])):
            return 0 < status < 256
    return isinstance(node, ast.Raise) and node.exc is None
