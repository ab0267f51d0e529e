"""PyTorch's ways into attention, where eager would choose a fused kernel or nested tensors."""

import copy
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.amp.autocast_mode import _cast
from torch.nn import functional

from ssmc.recording.core.current import current_tracer
from ssmc.recording.decompositions import attention_node
from ssmc.support import levels
from ssmc.support.modes import autocast_dtype

aten = torch.ops.aten


def scaled_dot_product(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Tensor:
    """What the node does not take, which includes all that is invalid, goes to PyTorch's math
    backend. That is called directly, since selecting it would affect every thread."""
    mask, device = attn_mask, query.device.type
    if dtype := autocast_dtype(device):
        query, key, value, mask = _cast((query, key, value, mask), device, dtype)
    if not query.dtype == key.dtype == value.dtype:
        raise RuntimeError(
            "Expected query, key, and value to have the same dtype, but got "
            f"{query.dtype}, {key.dtype} and {value.dtype}"
        )
    if mask is not None and mask.dtype not in (torch.bool, torch.float32, query.dtype):
        raise RuntimeError(
            f"Expected attn_mask dtype to be bool or float or to match query, but got {mask.dtype}"
        )
    with torch._C._DisableAutocast():
        operands = query, key, value, mask, dropout_p, is_causal
        if (made := attention_node.attend(*operands, **options)) is not None:
            return made
        if mask is not None and mask.dtype == torch.bool:
            mask = torch.where(mask, query.new_zeros(()), -torch.inf)
        result: Tensor = aten._scaled_dot_product_attention_math(
            query, key, value, mask, dropout_p, is_causal, None, **options
        )[0]
    return result


def without_causal_bias(args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of attention by name, with a flag or a mask in place of a `CausalBias`."""
    names = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal")
    given = dict(zip(names[: len(args)], args, strict=True)) | dict(kwargs)
    bias: Any = given.get("attn_mask")
    module = sys.modules.get("torch.nn.attention.bias")
    if module is None or type(bias) is not module.CausalBias:
        return given
    if given.get("is_causal"):
        raise ValueError("CausalBias should not be used with causal=True")
    if bias.seq_len_q == bias.seq_len_kv or bias.variant == module.CausalVariant.UPPER_LEFT:
        return given | {"attn_mask": None, "is_causal": True}
    device = current_tracer().operand(given["query"]).device
    return given | {"attn_mask": bias._materialize(device)}


def flash_on_the_cpu(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    """The kernel itself, which TorchScript reaches. It also gives the scores' `logsumexp`."""
    wide = torch.promote_types(query.dtype, torch.float32)
    key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    scores = query.to(wide) @ key.to(wide).mT * scale
    if is_causal:
        scores = scores.masked_fill(torch.ones_like(scores, dtype=torch.bool).triu(1), -torch.inf)
    scores = scores if attn_mask is None else scores + attn_mask
    weights = torch.dropout(aten._safe_softmax(scores, -1), dropout_p, True)
    return weights @ value.to(wide), scores.detach().logsumexp(-1)


def within_torch(original: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    """Replaces attention inside PyTorch's own functions, where the function mode is off."""
    is_watched = torch.overrides.has_torch_function((*args, *kwargs.values()))
    return (original if is_watched else scaled_dot_product)(*args, **kwargs)


def encoder(
    forward: Callable[..., Tensor],
    self: nn.TransformerEncoder,
    src: Tensor,
    mask: Tensor | None = None,
    src_key_padding_mask: Tensor | None = None,
    *args: Any,
    **kwargs: Any,
) -> Tensor:
    """Gives padded steps zeros, as eager does when it turns the batch into a nested tensor."""
    if src_key_padding_mask is None or mask is not None or not _would_nest(self, src):
        return forward(self, src, mask, src_key_padding_mask, *args, **kwargs)
    given = src_key_padding_mask
    lengths = (given == 0).sum(1, keepdim=True)
    dropped = torch.arange(src.shape[1], device=src.device) >= lengths
    if getattr(self, "mask_check", True):  # Eager nests only if all the padding is at the ends.
        dropped = dropped & (dropped == (given != 0)).all()
        offsets = functional._canonical_mask(given, "src_key_padding_mask", None, "", src.dtype)
    else:
        offsets = src.new_zeros(given.shape)
    assert offsets is not None
    layers = copy.copy(self)
    vars(layers).update(_modules=self._modules | {"norm": None}, norm=None)
    x, offsets = src.masked_fill(dropped[..., None], 0), offsets.masked_fill(dropped, -torch.inf)
    y = forward(layers, x, None, offsets, *args, **kwargs).masked_fill(dropped[..., None], 0)
    return y if self.norm is None else self.norm(y)


def _would_nest(encoder: nn.TransformerEncoder, src: Tensor) -> bool:
    first = encoder.layers[0]
    return (
        torch.backends.mha.get_fastpath_enabled()
        and getattr(encoder, "use_nested_tensor", False)
        and not (first.training or torch.is_autocast_enabled() or levels.are_active())
        and src.dim() == 3
        and not (
            torch.is_grad_enabled() and any(x.requires_grad for x in (src, *first.parameters()))
        )
    )


FORMS: dict[object, Callable[..., Any]] = {
    torch._C._nn.scaled_dot_product_attention: scaled_dot_product,
    aten.scaled_dot_product_attention: scaled_dot_product,
    aten.scaled_dot_product_attention.default: scaled_dot_product,
    # This keeps the batch from becoming a nested tensor. `encoder` zeroes the padded steps.
    torch._nested_tensor_from_mask_left_aligned: lambda *_: False,
}
