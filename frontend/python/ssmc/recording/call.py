"""One call of a model: what is called, with what, and under which of PyTorch's switches."""

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.distributed as dist
from torch._functorch import eager_transforms
from torch.overrides import TorchFunctionMode

from ssmc.recording.autograd.checkpoints import Recompiler
from ssmc.state.objects import are_bare_tensors
from ssmc.state.snapshot import ModelSnapshot, Sites, Snapshot
from ssmc.support.modes import autocast_dtype, convolves_in_tf32, default_device, entered, uses_tf32

Model = Callable[..., Any]


@dataclass
class Call:
    model: Model
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    #: The function modes that the caller has entered.
    modes: Sequence[TorchFunctionMode] = ()
    #: The attributes, by class, that the arguments' snapshot must follow. Recordings add to this.
    opened: dict[type, frozenset[str]] | None = None
    #: Compiles what backward has to repeat of a checkpoint. Only a call that will run has one.
    recompiler: Recompiler | None = None

    def run(self) -> Any:
        with entered(self.modes):
            return self.model(*self.args, **self.kwargs)

    def argument_names(self) -> list[str]:
        """What the model's signature calls the positional arguments."""
        function = self.model.forward if isinstance(self.model, torch.nn.Module) else self.model
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except ValueError:  # Built-in functions have no signature.
            parameters = []
        names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        return [names[i] if i < len(names) else f"args.{i}" for i in range(len(self.args))]

    def arguments(self, names: Sequence[str] | None = None) -> Snapshot:
        """Takes the arguments' snapshot. The order of its tensors does not depend on `names`."""
        keys = names or map(str, range(len(self.args)))
        roots = {**dict(zip(keys, self.args, strict=True)), **self.kwargs}
        return Snapshot({**roots, "<modes>": tuple(self.modes)}, self.opened)

    def with_arguments(self, snapshot: Snapshot) -> "Call":
        """The call with the arguments that are now the roots of `snapshot`."""
        args = [snapshot.roots[str(position)] for position in range(len(self.args))]
        return replace(self, args=args, kwargs={key: snapshot.roots[key] for key in self.kwargs})

    def argument_tensors(self) -> tuple[Hashable, list[torch.Tensor], Snapshot | None]:
        """Returns the arguments' key, tensors and snapshot. Plain tensors need no snapshot."""
        args = self.args
        if not (self.kwargs or self.modes) and are_bare_tensors(args):
            return len(args), list(args), None
        snapshot = self.arguments()
        return snapshot.key, snapshot.tensors, snapshot


def model_state(model: Model, unread: Sites = frozenset()) -> Snapshot:
    return ModelSnapshot({"": model}, unread)


def in_forward_mode() -> bool:
    """Whether `torch.autograd.forward_ad` is active, other than through `torch.func.jvp`."""
    return torch.autograd.forward_ad._current_level >= 0 and not eager_transforms.JVP_NESTING


#: What each of `switches()` is called in messages.
SWITCH_NAMES = (
    *("grad mode", "inference mode", "autocast", "autocast", "TF32", "the default dtype"),
    *("the default device", "the current GPU", "forward mode", "the process group"),
)


def switches() -> tuple[Hashable, ...]:
    """The global and thread-local settings that can change what a model's Python does."""
    return (
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        autocast_dtype("cpu"),
        autocast_dtype("cuda"),
        (uses_tf32(), convolves_in_tf32()),
        torch.get_default_dtype(),
        default_device(),
        torch.cuda.current_device() if torch.cuda.is_initialized() else 0,
        in_forward_mode(),
        dist.is_available() and dist.is_initialized() and (dist.get_rank(), dist.get_world_size()),
    )
