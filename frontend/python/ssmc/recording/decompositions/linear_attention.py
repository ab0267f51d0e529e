"""The recurrence that linear attention, GLA, RetNet and the delta rules share."""

from dataclasses import dataclass, replace
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import pad

from ssmc.recording.decompositions.formulas import product_dtype, require_shape
from ssmc.recording.decompositions.scans import linear_scan, matrix_scan, repeated, state_dtype

#: What flash-linear-attention adds to a squared norm, and to the divisor of linear attention.
_NORM_EPS, _DIVISOR_EPS = 1e-6, 1e-10


@dataclass(frozen=True)
class Attention:
    """A step decays the state S, adds k v^T, and gives scale q^T S. With `beta`, it is the delta
    rule, which adds beta k (v - k^T S)^T instead.

    `q` and `k` are [B, T, H, K], and `v` is [B, T, HV, V], where HV is a multiple of H. A state is
    [B, HV, K, V]. The fields with flash-linear-attention's names have its meanings.
    """

    q: Tensor
    k: Tensor
    v: Tensor
    #: The logarithms of the decays for each head, [B, T, HV], and for each key, [B, T, HV, K].
    g: Tensor | None = None
    gk: Tensor | None = None
    #: The logarithm of a decay that is the same at every step, [HV].
    g_gamma: Tensor | None = None
    beta: Tensor | None = None
    scale: float | None = None
    initial_state: Tensor | None = None
    output_final_state: bool = False
    use_qk_l2norm_in_kernel: bool = False
    reverse: bool = False
    state_v_first: bool = False
    #: With a batch of one: where each of N packed sequences starts, and where the last one ends.
    #: A state is then [N, HV, K, V].
    cu_seqlens: Tensor | None = None
    #: The dtype of the products, if it is not that of a matrix product of q, k and v.
    dtype: torch.dtype | None = None

    def run(self) -> tuple[Tensor, Tensor | None]:
        """Returns the output, which is like `v`, and the last state if that is wanted."""
        self._check()
        initial, bounds = self.initial_state, self.cu_seqlens
        initial = initial.mT if initial is not None and self.state_v_first else initial
        sequences = self._sequences()
        if bounds is None or (initial is None and not self.output_final_state):
            y, last = self._scan(sequences, initial)
        else:  # A zero decay cannot give each sequence a state of its own.
            pieces = [
                self._scan(
                    [x[:, start:end] for x in sequences],
                    None if initial is None else initial[index : index + 1],
                )
                for index, (start, end) in enumerate(pairwise(bounds.tolist()))
            ]
            y, last = torch.cat([y for y, _ in pieces], 1), torch.cat([s for _, s in pieces])
            y = pad(y, (0, 0, 0, 0, 0, self.v.shape[1] - y.shape[1]))  # After the last sequence.
        y, last = y.to(self.v.dtype).contiguous(), last.mT if self.state_v_first else last
        return y, last.contiguous() if self.output_final_state else None

    def normalized(self, initial_sum: Tensor | None) -> tuple[Tensor, Tensor | None, Tensor]:
        """Runs without a decay, and divides the output by scale q . z, where z is the running sum
        of the keys. Also returns the last z, which like the first is [N, 1, H, K]."""
        q, k, v = (x.to(state_dtype(x.dtype)) for x in (self.q, self.k, self.v))
        y, last = replace(self, q=q, k=k, v=v, dtype=v.dtype).run()
        bounds, length = self.cu_seqlens, k.shape[1]
        z = linear_scan(self._restarting(k.new_ones(())), k, 1, reverse=self.reverse)
        first = z.new_zeros(()) if initial_sum is None else initial_sum
        if bounds is None:
            last_sum = first + k.sum(1, keepdim=True)
            z = z + first
        else:
            ends = (bounds[:-1] if self.reverse else bounds[1:] - 1).clamp(0, length - 1)
            has_steps = (bounds[1:] > bounds[:-1])[:, None, None, None]
            last_sum = first + torch.where(has_steps, z[0, ends, None], 0)
            if initial_sum is not None:
                steps = torch.arange(length, device=k.device)
                z = z + initial_sum[(steps[:, None] >= bounds[1:-1]).sum(1), 0]
        divisor = (q * self._scale() * z).sum(3, keepdim=True) + _DIVISOR_EPS
        return (y / divisor).to(self.v.dtype), last, last_sum

    def _check(self) -> None:
        batch, length, _, keys = require_shape("k", self.k, None, None, None, None)
        require_shape("q", self.q, *self.k.shape)
        *_, heads, values = require_shape("v", self.v, batch, length, None, None)
        states = batch
        if self.cu_seqlens is not None:
            require_shape("with cu_seqlens, k", self.k, 1, *self.k.shape[1:])
            states = require_shape("cu_seqlens", self.cu_seqlens, None)[0] - 1
            bounds = self.cu_seqlens
            is_sorted = (bounds[0] == 0) & (bounds[1:] >= bounds[:-1]).all()
            message = f"cu_seqlens must start at 0, never fall, and end at or before {length}"
            torch._assert_async(is_sorted & (bounds[-1] <= length), message)
        matrix = (values, keys) if self.state_v_first else (keys, values)
        for name, x, shape in (
            ("the decay for each head", self.g, (batch, length, heads)),
            ("the decay for each key", self.gk, (batch, length, heads, keys)),
            ("g_gamma", self.g_gamma, (heads,)),
            ("beta", self.beta, (batch, length, heads)),
            ("initial_state", self.initial_state, (states, heads, *matrix)),
        ):
            if x is not None:
                require_shape(name, x, *shape)

    def _scale(self) -> float:
        return self.k.shape[3] ** -0.5 if self.scale is None else self.scale

    def _restarting(self, decay: Tensor) -> Tensor:
        """Makes the decay zero at the step that the scan meets first in each packed sequence."""
        if self.cu_seqlens is None:
            return decay
        steps = torch.arange(self.k.shape[1], device=self.k.device) + self.reverse
        is_first = (steps[:, None] == self.cu_seqlens[1:-1]).any(1)
        return torch.where(is_first[:, None, None], 0, decay)

    def _sequences(self) -> list[Tensor]:
        """Returns q, k, v, the decay and perhaps `erase`, as [B, T, HV, *], for a matrix scan."""
        wide, heads = state_dtype(self.v.dtype), self.v.shape[2]
        q, k, v = (x.to(wide) for x in (self.q, self.k, self.v))
        if self.use_qk_l2norm_in_kernel:
            q, k = (x * (x.square().sum(3, keepdim=True) + _NORM_EPS).rsqrt() for x in (q, k))
        q, k = repeated(q * self._scale(), 2, heads), repeated(k, 2, heads)
        terms = [g[..., None].to(wide) for g in (self.g, self.g_gamma) if g is not None]
        terms += [] if self.gk is None else [self.gk.to(wide)]
        decay = sum(terms[1:], terms[0]).exp() if terms else v.new_ones(1)
        if self.initial_state is None:
            decay = self._restarting(decay)
        decay = decay.expand(*v.shape[:3], decay.shape[-1])
        if self.beta is None:
            return [q, k, v, decay]
        beta = self.beta[..., None].to(wide)
        return [q, k, beta * v, decay, beta * decay * k]

    def _scan(self, sequences: list[Tensor], initial: Tensor | None) -> tuple[Tensor, Tensor]:
        ordered = (x.flip(1) if self.reverse else x for x in sequences)
        q, k, v, decay, *erase = (x.transpose(1, 2) for x in ordered)
        dtype = self.dtype or product_dtype(self.q, self.k, self.v)
        y, last = matrix_scan(dtype, q, k, v, decay, initial, erase=erase[0] if erase else None)
        y = y.transpose(1, 2)
        return y.flip(1) if self.reverse else y, last
