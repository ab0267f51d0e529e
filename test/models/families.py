"""One small function that reaches every family of CPU kernels, in as few kernels as it can."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssmc.nn import functional


class EveryFamily(nn.Module):
    """Each result has inputs of its own, so a wrong one names its kernel. Sizes are odd, so that
    tiles have edges."""

    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(37, 29)
        self.window = nn.Conv1d(5, 11, 3, dilation=2)
        self.cell = nn.Parameter(torch.randn(21, 21) / 5)
        self.mix = nn.Parameter(torch.randn(6, 6))
        self.register_buffer("codes", torch.randn(300, 9))

    def recur(self, x: Tensor) -> Tensor:
        state, states = torch.zeros_like(x[0]), []
        for step in x:
            state = torch.tanh(step + state @ self.cell)
            states.append(state)
        return torch.stack(states)

    def forward(self, given: dict[str, Tensor]) -> dict[str, Tensor]:
        modes = torch.view_as_complex(given["modes"])
        rates = torch.complex(-modes.real.abs(), modes.imag) / 10
        signal, long = given["signal"], given["long"]
        spectrum = torch.fft.rfft(signal, 90) * torch.fft.rfft(given["taps"], 90)
        powers = torch.exp(rates[..., None] * torch.arange(long.shape[-1]))
        response = (modes[..., None] * powers).sum(-2).real
        size = 2 * long.shape[-1]
        filtered = torch.fft.irfft(torch.fft.rfft(long, size) * torch.fft.rfft(response, size))
        points = torch.view_as_complex(given["points"])
        q, k, v = given["heads"]
        plain, gates, features = given["plain"], given["gates"], given["features"]
        decayed, _ = functional.chunk_simple_gla(
            features[0], features[1], features[2], -given["decay"]
        )
        results = {
            "product": self.linear(given["rows"]),
            "narrow": plain.half(),
            "functions": plain.sin()
            + plain.erf()
            + plain.sigmoid()
            + plain.floor()
            + given["half"],
            "transpose": plain.T,
            "softmax": plain.softmax(1),
            "sort": plain.argsort(1),
            "scatter": torch.zeros(7, 130).index_add(0, given["index"], plain),
            "cumsum": plain.cumsum(1),
            "fft": torch.view_as_real(torch.fft.rfft(plain)),
            "search": (given["queries"] @ self.get_buffer("codes").T).argmax(1),
            "loop": self.recur(given["steps"]),
            "window": self.window(given["frames"]),
            "long_conv": torch.fft.irfft(spectrum, 90)[..., :45],
            "diagonal": filtered[..., : long.shape[-1]].mT @ self.mix,
            "vandermonde": response,
            "cauchy": (modes[:, None] / (points[:, None] - rates[:, None])).sum(-1).real,
            "attention": F.scaled_dot_product_attention(q, k, v, is_causal=True),
            "linear_scan": functional.linear_scan(plain.sigmoid(), plain, 0),
            "matrix_scan": decayed,
            "mlstm": functional.mlstm(q.detach(), k.detach(), v.detach(), gates[0], gates[1])[0],
        }
        return {name: result.contiguous() for name, result in results.items()}


def example() -> dict[str, Tensor]:
    """Gradients are asked for where backward has a kernel of its own."""
    trained = {"rows": (53, 37), "frames": (2, 5, 40), "heads": (3, 1, 2, 45, 18)}
    trained |= {"features": (3, 1, 40, 2, 10), "modes": (6, 4, 2)}
    fixed = {"plain": (131, 130), "signal": (2, 5, 45), "taps": (5, 45), "long": (1, 6, 150)}
    fixed |= {"points": (19, 2), "queries": (21, 9), "steps": (24, 5, 21), "gates": (2, 1, 2, 45)}
    given = {name: torch.randn(shape, requires_grad=True) for name, shape in trained.items()}
    given |= {name: torch.randn(shape) for name, shape in fixed.items()}
    given |= {"decay": torch.rand(1, 40, 2), "index": torch.randint(7, (131,))}
    return given | {"half": torch.randn(131, 130).half()}
