"""Writes random recurrences as Python source, in random spellings.

Each is `model(x, h, w)`, with `x` [B, T, D], `h` [B, D] and `w` [D, D]. A step sees its slices of
two sequences as `a`, which lies between 0 and 1, and `b`, and leaves its output in `y`.
"""

import random

import torch

#: The first state, and the lines of a step.
STEPS = [
    ("h", ["s = a * s + b", "y = s"]),
    ("h", ["s = s + a * (b - s)", "y = s * b"]),
    ("h", ["y = s.sin()", "s = (b - a).clamp(max=0).exp() * s + b @ w"]),
    ("h", ["s = torch.where(b > 1, 0, a) * s + b", "y = s + a"]),
    ("h", ["s = w[0].sigmoid() * s + b / (n + 1)", "y = s @ w"]),
    ("h * 1j", ["s = torch.polar(a, b) * s + b", "y = s.real"]),
    ("h[..., None] * w", ["s = a[..., None] * s + b[..., None] * a[:, None]", "y = READ"]),
    ("h[..., None] * w", ["s = a[:, :1, None] * s + a[..., None] * b[:, None]", "y = READ"]),
    ("h[..., None] * w", ["s = (-a[..., None] * w.exp()).exp() * s + b[..., None]", "y = READ"]),
    (
        "h[..., None] * w",
        [
            "k = a / a.norm(dim=1, keepdim=True)",
            "s = a[:, :1, None] * s",
            "s = s + k[..., None] * (b - (s * k[..., None]).sum(1))[:, None]",
            "y = READ",
        ],
    ),
    ("h", ["s = torch.tanh(s @ w + b)", "y = s"]),
    ("h", ["g = torch.sigmoid(s @ w.T + b)", "s = g * s + (1 - g) * a", "y = g * s"]),
    ("h", ["s, old = torch.tanh(a * s - old / 2 + b), s", "y = s - old"]),
    ("h", ["old = a * old + s.tanh()", "s = torch.sin(old @ w / 4 + b)", "y = old"]),
    ("h", ["s = torch.maximum(s * a, b).detach() + s / 2 + a", "y = s.softmax(1)"]),
    ("h", ["s.mul_(0.5).add_(b)", "s[:, 0] += a[:, 1]", "y = s * 2"]),
]
READS = ['torch.einsum("bk,bkv->bv", b, s)', "(b[:, None] @ s)[:, 0]", "(s * b[..., None]).sum(1)"]
#: What comes before the loop, its head, and how a step finds its index `t` and its slices.
LOOPS = [
    ("", "for t in ORDER(range(T)):", "a, b = A[:, t], x[:, t]"),
    ("", "for t in ORDER(range(T)):", "a, b = A.select(1, t), x[:, t : t + 1].squeeze(1)"),
    ("", "for t in ORDER(range(T)):", "a, b = A.transpose(0, 1)[t], x[:, t - T]"),
    ("xs = x.unbind(1)", "for t in ORDER(range(T)):", "a, b = A[:, T - 1 - t], xs[t]"),
    ("", "for t, b in zip(ORDER(range(T)), ORDER(x.unbind(1))):", "a = A[:, t]"),
    (
        "",
        "for t, (a, b) in enumerate(zip(A.transpose(0, 1), ORDER(x.split(1, 1)))):",
        "b = b[:, 0]",
    ),
    ("ts = list(ORDER(range(T)))", "while ts:", "t = ts.pop(); a, b = A[:, t], x[:, t]"),
]
#: How outputs are started, kept and joined.
OUTPUTS = [
    ("ys = []", "ys.append(y)", "torch.stack(ys, 1)"),
    ("ys = [h]", "ys.append(y)", "torch.stack(ys[::-1], -1)"),
    ("ys = []", "ys.append(y[:, None])", "torch.cat(ys, dim=1)"),
    ("ys = []", "ys.append(y)", "torch.cat(ys, 1) + ys[-1].sum() + ys[1].sum()"),
    ("ys = []", "ys.insert(0, y)", "torch.stack(ys)"),
    ("ys = torch.zeros_like(x)", "ys[:, t] = y", "ys"),
    ("ys = x.new_ones(T + 1, *h.shape)", "ys[t + 1] += y", "ys[1:] * 2"),
    ("ys = 0", "ys = ys + y", "ys / T"),
]
#: Lines that make some steps differ from the others.
IRREGULAR = ["if t == 0: s = s * 2", "if t == T - 1: s = -s", "if t % 37 == 20: s = s.detach() * 1"]


def generate(seed):
    """Returns the source, the model and the length."""
    rng = random.Random(seed)
    (first, lines), (before, head, slices) = rng.choice(STEPS), rng.choice(LOOPS)
    start, keep, joined = rng.choice(OUTPUTS)
    body = [slices, "n = t", *lines, keep]
    if rng.random() < 0.2:
        body.insert(2, rng.choice(IRREGULAR))
    first = rng.choice([f"({first}) * 1", f"torch.zeros_like({first})"])
    source = "\n    ".join(
        [
            "def model(x, h, w):",
            f"T, A, s, old = x.shape[1], (x @ w).sigmoid(), {first}, h",
            *(before, start, head, *(f"    {line}" for line in body)),
            f"return {joined}{rng.choice(['', ', s'])}",
        ]
    )
    source = source.replace("ORDER", rng.choice(["", "reversed"]))
    source = source.replace("READ", rng.choice(READS))
    scope = {"torch": torch, "__name__": __name__}
    exec(compile(source, f"recurrence_{seed}.py", "exec"), scope)
    return source, scope["model"], rng.choice([10, 13, 70, 75])
