"""The nn.Module that `ssmc.compile` returns."""

from collections.abc import Callable, Iterable
from typing import Any, Self

import torch
from torch import nn

from ssmc.call import Model, model_state
from ssmc.runner import Runner

# The compiled module has none of these itself, so each look-up finds the model's.
_SHARED = (
    *("training", "_parameters", "_buffers", "_non_persistent_buffers_set", "_modules"),
    *("_state_dict_hooks", "_state_dict_pre_hooks"),
    *("_load_state_dict_pre_hooks", "_load_state_dict_post_hooks"),
)


def _owner_of(model: Model) -> nn.Module:
    """The module that holds the state. A function gets a new one, over all that it reaches."""
    owner = model if isinstance(model, nn.Module) else getattr(model, "__self__", None)
    if isinstance(owner, nn.Module):
        return owner
    owner, state = nn.Module(), model_state(model)

    def free(path: str) -> str:
        name = path.replace(".", "_") or "model"
        while hasattr(owner, name):
            name += "_"
        return name

    for path, module in state.modules.values():
        if module not in owner.modules():
            owner.add_module(free(path), module)
    registered = {id(parameter) for parameter in owner.parameters()}
    for path, tensor in zip(state.tensor_names, state.tensors, strict=True):
        if isinstance(tensor, nn.Parameter) and id(tensor) not in registered:
            owner.register_parameter(free(path), tensor)
    return owner


class CompiledModule(nn.Module):
    """Calls run compiled code. Parameters, buffers, submodules and attributes are the model's."""

    _ssmc_runner: Runner
    _ssmc_owner: nn.Module

    def __init__(self, model: Model, fuse: bool, emulated_arch: str | None = None) -> None:
        super().__init__()
        own = vars(self)
        for name in _SHARED:
            del own[name]
        own.update(_ssmc_runner=Runner(model, fuse, emulated_arch), _ssmc_owner=_owner_of(model))

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():  # It is to call this as it is, not trace it.
            return torch.compiler.disable(self._ssmc_runner.__call__)(args, kwargs)
        return self._ssmc_runner(args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._ssmc_owner, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self) or hasattr(type(self), name):
            vars(self)[name] = value
        else:
            setattr(self._ssmc_owner, name, value)

    def __delattr__(self, name: str) -> None:
        if vars(self).pop(name, self) is self:
            delattr(self._ssmc_owner, name)

    def __dir__(self) -> Iterable[str]:
        return {*object.__dir__(self), *dir(self._ssmc_owner)}

    def __repr__(self) -> str:
        return f"ssmc.compile({self._ssmc_runner.model!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy compiles again, from the kernel cache."""
        runner = self._ssmc_runner
        return type(self), (runner.model, runner.fuse, runner.emulated_arch)

    # The model may override any of these, or have hooks that expect to be given the model.

    def train(self, mode: bool = True) -> Self:
        self._ssmc_owner.train(mode)
        return self

    def apply(self, fn: Callable[[nn.Module], None]) -> Self:
        self._ssmc_owner.apply(fn)
        return self

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        self._ssmc_owner._apply(*args, **kwargs)
        return self

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self._ssmc_owner.state_dict(*args, **kwargs)

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self._ssmc_owner.load_state_dict(*args, **kwargs)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._ssmc_owner._load_from_state_dict(*args, **kwargs)


def uncompiled(model: Model) -> Model:
    return model._ssmc_runner.model if isinstance(model, CompiledModule) else model
