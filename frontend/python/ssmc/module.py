"""The nn.Module that `ssmc.compile` returns."""

import inspect
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache, partial, wraps
from operator import itemgetter
from types import FunctionType, MethodType
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

import torch
from torch import nn
from torch.compiler import is_dynamo_compiling
from torch.nn.modules.module import register_module_module_registration_hook

from ssmc.execution.runner import Runner
from ssmc.execution.transforms import calls
from ssmc.methods.router import Parts, Router
from ssmc.methods.survey import is_method_of_module
from ssmc.recording.call import Model, model_state
from ssmc.state.objects import MODULE_HOOKS
from ssmc.state.places import fetched
from ssmc.support import levels
from ssmc.support.errors import Source, refusal
from ssmc.support.recording_flag import is_recording

# The compiled module has none of these itself, so each look-up finds the model's.
_SHARED = (
    *("training", "_parameters", "_buffers", "_non_persistent_buffers_set", "_modules"),
    *("_state_dict_hooks", "_state_dict_pre_hooks"),
    *("_load_state_dict_pre_hooks", "_load_state_dict_post_hooks"),
)
#: Python looks for these in the class, so the compiled module has those that the model has.
_CONTAINER_METHODS = (
    *("__len__", "__iter__", "__contains__"),
    *("__getitem__", "__setitem__", "__delitem__"),
    *("__add__", "__mul__", "__rmul__"),
)
_IN_PLACE_METHODS = ("__iadd__", "__imul__")
#: Tools read these from the module's `__dict__`, as PEFT does to note an adapter's base model.
_MIRRORED = ("name_or_path",)
#: The model's own method for each function that `_routed` has made.
_ROUTED: WeakKeyDictionary[object, MethodType] = WeakKeyDictionary()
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
    def method(self: "CompiledModule", /, *args: Any, **kwargs: Any) -> Any:
        result = getattr(self._ssmc_owner, name)(*args, **kwargs)
        return self if returns_self else result

    return wraps(getattr(nn.Module, name))(method) if hasattr(nn.Module, name) else method


def _routed(method: MethodType) -> Callable[..., Any]:
    """Makes the function behind a compiled module's form of one of the model's methods."""

    @wraps(method.__func__)
    def routed(self: "CompiledModule", /, *args: Any, **kwargs: Any) -> Any:
        result = self._ssmc_router().call_method(method, *args, **kwargs)
        return self if result is self._ssmc_runner.model else result

    _ROUTED[routed] = method
    return routed


def _is_bound_to(value: object, owner: nn.Module) -> bool:
    """Whether an attribute is a partial or a closure that serves as one of the model's methods."""
    if isinstance(value, partial):
        held = [value.func, *value.args, *value.keywords.values()]
    elif isinstance(value, FunctionType):
        held = [fetched(getattr, cell, "cell_contents") for cell in value.__closure__ or ()]
    else:
        return False
    return any(x is owner or (type(x) is MethodType and x.__self__ is owner) for x in held)


def _signature_of(model: Model) -> inspect.Signature | None:
    """That of the model's call, with a first parameter for `self`."""
    try:
        signature = inspect.signature(model.forward if isinstance(model, nn.Module) else model)
    except ValueError:  # Built-in functions have none.
        return None
    first = inspect.Parameter("_compiled", inspect.Parameter.POSITIONAL_ONLY)
    return signature.replace(parameters=[first, *signature.parameters.values()])


class _Forward:
    """Gives a bound `forward` with the model's signature. Accelerate rebinds its function."""

    def __get__(self, compiled: "CompiledModule | None", kind: type) -> Callable[..., Any]:
        def forward(self: "CompiledModule", /, *args: Any, **kwargs: Any) -> Any:
            return self._ssmc_forward(*args, **kwargs)

        if compiled is None:
            if models := getattr(kind, "_ssmc_class", None):
                vars(forward)["__signature__"] = inspect.signature(models.forward)
            return forward
        if not (is_dynamo_compiling() or is_recording()):
            vars(forward)["__signature__"] = _signature_of(compiled._ssmc_runner.model)
        return MethodType(forward, compiled)


_FORWARD_CODE = _Forward().__get__(None, object).__code__


class CompiledModule(nn.Module):
    """Calls run compiled code. Parameters, buffers, submodules and attributes are the model's."""

    _ssmc_runner: Runner
    _ssmc_owner: nn.Module
    #: The parameters that a compiled function uses and that belong to no module.
    _ssmc_loose: dict[str, nn.Parameter]
    _ssmc_parts: Parts

    def __new__(cls, model: Model | None = None, *_: Any, **__: Any) -> "CompiledModule":
        base: type = cls
        kind: type = type(model)
        return object.__new__(_class_for(base, kind) if isinstance(model, nn.Module) else cls)

    def __init__(self, model: Model, fuse: bool, _: None = None) -> None:
        """Pickles of earlier releases pass a third argument."""
        super().__init__()
        own = vars(self)
        for name in _SHARED:
            del own[name]
        owner = _owner_of(model)
        is_models = owner is model or owner is getattr(model, "__self__", None)
        own.update(_ssmc_runner=Runner(model, fuse), _ssmc_owner=owner, _ssmc_parts=Parts())
        own.update(_ssmc_loose={} if is_models else dict(owner._parameters))
        if owner is model:
            own.update({name: vars(owner)[name] for name in _MIRRORED if name in vars(owner)})
        if is_models and owner is not model:
            own["__wrapped__"] = model  # Callers such as `generate` inspect a method's signature.

    forward = _Forward()

    def _ssmc_forward(self, /, *args: Any, **kwargs: Any) -> Any:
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

    def _ssmc_router(self) -> Router:
        return Router(self, calls_owner=self._ssmc_runner.model is self._ssmc_owner)

    def _ssmc_is_wrapped(self) -> bool:
        return "forward" in vars(self) or any(_hooks_of(vars(self)))

    def _ssmc_costly_lines(self) -> frozenset[Source]:
        return self._ssmc_runner.log.costly_lines

    def _ssmc_part(self, model: Model) -> Model:
        """Compiles a submodule or a method, whose recordings count as this module's."""
        own, part = self._ssmc_runner, CompiledModule(model, self._ssmc_runner.fuse)
        part._ssmc_runner = type(own)(model, own.fuse, own.log)
        return part

    def _call_impl(self, /, *args: Any, **kwargs: Any) -> Any:
        """Skips the global hooks, which run for the model's own call and must not run twice."""
        own = self.__dict__
        if any(_hooks_of(own)):
            with_hooks: Callable[..., Any] = super()._call_impl
            return with_hooks(*args, **kwargs)
        return (own.get("forward") or self._ssmc_forward)(*args, **kwargs)

    @property
    def __class__(self) -> type:
        """`isinstance` goes by this too, so the compiled module passes for one of the model's."""
        runner = self.__dict__.get("_ssmc_runner")
        return type(runner.model if runner and isinstance(runner.model, nn.Module) else self)

    @__class__.setter
    def __class__(self, kind: type) -> None:
        *mixins, base = kind.__bases__
        if mixins and base is self.__class__:  # FSDP's methods need the module that it was given.
            own = type(self)
            members = {"_ssmc_base": getattr(own, "_ssmc_base", own)}
            vars(object)["__class__"].__set__(self, type(kind.__name__, (*mixins, own), members))
        else:
            self._ssmc_owner.__class__ = kind

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("__", "_ssmc_")):
            raise AttributeError(name)
        owner = self._ssmc_owner
        if is_dynamo_compiling() or is_recording():
            return getattr(owner, name)
        if isinstance(getattr(type(owner), name, None), property):
            value = self._ssmc_drive(getattr, owner, name)
        else:
            value = getattr(owner, name)
        if is_method_of_module(value):
            known = self._ssmc_parts.routed  # With one function, two look-ups give equal methods.
            return MethodType(known.get(value) or known.setdefault(value, _routed(value)), self)
        if _is_bound_to(value, owner):
            return wraps(value)(partial(self._ssmc_drive, value))
        return value

    def _ssmc_drive(self, function: Model, /, *args: Any, **kwargs: Any) -> Any:
        return self._ssmc_router().drive(function, *args, **kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        own = vars(self)
        function = value.__func__ if type(value) is MethodType and value.__self__ is self else None
        if name == "__class__":
            object.__setattr__(self, name, value)
        elif name == "forward" and getattr(function, "__code__", None) is _FORWARD_CODE:
            own.pop(name, None)  # A tool puts back what it had replaced.
        elif function in _ROUTED and not hasattr(type(self), name):
            own.pop(name, None)
            setattr(self._ssmc_owner, name, _ROUTED[function])
        elif function or name in own or hasattr(type(self), name):
            own[name] = value  # The model must not come to hold its compiled module.
            if name in _MIRRORED:
                setattr(self._ssmc_owner, name, value)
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
        return getattr(type(self), "_ssmc_base", type(self)), (runner.model, runner.fuse)

    def _replicate_for_data_parallel(self) -> NoReturn:
        raise refusal(
            "nn.DataParallel cannot copy a compiled module to each GPU",
            "use DistributedDataParallel, with one process for each GPU",
        )

    # The model may override any of these, or have hooks that expect to be given the model.
    register_buffer = _passed_on("register_buffer")
    register_parameter = _passed_on("register_parameter")
    train = _passed_on("train", returns_self=True)
    eval = _passed_on("eval", returns_self=True)
    to = _passed_on("to", returns_self=True)
    cpu = _passed_on("cpu", returns_self=True)
    cuda = _passed_on("cuda", returns_self=True)
    half = _passed_on("half", returns_self=True)
    bfloat16 = _passed_on("bfloat16", returns_self=True)
    float = _passed_on("float", returns_self=True)
    double = _passed_on("double", returns_self=True)
    requires_grad_ = _passed_on("requires_grad_", returns_self=True)
    zero_grad = _passed_on("zero_grad")
    apply = _passed_on("apply", returns_self=True)
    _apply = _passed_on("_apply", returns_self=True)
    state_dict = _passed_on("state_dict")
    load_state_dict = _passed_on("load_state_dict")
    _load_from_state_dict = _passed_on("_load_from_state_dict")


@lru_cache(maxsize=256)
def _class_for(base: type, kind: type) -> type:
    """Has the name of the model's class, which tools use in keys, and its container methods."""
    members = {name: _passed_on(name) for name in _CONTAINER_METHODS if hasattr(kind, name)}
    members |= {name: _passed_on(name, True) for name in _IN_PLACE_METHODS if hasattr(kind, name)}
    return type(kind.__name__, (base,), {**members, "_ssmc_base": base, "_ssmc_class": kind})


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


def compiled_call_of(module: object) -> CompiledModule | None:
    """The module itself if it is compiled, or else its `forward` if that is."""
    candidates = module, getattr(module, "__dict__", {}).get("forward")
    return next((each for each in candidates if isinstance(each, CompiledModule)), None)
