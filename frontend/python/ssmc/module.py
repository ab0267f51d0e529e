"""The nn.Module that `ssmc.compile` returns."""

from collections.abc import Callable, Iterable
from functools import cached_property, wraps
from operator import itemgetter
from typing import Any

import torch
from torch import nn
from torch.compiler import is_dynamo_compiling
from torch.nn.modules.module import register_module_module_registration_hook

from ssmc.execution.runner import Runner
from ssmc.execution.transforms import calls
from ssmc.recording.call import Model, model_state
from ssmc.state.objects import MODULE_HOOKS
from ssmc.support import levels
from ssmc.support.errors import refusal
from ssmc.support.recording_flag import is_recording

# The compiled module has none of these itself, so each look-up finds the model's.
_SHARED = (
    *("training", "_parameters", "_buffers", "_non_persistent_buffers_set", "_modules"),
    *("_state_dict_hooks", "_state_dict_pre_hooks"),
    *("_load_state_dict_pre_hooks", "_load_state_dict_post_hooks"),
)
_hooks_of = itemgetter(*MODULE_HOOKS)


def _owner_of(model: Model) -> nn.Module:
    """Returns the module that holds the state. A function gets a new one with all that it uses."""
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


def _require_same(loose: dict[str, nn.Parameter], owner: nn.Module) -> None:
    """Refuses `functional_call`, which replaces parameters in the owner but not in the function."""
    for name, parameter in loose.items():
        if owner._parameters.get(name) is not parameter:
            raise refusal(
                f"'{name}' has been replaced in the compiled module, but not in its function",
                "keep that parameter in an nn.Module, or pass it as an argument",
            )


def _passed_on(name: str, returns_self: bool = False) -> Callable[..., Any]:
    @wraps(getattr(nn.Module, name))
    def method(self: "CompiledModule", /, *args: Any, **kwargs: Any) -> Any:
        result = getattr(self._ssmc_owner, name)(*args, **kwargs)
        return self if returns_self else result

    return method


class CompiledModule(nn.Module):
    """Calls run compiled code. Parameters, buffers, submodules and attributes are the model's."""

    _ssmc_runner: Runner
    _ssmc_owner: nn.Module
    #: The parameters that a compiled function uses and that belong to no module.
    _ssmc_loose: dict[str, nn.Parameter]

    def __init__(self, model: Model, fuse: bool, _: None = None) -> None:
        """Pickles of earlier releases pass a third argument."""
        super().__init__()
        own = vars(self)
        for name in _SHARED:
            del own[name]
        owner = _owner_of(model)
        is_models = owner is model or owner is getattr(model, "__self__", None)
        own.update(_ssmc_runner=Runner(model, fuse), _ssmc_owner=owner)
        own.update(_ssmc_loose={} if is_models else dict(owner._parameters))
        if is_models and owner is not model:
            own["__wrapped__"] = model  # Callers such as `generate` inspect a method's signature.

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():  # Dynamo must call this, not trace it.
            return torch.compiler.disable(self._ssmc_runner.__call__)(args, kwargs)
        own = self.__dict__  # Attributes are slow to read where a class has `__getattr__`.
        if own["_ssmc_loose"]:
            _require_same(self._ssmc_loose, self._ssmc_owner)
        if levels.are_active() and not is_recording():
            return calls.call(self._ssmc_transformed, self._ssmc_runner.model, args, kwargs)
        return own["_ssmc_runner"](args, kwargs)

    @cached_property
    def _ssmc_transformed(self) -> Runner:
        own = self._ssmc_runner
        return type(own)(calls.under_vmaps(own.model), own.fuse, own.log)

    def _call_impl(self, *args: Any, **kwargs: Any) -> Any:
        """Skips the global hooks, which run for the model's own call and must not run twice."""
        has_hooks = any(_hooks_of(self.__dict__))
        call: Callable[..., Any] = super()._call_impl if has_hooks else self.forward
        return call(*args, **kwargs)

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
        return type(self), (runner.model, runner.fuse)

    # The model may override any of these, or have hooks that expect to be given the model.
    register_buffer = _passed_on("register_buffer")
    register_parameter = _passed_on("register_parameter")
    train = _passed_on("train", returns_self=True)
    apply = _passed_on("apply", returns_self=True)
    _apply = _passed_on("_apply", returns_self=True)
    state_dict = _passed_on("state_dict")
    load_state_dict = _passed_on("load_state_dict")
    _load_from_state_dict = _passed_on("_load_from_state_dict")


def _keep_out_of_children(parent: nn.Module, name: str, child: nn.Module | None) -> None:
    """Makes `model.forward = ssmc.compile(model.forward)` set a plain attribute. As a child, the
    compiled module would contain its parent, and the class's method would hide it."""
    if not isinstance(child, CompiledModule) or child._ssmc_owner is not parent:
        return
    if name == "forward" and uncompiled(child) is parent:
        raise refusal(
            "a compiled model cannot be its own forward, since it would call itself",
            "write model.forward = ssmc.compile(model.forward)",
        )
    # After this hook, nn.Module puts the child into the dictionary that it had before.
    vars(parent).update({name: child, "_modules": parent._modules.copy()})


register_module_module_registration_hook(_keep_out_of_children)


def uncompiled(model: Model) -> Model:
    return model._ssmc_runner.model if isinstance(model, CompiledModule) else model
