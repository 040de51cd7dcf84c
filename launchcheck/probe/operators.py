"""Looks at what a rehearsed program gives its operators, before a kernel can turn it into a late and obscure error."""

import contextlib
import functools
import importlib.machinery
import types
from typing import Any, Callable, Dict, Iterator, Optional, Sequence, Tuple

See = Callable[..., None]  # kind, operator, text, and the exception if there was one
Problem = Optional[Tuple[str, str]]

_LOSSES = ("cross_entropy", "nll_loss")
_BY_DIMENSION = ("index_select", "gather", "scatter", "scatter_add", "scatter_reduce", "index_add", "index_copy", "index_fill", "index_reduce")  # fmt: skip
_SUBSCRIPTS = ("getitem", "setitem", "index_put")
_INDEXING = frozenset({*_LOSSES, *_BY_DIMENSION, *_SUBSCRIPTS, "embedding", "embedding_bag", "take", "masked_select", "nonzero", "sort", "unique"})  # fmt: skip
_LARGEST_INT32 = 2**31 - 1


def _argument(arguments: Sequence[Any], options: Dict[str, Any], position: int, name: str, default: Any = None) -> Any:
    return arguments[position] if position < len(arguments) else options.get(name, default)


def _outside(index: Any, least: int, size: int, noun: str, whole: str) -> Problem:
    if index.is_floating_point():
        return "dtype", f"the {noun} tensor is {index.dtype}, where whole numbers are needed"
    low, high = (int(index.min()), int(index.max())) if index.numel() else (least, least - 1)
    return (
        ("index", f"{noun} {high if high >= size else low} is outside {whole}") if high >= size or low < least else None
    )


def _label_problem(arguments: Sequence[Any], options: Dict[str, Any]) -> Problem:
    scores, labels = _argument(arguments, options, 0, "input"), _argument(arguments, options, 1, "target")
    if labels.is_floating_point() and labels.shape == scores.shape:
        return None  # class probabilities
    classes = scores.shape[min(1, scores.dim() - 1)]
    counted = labels[labels != _argument(arguments, options, 4, "ignore_index", -100)]
    return _outside(counted, 0, classes, "label", f"the {classes} classes")


def _subscript_problem(torch: Any, tensor: Any, key: Any) -> Problem:
    dimension = 0
    for each in key if isinstance(key, tuple) else (key,):
        is_tensor = isinstance(each, torch.Tensor)
        if each is Ellipsis or isinstance(each, (bool, list)):
            return None
        if is_tensor and each.dtype not in (torch.bool, torch.uint8):
            size = tensor.shape[dimension]
            problem = _outside(each, -size, size, "index", f"dimension {dimension}, of size {size}")
            if problem:
                return problem
        dimension += 0 if each is None else each.dim() if is_tensor and each.dtype in (torch.bool, torch.uint8) else 1
    return None


def _index_problem(torch: Any, name: str, arguments: Sequence[Any], options: Dict[str, Any]) -> Problem:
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


def _run(torch: Any, see: See, function: Any, name: str, looks: bool, arguments: Any, options: Dict[str, Any]) -> Any:
    problem: Problem = None
    if looks:
        with contextlib.suppress(Exception):  # a form of the call that is not known here is the operator's to judge
            largest = max(tensor.numel() for tensor in _tensors(torch, [*arguments, *options.values()]))
            if largest > _LARGEST_INT32:
                problem = "size", f"a tensor of {largest:,} elements, more than 32 bits can index"
            problem = _index_problem(torch, name.strip("_"), arguments, options) or problem
    shown = "indexing" if name.strip("_") in _SUBSCRIPTS else name
    if problem:
        see(problem[0], shown, problem[1])  # now, in case the process does not survive it
    try:
        return function(*arguments, **options)
    except Exception as error:
        if problem or (isinstance(error, RuntimeError) and name != "__get__"):
            see(problem[0] if problem else "raised", shown, problem[1] if problem else "", error)
        raise


def watch(torch: Any, see: See) -> bool:
    """False for a torch before 1.13, whose operators cannot be watched."""
    mode = getattr(getattr(torch, "overrides", None), "TorchFunctionMode", None)
    if mode is None or not hasattr(torch._C, "_push_on_torch_function_stack"):
        return False

    def on_operator(_mode: Any, function: Any, _types: Any, arguments: Any = (), options: Any = None) -> Any:
        name, home = getattr(function, "__name__", ""), getattr(function, "__module__", None) or ""
        is_extension = home.startswith(("torch._ops.", "torch.ops.")) and not home.endswith(
            (".aten", ".prims", ".profiler")
        )
        return _run(torch, see, function, name, is_extension or name.strip("_") in _INDEXING, arguments, options or {})

    type("Watching", (mode,), {"__torch_function__": on_operator})().__enter__()
    _watch_extensions(torch, see)
    return True


def _watch_extensions(torch: Any, see: See) -> None:
    """A pybind11 function bypasses torch's dispatch, and names Tensor in its signature."""
    execute = importlib.machinery.ExtensionFileLoader.exec_module

    def watched(function: Any, name: str) -> Any:
        return functools.wraps(function)(
            lambda *arguments, **options: _run(torch, see, function, name, True, arguments, options)
        )

    def execute_and_wrap(loader: Any, module: Any) -> None:
        execute(loader, module)
        for name, function in list(vars(module).items()) if not module.__name__.startswith("torch.") else ():
            if isinstance(function, types.BuiltinFunctionType) and "Tensor" in (function.__doc__ or ""):
                setattr(module, name, watched(function, f"{module.__name__}.{name}"))

    importlib.machinery.ExtensionFileLoader.exec_module = execute_and_wrap  # type: ignore[method-assign, assignment]


def watch_loaders(torch: Any, see: See) -> None:
    create = torch.utils.data.DataLoader.__init__

    @functools.wraps(create)
    def look_and_create(loader: Any, *arguments: Any, **options: Any) -> None:
        dataset = _argument(arguments, options, 0, "dataset")
        with contextlib.suppress(Exception):  # not every data set has a length
            if len(dataset) == 0:
                see("empty", "DataLoader", f"its {type(dataset).__name__} is empty")
        create(loader, *arguments, **options)

    torch.utils.data.DataLoader.__init__ = look_and_create
