"""Helpers for the `sitecustomize` that a test writes to plant a fault in the job's interpreter."""

import importlib.util
import os
import sys

_waiting = {}


class _AfterImport:
    def find_spec(self, name, path=None, target=None):
        if name not in _waiting or name in sys.modules:
            return None
        sys.meta_path.remove(self)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            sys.meta_path.insert(0, self)
        if spec is not None:
            execute = spec.loader.exec_module

            def execute_then_call(module):
                execute(module)
                for action in _waiting.pop(name, ()):
                    action(module)

            spec.loader.exec_module = execute_then_call
        return spec


sys.meta_path.insert(0, _AfterImport())


def after_import(name):
    return lambda action: _waiting.setdefault(name, []).append(action)


def rank():
    for name in ("RANK", "HOROVOD_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"):
        if name in os.environ:
            return int(os.environ[name])
    return None


def instead_of(dotted, on_rank=None):
    """Replaces a function, on one rank or all. The replacement gets the real function, then its arguments."""
    package = "horovod.torch" if dotted.startswith("horovod") else "torch"

    def register(replacement):
        @after_import(package)
        def wrap(module):
            *path, name = dotted[len(package) + 1 :].split(".")
            for part in path:
                module = getattr(module, part)
            real = getattr(module, name)

            def chosen(*args, **kwargs):
                return replacement(real, *args, **kwargs) if on_rank in (None, rank()) else real(*args, **kwargs)

            setattr(module, name, chosen)

        return replacement

    return register
