"""Checks the arguments of a rehearsed program's operators. On a GPU, a bad one gives only a late, obscure error."""

import contextlib
import functools
import importlib.machinery
import types
from typing import Any, Callable, Dict, Iterator, NamedTuple, Optional, Sequence

Report = Callable[..., None]  # takes a kind, an operator, a text, and the exception if there was one


class Problem(NamedTuple):
    kind: str
    text: str


_LOSSES = ("cross_entropy", "nll_loss")
_BY_DIMENSION = ("index_select", "gather", "scatter", "scatter_add", "scatter_reduce", "index_add", "index_copy", "index_fill", "index_reduce")  # fmt: skip
_SUBSCRIPTS = ("getitem", "setitem", "index_put")
_INDEXING = frozenset({*_LOSSES, *_BY_DIMENSION, *_SUBSCRIPTS, "embedding", "embedding_bag", "take", "masked_select", "nonzero", "sort", "unique"})  # fmt: skip
_LARGEST_INT32 = 2**31 - 1


def _argument(arguments: Sequence[Any], options: Dict[str, Any], position: int, name: str, default: Any = None) -> Any:
    return arguments[position] if position < len(arguments) else options.get(name, default)


def _outside(index: Any, least: int, size: int, noun: str, whole: str) -> Optional[Problem]:
    if index.is_floating_point():
        return Problem("dtype", f"the {noun} tensor is {index.dtype}, where whole numbers are needed")
    if not index.numel():
        return None
    low, high = int(index.min()), int(index.max())
    if high >= size:
        return Problem("index", f"{noun} {high} is outside {whole}")
    if low < least:
        return Problem("index", f"{noun} {low} is outside {whole}")
    return None


def _label_problem(arguments: Sequence[Any], options: Dict[str, Any]) -> Optional[Problem]:
    scores, labels = _argument(arguments, options, 0, "input"), _argument(arguments, options, 1, "target")
    if labels.is_floating_point() and labels.shape == scores.shape:
        return None  # class probabilities
    classes = scores.shape[min(1, scores.dim() - 1)]
    counted = labels[labels != _argument(arguments, options, 4, "ignore_index", -100)]
    return _outside(counted, 0, classes, "label", f"the {classes} classes")


def _subscript_problem(torch: Any, tensor: Any, key: Any) -> Optional[Problem]:
    dimension = 0
    for each in key if isinstance(key, tuple) else (key,):
        if each is Ellipsis or isinstance(each, (bool, list)):
            return None
        if each is None:  # adds a dimension, and uses up none
            continue
        if not isinstance(each, torch.Tensor):
            dimension += 1
        elif each.dtype in (torch.bool, torch.uint8):  # a mask
            dimension += each.dim()
        else:
            size = tensor.shape[dimension]
            problem = _outside(each, -size, size, "index", f"dimension {dimension}, of size {size}")
            if problem:
                return problem
            dimension += 1
    return None


def _index_problem(torch: Any, name: str, arguments: Sequence[Any], options: Dict[str, Any]) -> Optional[Problem]:
    if name in _LOSSES:
        return _label_problem(arguments, options)
    if name in _SUBSCRIPTS:
        return _subscript_problem(torch, arguments[0], arguments[1])
    if name in ("embedding", "embedding_bag"):
        index, table = arguments[:2] if arguments[1].is_floating_point() else arguments[1::-1]
        return _outside(index, 0, len(table), "index", f"the table's {len(table)} rows")
    if name in _BY_DIMENSION:
        dimension = _argument(arguments, options, 1, "dim")
        size = _argument(arguments, options, 0, "input").shape[dimension]
        least = -size if name == "index_fill" else 0
        return _outside(
            _argument(arguments, options, 2, "index"), least, size, "index", f"dimension {dimension}, of size {size}"
        )
    return None


def _tensors(torch: Any, values: Any) -> Iterator[Any]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, (tuple, list)) and len(value) < 16:
            yield from _tensors(torch, value)


def _find_problem(torch: Any, name: str, arguments: Any, options: Dict[str, Any]) -> Optional[Problem]:
    problem = None
    with contextlib.suppress(Exception):  # an unfamiliar form of the call is left for the operator to judge
        largest = max(tensor.numel() for tensor in _tensors(torch, [*arguments, *options.values()]))
        if largest > _LARGEST_INT32:
            problem = Problem("size", f"a tensor of {largest:,} elements, more than 32 bits can index")
        problem = _index_problem(torch, name.strip("_"), arguments, options) or problem
    return problem


def _run(
    report: Report, function: Any, name: str, problem: Optional[Problem], arguments: Any, options: Dict[str, Any]
) -> Any:
    shown = "indexing" if name.strip("_") in _SUBSCRIPTS else name
    if problem:
        report(problem.kind, shown, problem.text)  # before the call, which may kill the process
    try:
        return function(*arguments, **options)
    except Exception as error:
        if problem:
            report(problem.kind, shown, problem.text, error)
        elif isinstance(error, RuntimeError) and name != "__get__":
            report("raised", shown, "", error)
        raise


def _is_custom_operator(function: Any) -> bool:
    module = getattr(function, "__module__", None) or ""
    return module.startswith(("torch._ops.", "torch.ops.")) and not module.endswith((".aten", ".prims", ".profiler"))


def watch(torch: Any, report: Report) -> bool:
    """False for a torch before 1.13, whose operators cannot be watched."""
    mode = getattr(getattr(torch, "overrides", None), "TorchFunctionMode", None)
    if mode is None or not hasattr(torch._C, "_push_on_torch_function_stack"):
        return False

    def on_operator(_mode: Any, function: Any, _types: Any, arguments: Any = (), options: Any = None) -> Any:
        name, options = getattr(function, "__name__", ""), options or {}
        problem = None
        if _is_custom_operator(function) or name.strip("_") in _INDEXING:
            problem = _find_problem(torch, name, arguments, options)
        return _run(report, function, name, problem, arguments, options)

    type("Watching", (mode,), {"__torch_function__": on_operator})().__enter__()
    _watch_extensions(torch, report)
    return True


def _watch_extensions(torch: Any, report: Report) -> None:
    """pybind11 functions bypass torch's dispatch, so those whose signature names a Tensor are wrapped on import."""
    execute = importlib.machinery.ExtensionFileLoader.exec_module

    def watched(function: Any, name: str) -> Any:
        @functools.wraps(function)
        def check_and_run(*arguments: Any, **options: Any) -> Any:
            return _run(report, function, name, _find_problem(torch, name, arguments, options), arguments, options)

        return check_and_run

    def execute_and_wrap(loader: Any, module: Any) -> None:
        execute(loader, module)
        if module.__name__.startswith("torch."):
            return
        for name, function in list(vars(module).items()):
            if isinstance(function, types.BuiltinFunctionType) and "Tensor" in (function.__doc__ or ""):
                setattr(module, name, watched(function, f"{module.__name__}.{name}"))

    importlib.machinery.ExtensionFileLoader.exec_module = execute_and_wrap  # type: ignore[method-assign, assignment]


def watch_loaders(torch: Any, report: Report) -> None:
    create = torch.utils.data.DataLoader.__init__

    @functools.wraps(create)
    def check_and_create(loader: Any, *arguments: Any, **options: Any) -> None:
        dataset = _argument(arguments, options, 0, "dataset")
        with contextlib.suppress(Exception):  # not every data set has a length
            if len(dataset) == 0:
                report("empty", "DataLoader", f"its {type(dataset).__name__} is empty")
        create(loader, *arguments, **options)

    torch.utils.data.DataLoader.__init__ = check_and_create
