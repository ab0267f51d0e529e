"""Finds the repeated blocks of a model, and compiles each one's `forward` in place."""

import inspect
from collections import Counter
from collections.abc import Iterator
from types import MethodType
from typing import Any

from torch import nn

from ssmc.module import CompiledModule, compiled_call_of
from ssmc.state.objects import EAGER_MARK

Classes = type[nn.Module] | tuple[type[nn.Module], ...]


class CompiledForward(CompiledModule):
    """A block's `forward`, looked up in its class on each call. FSDP gives a block another class,
    and transformers checkpoints only in the `forward` of a block's present one."""

    def __init__(self, block: nn.Module, fuse: bool) -> None:
        def forward(self: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            return type(self).forward(self, *args, **kwargs)

        vars(forward)["__signature__"] = inspect.signature(type(block).forward)
        super().__init__(MethodType(forward, block), fuse)

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledForward, (self._ssmc_owner, self._ssmc_runner.fuse)


def blocks_of(model: nn.Module, classes: Classes | None) -> list[nn.Module]:
    """The outermost blocks below the model, in its order and each once."""
    counts = Counter(map(type, model.modules()))

    def is_block(parent: nn.Module, child: nn.Module) -> bool:
        if classes is not None:
            return isinstance(child, classes)
        if not _can_be_called(child) or next(child.parameters(), None) is None:
            return False
        is_basic = type(child).__module__.startswith("torch.") and not child._modules
        is_repeated = counts[type(child)] > 1 and not is_basic
        return isinstance(parent, nn.ModuleList) or (
            is_repeated and isinstance(parent, nn.Sequential | nn.ModuleDict)
        )

    def below(parent: nn.Module) -> Iterator[nn.Module]:
        for child in parent.children():
            yield from [child] if is_block(parent, child) else below(child)

    return list({id(block): block for block in below(model)}.values())


def compile_in_place(block: nn.Module, fuse: bool) -> None:
    """The block's hooks stay outside, where FSDP gathers and frees its parameters."""
    own = vars(block).get("forward")
    if compiled_call_of(block) is None and not hasattr(block, EAGER_MARK):
        vars(block)["forward"] = CompiledModule(own, fuse) if own else CompiledForward(block, fuse)


def keep_inputs_dense(model: nn.Module) -> None:
    """For inference, PyTorch's encoder would give its layers nested tensors."""
    for module in model.modules():
        if isinstance(module, nn.TransformerEncoder) and compiled_call_of(module.layers[0]):
            module.use_nested_tensor = False


def _can_be_called(module: nn.Module) -> bool:
    return getattr(module.forward, "__func__", None) is not nn.Module.forward
