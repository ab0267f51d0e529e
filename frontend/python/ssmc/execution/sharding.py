"""FSDP gathers and frees parameters in a module's hooks, which therefore cannot be recorded."""

from torch import nn

from ssmc.recording.call import Model
from ssmc.state.snapshot import Snapshot
from ssmc.support.errors import refusal


def is_of_fsdp(kind: type) -> bool:
    packages = "torch.distributed.fsdp.", "torch.distributed._composable."
    return any(str(base.__module__).startswith(packages) for base in kind.__mro__)


def require_unsharded(model: Model, state: Snapshot) -> None:
    """A module's method may be recorded, since that module's own hooks run outside it."""
    owner = getattr(model, "__self__", model)
    held = (module for _, module in state.modules.values())
    for module in owner.modules() if isinstance(owner, nn.Module) else held:
        if is_of_fsdp(type(module)) and (module is not owner or owner is model):
            raise refusal(
                f"{type(module).__name__} is sharded, and FSDP cannot run inside compiled code",
                "compile what FSDP wraps instead, as ssmc.compile_blocks(model) does",
            )
