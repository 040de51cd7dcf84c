"""$(( … )), (( … )) and let, as far as they read like Python's."""

import ast
import operator
import re
from collections.abc import Callable

from launchcheck.plan.context import unknown
from launchcheck.plan.shell.state import State

_LONGEST = 200
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: lambda a, b: int(a / b),
    ast.Mod: lambda a, b: a - b * int(a / b), ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt,
    ast.GtE: operator.ge, ast.Eq: operator.eq, ast.NotEq: operator.ne,
}  # fmt: skip
_ASSIGNS = re.compile(r"\+\+|--|(?<![=!<>])=(?!=)|<<=|>>=")


def calculate(text: str, state: State) -> int | None:
    """`text` has had its $ expanded. A variable that it may assign and that cannot be worked out becomes unknown."""
    step = re.fullmatch(r"\s*(?:([A-Za-z_]\w*)\s*(\+\+|--)|(\+\+|--)\s*([A-Za-z_]\w*))\s*", text[:_LONGEST])
    if step:
        name, sign = step[1] or step[4], (step[2] or step[3])[0]
        before, after = calculate(name, state), calculate(f"{name} {sign}= 1", state)
        return before if step[1] else after
    assignment = re.fullmatch(r"\s*([A-Za-z_]\w*)\s*([-+*/%]?)=(?!=)(.*)", text, re.DOTALL)
    if assignment:
        name, sign, right = assignment.groups()
        value = calculate(f"{name} {sign} ({right})" if sign else right, state)
        state.assign(name, unknown(name) if value is None else str(value))
        return value
    if _ASSIGNS.search(text):
        for name in re.findall(r"[A-Za-z_]\w*", text):
            state.assign(name, unknown(name))
        return None
    try:
        return _value(ast.parse(text.strip(), mode="eval").body, state) if len(text) <= _LONGEST else None
    except (SyntaxError, ValueError, KeyError, ArithmeticError):
        return None


def _value(node: ast.expr, state: State) -> int:
    match node:
        case ast.Constant(value=int(number)):
            return number
        case ast.Name():
            text = state.lookup(node.id) or "0"
            if re.fullmatch(r"-?(0|[1-9][0-9]{0,14})", text):  # bash reads 010 as octal
                return int(text)
        case ast.UnaryOp(op=ast.USub()):
            return -_value(node.operand, state)
        case ast.BinOp(left=left, op=sign, right=right) | ast.Compare(left=left, ops=[sign], comparators=[right]):
            result = int(_OPERATORS[type(sign)](_value(left, state), _value(right, state)))
            if abs(result) < 2**53:
                return result
    raise ValueError
