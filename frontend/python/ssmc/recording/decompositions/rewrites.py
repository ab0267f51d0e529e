"""Our own rewrites of ATen ops: those whose shapes depend on values, which become a guard on a
count, and those that PyTorch's table of decompositions lacks."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from ssmc.recording.autograd.history import History
from ssmc.recording.decompositions import (
    attention,
    bessel,
    experts,
    filters,
    linear_algebra,
    losses,
    matrix_functions,
    order_statistics,
    recurrent,
    sampling,
    special,
    windows,
)

aten = torch.ops.aten
_Rewrite = Callable[..., Any]
_Indices = Sequence[Tensor | None]


def _nonzero(x: Tensor) -> Tensor:
    count = int((x != 0).sum())
    if count == 0 or x.dim() == 0:
        return x.new_zeros((count, x.dim()), dtype=torch.int64)
    return torch.nonzero_static(x, size=count)


def _is_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


def _without_masks(x: Tensor, indices: _Indices) -> list[Tensor | None]:
    plain: list[Tensor | None] = []
    for index in indices:
        if index is None or not _is_mask(index):
            plain.append(index)
        elif index.shape != x.shape[len(plain) :][: index.dim()]:
            raise IndexError(f"a mask of shape {[*index.shape]} does not fit {[*x.shape]}")
        else:
            plain += index.nonzero().unbind(1)
    return plain


def _index(x: Tensor, indices: _Indices) -> Any:
    if not any(map(_is_mask, indices)):
        return NotImplemented
    return aten.index(x, _without_masks(x, indices))


def _index_put(x: Tensor, indices: _Indices, values: Tensor, accumulate: bool = False) -> Any:
    if not any(map(_is_mask, indices)):
        return NotImplemented
    (axis, mask), *others = ((i, index) for i, index in enumerate(indices) if index is not None)
    rest = x.dim() - axis - mask.dim()
    fits = mask.shape == x.shape[axis:][: mask.dim()]
    if others or not fits or math.prod(values.shape[: max(values.dim() - rest, 0)]) != 1:
        return aten.index_put_(x, _without_masks(x, indices), values, accumulate)
    # Every chosen place gets the same values, so their number does not matter.
    values = values.reshape(values.shape[max(values.dim() - rest, 0) :]).to(x.device, x.dtype)
    chosen = mask.to(x.device, torch.bool).reshape(*mask.shape, *[1] * rest)
    return x.copy_(torch.where(chosen, x + values if accumulate else values, x))


def _masked_select(x: Tensor, mask: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    return x.reshape(-1).index_select(0, mask.reshape(-1).nonzero()[:, 0])


def _sinc(x: Tensor) -> Tensor:
    """Uses a series near zero, where the quotient's derivatives cancel or overflow."""
    angle = x.to(torch.promote_types(x.dtype, torch.float32)) * math.pi
    near = angle.abs() < 0.25
    small, safe = torch.where(near, angle, 0), torch.where(near, 1, angle)
    series = torch.ones_like(angle)
    for n in range(12, 0, -2):
        series = 1 - series * (small * small) * (1 / (n * (n + 1)))
    return torch.where(near, series, safe.sin() / safe)


def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    ranks = (mask.reshape(-1).cumsum(0) - 1).clamp(min=0)
    return torch.where(mask, source.reshape(-1).index_select(0, ranks).view(x.shape), x)


def _repeat_indices(repeats: Tensor, output_size: int | None = None) -> Tensor:
    torch._assert_async((repeats >= 0).all(), "repeat_interleave is given a negative count")
    size = int(repeats.sum()) if output_size is None else output_size
    ends = repeats.new_zeros(size + 1).index_add(0, repeats.cumsum(0), torch.ones_like(repeats))
    return ends[:size].cumsum(0).to(repeats.dtype)


def _bincount(x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    terms = torch.ones_like(x, dtype=torch.int64) if weights is None else weights.detach()
    if weights is not None and weights.dtype != torch.float32:
        terms = terms.double()
    size = int((x.max().long() + 1).clamp(min=minlength))
    return terms.new_zeros(size).index_add(0, x.long(), terms)


def _searchsorted(
    sequence: Tensor,
    values: Tensor,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """A binary search for the number of elements that come before each value."""
    sequence = sequence.detach() if sorter is None else sequence.detach().gather(-1, sorter)
    x = values.detach().reshape(-1) if sequence.dim() == 1 else values.detach()
    length = sequence.shape[-1]
    low = torch.zeros_like(x, dtype=torch.int64)
    high = low + length
    # These are eager's own steps, so that the two agree where NaNs leave the sequence unordered.
    for _ in range(length.bit_length()):
        middle = (low + high) >> 1
        probe = sequence.gather(-1, middle.clamp(max=length - 1))
        is_before = (probe > x if right or side == "right" else probe >= x) | (low == high)
        low, high = torch.where(is_before, low, middle + 1), torch.where(is_before, middle, high)
    return low.view(values.shape).to(torch.int32 if out_int32 else torch.int64)


def _searchsorted_number(sequence: Tensor, value: float, **options: Any) -> Tensor:
    dtype = torch.result_type(sequence, value)
    return _searchsorted(sequence.to(dtype), sequence.new_full((), value, dtype=dtype), **options)


def _put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    flat = x.reshape(-1).index_put([index.reshape(-1)], source.reshape(-1), accumulate)
    return flat.view(x.shape)


def _rrelu(
    x: Tensor,
    noise: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    generator: object = None,
) -> Any:
    if not training:
        return torch.nn.functional.leaky_relu(x, (lower + upper) / 2)
    if generator is not None:
        return NotImplemented
    slopes = torch.where(x <= 0, lower + (upper - lower) * torch.rand_like(x), 1)
    noise.copy_(slopes)
    return x * slopes


def _clamp(x: Tensor, min: Any = None, max: Any = None) -> Any:
    """Limits the bounds to an integer dtype's range, since those beyond it have no effect."""
    if x.is_floating_point() or x.dtype == torch.bool or float in (type(min), type(max)):
        return NotImplemented
    info = torch.iinfo(x.dtype)
    low, high = info.min if min is None else min, info.max if max is None else max
    if low >= info.min and high <= info.max:
        return NotImplemented
    return x.clamp(low if low > info.min else info.min, high if high < info.max else info.max)


def _in_place(rewrite: _Rewrite, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    result = rewrite(x, *args, **kwargs)
    return result if result is NotImplemented else x.copy_(result)


def _clamp_max(x: Tensor, max: Any) -> Any:
    return _clamp(x, None, max)


def _without_nans(extreme: _Rewrite, a: Tensor, b: Tensor) -> Tensor:
    return torch.where(b.isnan(), a, torch.where(a.isnan(), b, extreme(a, b)))


def _normal(mean: Any, std: Tensor, *, generator: Any = None) -> Any:
    torch._assert_async((std >= 0).all(), "normal is given a negative deviation")
    like = std + mean if isinstance(mean, Tensor) else std
    return (torch.randn_like(like) * std + mean).detach()


def _embedding_renorm(weight: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> Tensor:
    indices = indices.reshape(-1).long()
    rows = weight.index_select(0, indices)
    norms = torch.linalg.vector_norm(rows, norm_type, 1, keepdim=True)
    scaled = torch.where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)
    return weight.index_copy_(0, indices, scaled)


def _embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> Any:
    """`mode` is 0 for a sum, 1 for a mean and 2 for a maximum. The other results serve only
    PyTorch's own backward."""
    if scale_grad_by_freq:
        return NotImplemented
    bags, count, spare = len(offsets) - include_last_offset, len(indices), indices.new_zeros(0)
    is_ordered = (offsets[:1] == 0).all() & (offsets[1:] >= offsets[:-1]).all()
    torch._assert_async(is_ordered, "embedding_bag's offsets must start at zero and never fall")
    starts = indices.new_zeros(count + 1).index_add(0, offsets, torch.ones_like(offsets))
    # One more bag takes the padding, and whatever follows the last offset.
    bag = torch.where(indices == padding_idx, bags, starts[:count].cumsum(0) - 1).long()
    rows = aten.embedding(weight, indices, padding_idx if sparse else -1, False, sparse)
    if per_sample_weights is not None:
        rows = rows * per_sample_weights[:, None]
    totals = weight.new_zeros(bags + 1, weight.shape[1])
    if mode == 2 and count:
        largest = totals.index_reduce(0, bag, rows.detach(), "amax", include_self=False)
        places = torch.arange(count, device=bag.device)[:, None]
        places = torch.where((rows == largest[bag]) | rows.isnan(), places, count)
        none = torch.full_like(totals, count, dtype=torch.int64)
        first = none.index_reduce(0, bag, places, "amin")
        totals = torch.cat([rows, totals[:1]]).gather(0, first)
    else:
        totals = totals.index_add(0, bag, rows)
    if mode == 1:
        sizes = bag.new_zeros(bags + 1).index_add(0, bag, torch.ones_like(bag))
        totals = totals / sizes.clamp(min=1)[:, None]
    return totals[:bags].clone(), spare, spare.clone(), spare.clone()


def _multinomial(
    weights: Tensor, count: int, replacement: bool = False, *, generator: Any = None
) -> Any:
    """A race of exponential clocks, or with replacement the inverse of the distribution."""
    if generator is not None:
        return NotImplemented
    weights = weights.detach().float()
    valid = (weights >= 0).all() & weights.isfinite().all() & (weights.sum(-1) > 0).all()
    torch._assert_async(valid, "multinomial is given weights that make no distribution")
    if not replacement:
        clocks = -(-torch.rand_like(weights)).log1p()
        return torch.where(weights > 0, weights / clocks, -1).topk(count).indices
    totals = weights.cumsum(-1)
    draws = torch.rand(*weights.shape[:-1], count, device=weights.device) * totals[..., -1:]
    return _searchsorted(totals, draws, right=True).clamp(max=weights.shape[-1] - 1)


def _addbmm(x: Tensor, a: Tensor, b: Tensor, **scales: Any) -> Tensor:
    return torch.addmm(x, a.transpose(0, 1).flatten(1), b.flatten(0, 1), **scales)


def _max_unpool(x: Tensor, indices: Tensor, size: Sequence[int], *_: object) -> Tensor:
    """Windows that overlap can name one place, and then each of them gets its gradient."""
    flat, places = x.flatten(-len(size)), indices.flatten(-len(size))
    zeros = x.new_zeros(*flat.shape[:-1], math.prod(size))
    path = zeros.scatter_add(-1, places, flat - flat.detach()).nan_to_num()
    return (zeros.scatter(-1, places, flat.detach()) + path).view(*flat.shape[:-1], *size)


def _resize(x: Tensor, size: Sequence[int], memory_format: object = None) -> Any:
    if memory_format not in (None, torch.contiguous_format) or math.prod(size) > x.numel():
        return NotImplemented
    return x.as_strided_(size, [math.prod(size[axis + 1 :]) for axis in range(len(size))])


def _view_as_dtype(x: Tensor, dtype: torch.dtype) -> Any:
    if x.is_complex() and dtype == x.dtype.to_real():
        return torch.view_as_real(x).flatten(-2).detach()
    if dtype.is_complex and x.dtype == dtype.to_real():
        return torch.view_as_complex(x.unflatten(-1, (-1, 2))).detach()
    return NotImplemented


def _lstm_cell(x: Tensor, h: Tensor, cell: Tensor, *biases: Tensor | None) -> tuple[Tensor, ...]:
    """The fused cell that a GPU calls. `x` and `h` have been multiplied by their weights."""
    x = sum((bias for bias in biases if bias is not None), x)
    return *recurrent.lstm(x, h, (h, cell)), torch.empty_like(x)


def _gru_cell(
    x: Tensor, h: Tensor, state: Tensor, x_bias: Tensor | None = None, h_bias: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    x, h = (t if bias is None else t + bias for t, bias in ((x, x_bias), (h, h_bias)))
    return recurrent.gru(x, h, [state])[0], x.new_empty(len(x), 5 * state.shape[1])


def _written_copy(view: _Rewrite, x: Tensor, values: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    result = x.clone()
    part = view(result, *args, **kwargs)
    if part.shape != values.shape:
        raise RuntimeError(f"expected src to have the size of the slice, {[*part.shape]}")
    part.copy_(values)
    return result


def _pool_backward(pool: _Rewrite, history: History, g: Tensor, x: Tensor, *args: Any) -> Tensor:
    """Average pooling is linear, so its backward is its gradient at any input, such as zeros."""
    zeros = torch.zeros_like(x)
    with torch.enable_grad():
        y = pool(zeros, *(args or [g.shape[-int(str(pool)[-2]) :]]))
    return history.gradients([y], [g], [zeros])[0]


def _max_pool_backward(axes: int, g: Tensor, x: Tensor, *args: Any) -> Tensor:
    zeros, indices = x.new_zeros(x.shape).flatten(-axes), args[-1]
    return zeros.scatter_add(-1, indices.flatten(-axes), g.flatten(-axes)).view(x.shape)


def _cdist_backward(history: History, g: Tensor, a: Tensor, b: Tensor, p: float, _: Tensor) -> Any:
    with torch.enable_grad():
        a = a.expand(*g.shape[:-2], -1, -1).clone()
        distances = linear_algebra.cdist(a, b.clone(), p, None)
    return history.gradients([distances], [g], [a])[0]


def _convolution_backward(
    history: History, g: Tensor, x: Tensor, weight: Tensor, bias_sizes: object, *args: Any
) -> tuple[Tensor | None, ...]:
    *settings, wanted = args
    with torch.enable_grad():
        inputs = [x.clone(), weight.clone(), g.new_zeros(g.shape[1])]
        y = aten.convolution(*inputs, *settings)
    gradients = history.gradients([y], [g], inputs)
    return tuple(t if keep else None for t, keep in zip(gradients, wanted, strict=True))


def _overloads(packet: Any, rewrite: _Rewrite) -> dict[OpOverload, _Rewrite]:
    """All but the forms with `out=`."""
    ops = (getattr(packet, name) for name in packet.overloads())
    return {op: rewrite for op in ops if not op._schema.is_mutable}


#: These ops cannot run on fake tensors, since their shapes depend on values or they return none.
_FROM_VALUES: dict[OpOverload, _Rewrite] = {
    aten.nonzero.default: _nonzero,
    aten.index.Tensor: _index,
    aten.index_put_.default: _index_put,
    aten.index_put.default: lambda x, *args, **kwargs: _index_put(x.clone(), *args, **kwargs),
    aten.masked_select.default: _masked_select,
    aten.repeat_interleave.Tensor: _repeat_indices,
    aten.bincount.default: _bincount,
    aten._unique2.default: order_statistics.unique,
    aten.unique_dim.default: order_statistics.unique_slices,
    aten.unique_consecutive.default: order_statistics.unique_consecutive,
    aten.equal.default: lambda a, b: a.shape == b.shape and bool((a == b).all()),
    aten.allclose.default: lambda *args, **kwargs: bool(torch.isclose(*args, **kwargs).all()),
    aten._linalg_check_errors.default: linear_algebra.check_errors,
    aten._standard_gamma.default: special.standard_gamma,
    aten._standard_gamma_grad.default: lambda alpha, x: special.gamma_slope(alpha, x).to(x.dtype),
    aten.cudnn_grid_sampler.default: lambda x, grid: aten.grid_sampler_2d(x, grid, 0, 0, True),
    aten._ctc_loss.default: losses.ctc_loss,
    aten._ctc_loss.Tensor: losses.ctc_loss,
    aten._grouped_mm.default: experts.grouped_mm,  # Its fake form takes only bfloat16.
    aten._embedding_bag.default: _embedding_bag,
    aten._embedding_bag_forward_only.default: _embedding_bag,
}

_OTHERS: dict[OpOverload, _Rewrite] = {
    aten.huber_loss.default: losses.huber,
    aten.smooth_l1_loss.default: losses.smooth_l1,
    aten._is_all_true.default: torch.all,
    aten._is_any_true.default: torch.any,
    aten.unbind.int: lambda x, dim=0: NotImplemented if x.shape[dim] else [],
    aten._scaled_dot_product_flash_attention_for_cpu.default: attention.flash_on_the_cpu,
    **dict.fromkeys((aten.clamp.default, aten.clamp_min.default, aten.hardtanh.default), _clamp),
    **dict.fromkeys((aten.clamp_.default, aten.clamp_min_.default), partial(_in_place, _clamp)),
    aten.clamp_max.default: _clamp_max,
    aten.clamp_max_.default: partial(_in_place, _clamp_max),
    **dict.fromkeys((aten.normal.Tensor_Tensor, aten.normal.float_Tensor), _normal),
    aten.histc.default: experts.histc,
    aten.sinc.default: _sinc,
    aten.masked_scatter.default: _masked_scatter,
    aten.searchsorted.Tensor: _searchsorted,
    aten.searchsorted.Scalar: _searchsorted_number,
    aten.embedding_renorm_.default: _embedding_renorm,
    aten._cdist_forward.default: linear_algebra.cdist,
    aten._euclidean_dist.default: linear_algebra.euclidean_dist,
    aten._pdist_forward.default: linear_algebra.pdist,
    aten._linalg_solve_ex.default: linear_algebra.solve,
    aten.linalg_inv_ex.default: linear_algebra.inverse,
    aten.linalg_solve_triangular.default: linear_algebra.solve_triangular,
    aten.linalg_cholesky_ex.default: linear_algebra.cholesky,
    aten.cholesky_solve.default: linear_algebra.cholesky_solve,
    aten.cholesky_inverse.default: linear_algebra.cholesky_inverse,
    aten.triangular_solve.default: linear_algebra.triangular_solve,
    aten._linalg_det.default: matrix_functions.det,
    aten._linalg_slogdet.default: matrix_functions.slogdet,
    aten.linalg_qr.default: matrix_functions.qr,
    aten.linalg_householder_product.default: matrix_functions.householder_product,
    aten.linalg_matrix_exp.default: matrix_functions.matrix_exp,
    **_overloads(aten.hamming_window, windows.hamming),
    **_overloads(aten.blackman_window, windows.blackman),
    **_overloads(aten.bartlett_window, windows.bartlett),
    **_overloads(aten.kaiser_window, windows.kaiser),
    aten.fft_fftfreq.default: windows.fftfreq,
    aten.fft_rfftfreq.default: windows.rfftfreq,
    **dict.fromkeys((aten.i0.default, aten.special_modified_bessel_i0.default), bessel.i0),
    **dict.fromkeys((aten.special_i1.default, aten.special_modified_bessel_i1.default), bessel.i1),
    aten.special_i0e.default: bessel.i0e,
    aten.special_i1e.default: bessel.i1e,
    aten.special_ndtri.default: special.ndtri,
    aten.special_log_ndtr.default: special.log_ndtr,
    aten.special_erfcx.default: special.erfcx,
    aten.frexp.Tensor: special.frexp,
    aten.rrelu_with_noise.default: _rrelu,
    aten.rrelu_with_noise_.default: partial(_in_place, _rrelu),
    aten.put.default: _put,
    aten.put_.default: partial(_in_place, _put),
    aten.grid_sampler_3d.default: sampling.grid_sampler_3d,
    **_overloads(aten.replication_pad1d, sampling.replication_pad),
    **_overloads(aten.replication_pad2d, sampling.replication_pad),
    **_overloads(aten.replication_pad3d, sampling.replication_pad),
    aten.lgamma.default: special.lgamma,
    aten.digamma.default: special.digamma,
    aten.polygamma.default: special.polygamma,
    aten.erfinv.default: special.erfinv,
    aten.multinomial.default: _multinomial,
    aten.median.default: partial(order_statistics.of_all, order_statistics.median),
    aten.median.dim: order_statistics.median,
    aten.nanmedian.default: partial(order_statistics.of_all, order_statistics.nanmedian),
    aten.nanmedian.dim: order_statistics.nanmedian,
    aten.mode.default: order_statistics.mode,
    aten.addbmm.default: _addbmm,
    aten.fmax.default: partial(_without_nans, torch.maximum),
    aten.fmin.default: partial(_without_nans, torch.minimum),
    aten.max_unpool2d.default: _max_unpool,
    aten.max_unpool3d.default: _max_unpool,
    aten.kthvalue.default: order_statistics.kthvalue,
    aten.resize_.default: _resize,
    aten.view.dtype: _view_as_dtype,
    aten._thnn_fused_lstm_cell.default: _lstm_cell,
    aten._thnn_fused_gru_cell.default: _gru_cell,
    aten.select_scatter.default: partial(_written_copy, aten.select),
    aten.slice_scatter.default: partial(_written_copy, aten.slice),
    aten.diagonal_scatter.default: partial(_written_copy, aten.diagonal),
    aten.max_pool2d_with_indices_backward.default: partial(_max_pool_backward, 2),
    aten.max_pool3d_with_indices_backward.default: partial(_max_pool_backward, 3),
}

#: These are written as gradients, so they take the recording's history first.
_ADJOINTS: dict[OpOverload, _Rewrite] = {
    aten._cdist_backward.default: _cdist_backward,
    aten.convolution_backward.default: _convolution_backward,
    aten.avg_pool2d_backward.default: partial(_pool_backward, aten.avg_pool2d),
    aten.avg_pool3d_backward.default: partial(_pool_backward, aten.avg_pool3d),
    aten._adaptive_avg_pool2d_backward.default: partial(_pool_backward, aten._adaptive_avg_pool2d),
    aten._adaptive_avg_pool3d_backward.default: partial(_pool_backward, aten._adaptive_avg_pool3d),
}


def _shift_with_bool(shift: _Rewrite, x: Tensor, count: Tensor | int) -> Any:
    """Eager promotes a bool operand of << and >>, which their fake forms refuse."""
    dtypes = [operand.dtype for operand in (x, count) if isinstance(operand, Tensor)]
    return shift(x, count) if torch.bool in dtypes else NotImplemented


_SHIFTS: dict[Any, _Rewrite] = {
    aten.__lshift__: torch.bitwise_left_shift,
    aten.__rshift__: torch.bitwise_right_shift,
    aten.__ilshift__: Tensor.bitwise_left_shift_,
    aten.__irshift__: Tensor.bitwise_right_shift_,
}


def own(op: OpOverload, history: History) -> list[_Rewrite]:
    """Returns our rewrites of `op`. One that returns NotImplemented leaves the op as it is."""
    if op.name() == filters.LFILTER:
        return [filters.all_pole]
    if op in _ADJOINTS:
        return [partial(_ADJOINTS[op], history)]
    if op.overloadpacket in _SHIFTS:
        return [partial(_shift_with_bool, _SHIFTS[op.overloadpacket])]
    return [table[op] for table in (_FROM_VALUES, _OTHERS) if op in table]


def gives_its_own_layout(op: OpOverload) -> bool:
    """Whether `op` cannot run on fakes, which in PyTorch 2.11 includes some recurrent cells."""
    is_fused = op.__name__.startswith("_thnn_fused_")
    return op in _FROM_VALUES or op.overloadpacket in _SHIFTS or is_fused
