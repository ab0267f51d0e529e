"""Recurrences, spelled in many ways. Each takes `x` [B, T, D], `h` [B, D] and `w` [D, D]."""

import torch
import torch.nn.functional as F

#: These must become one loop over all steps.
WHOLE = {}
#: In these, a first or last step may stay outside the loop.
PEELED = {}
#: These may stay unrolled, since a loop's copies could change their meaning.
TRAPS = {}


def _in(table):
    return lambda function: table.setdefault(function.__name__, function)


whole, peeled, trap = _in(WHOLE), _in(PEELED), _in(TRAPS)


@whole
def indexed(x, h, w):
    h, ys = torch.zeros_like(h), []
    for t in range(x.shape[1]):
        h = torch.tanh(h @ w + x[:, t])
        ys.append(h)
    return torch.stack(ys, 1), h


@whole
def while_with_slices(x, h, w):
    t, ys, h = 0, [], h[:, None]
    while t < x.shape[1]:
        h = x[:, t : t + 1].sigmoid() * h + x[:, t : t + 1] @ w
        ys.append(h * 2)
        t += 1
    return torch.cat(ys, 1)


@whole
def chunks(x, h, w):
    x, ys = x.repeat(1, 3, 1), []
    for t in range(x.shape[1] // 3):
        y = x[:, 3 * t : 3 * t + 3].cumsum(1) + h[:, None]
        h = y[:, -1].tanh() @ w
        ys.append(y)
    return torch.cat(ys, 1)


@whole
def zipped(x, h, w):
    ys = []
    for t, (a, b) in enumerate(zip(x.sigmoid().unbind(1), (x @ w).transpose(0, 1), strict=True)):
        h = a * h + b / (t + 1)
        ys.append(h)
    return torch.stack(ys, -1)


@whole
def split_backwards(x, h, w):
    ys = []
    for part in reversed(x.repeat(1, 2, 1).split(2, 1)):
        h = (h @ w + part.prod(1)).sin()
        ys.insert(0, h)
    return torch.stack(ys)


@whole
def sliced_beforehand(x, h, w):
    for step in [x[:, t] for t in range(x.shape[1])]:
        h = torch.tanh(h @ w + step)
    return h


@whole
def both_directions(x, h, w):
    ys = []
    for t in reversed(range(x.shape[1])):
        h = torch.tanh(h @ w + x[:, t] * x[:, -1 - t])
        ys.append(h)
    return torch.stack(ys[::-1], 1).relu_() + torch.stack(ys, 1), ys[3] * ys[-2]


@whole
def written_out(x, h, w):
    out = x.new_empty(x.shape)
    for t in range(x.shape[1]):
        h = torch.tanh(h @ w + x[:, t])
        out[:, t] = h
    return out


@whole
def added_backwards(x, h, w):
    out = x.exp()
    out = out + 1
    for t in range(x.shape[1] - 1, -1, -1):
        h = torch.tanh(h @ w + x[:, t])
        out[:, t, :2] += h[:, 1:]
    return out


@whole
def read_from_the_output(x, h, w):
    out = F.pad(x, (0, 0, 2, 0))
    for t in range(x.shape[1]):
        out[:, t + 2] = out[:, t + 2] + out[:, t + 1].sin().detach() + (out[:, t] + h).tanh() @ w
    return out


@whole
def two_steps_back(x, h, w):
    before, total, ys = h * 2, 0 * h.sum(), [h]
    for t in range(x.shape[1]):
        before, h = h, torch.tanh(h @ w - before + x[:, t])
        total = total + h.square().mean()
        ys.append(h)
    return torch.stack(ys), total * 1, before * 1


@whole
def in_place(x, h, w):
    h, ys = h.clone(), []
    for t in range(x.shape[1]):
        h.mul_(0.5).add_(x[:, t] @ w)
        h[:, 0] += 1
        ys.append(h.clone())
    h += 1
    return torch.stack(ys), h * 1


@whole
def in_place_then_rebound(x, h, w):
    h = h * 1
    for t in range(x.shape[1]):
        h += x[:, t]
        h = h.tanh() @ w
    return h


@whole
def masks_and_resets(x, h, w):
    lengths, resets, ys = torch.tensor([5, x.shape[1]]), x[..., :1] > 1, []
    for t in range(x.shape[1]):
        new = torch.tanh(h.masked_fill(resets[:, t], 0) @ w + x[:, t])
        h = torch.where((t < lengths)[:, None], new, h)
        ys.append(h)
    return torch.stack(ys)


@whole
def changing_numbers(x, h, w):
    for t in range(x.shape[1]):
        h = 0.9**t * h @ w + (t - x[:, t]) * torch.full_like(h, 1 / (t + 1)) + torch.tensor(t / 2)
    return h


@whole
def two_outputs_a_step(x, h, w):
    ys = []
    for t in range(x.shape[1]):
        h = torch.tanh(h @ w + x[:, t])
        ys += [h, -h]
    return torch.stack(ys)


@whole
def strides_change(x, h, w):
    h, x = h.new_zeros(2, 3, 3), (x[..., None] * w).transpose(2, 3)
    for t in range(x.shape[1]):
        h = x[:, t] + torch.tanh(h.reshape(2, 9) * 0.5).view(2, 3, 3) + h.contiguous().mean() / 2
    return h


@whole
def shared_cell_twice(x, h, w):
    def cell(h, x):
        return torch.tanh(h @ w + x)

    for step in x.unbind(1):
        h = cell(cell(h, step), step)
    return h


class _Spike(torch.autograd.Function):
    @staticmethod
    def forward(ctx, v):
        ctx.save_for_backward(v)
        return (v > 0).to(v.dtype)

    @staticmethod
    def backward(ctx, g):
        return g / (1 + ctx.saved_tensors[0] ** 2)


@whole
def custom_function(x, h, w):
    ys = []
    for t in range(x.shape[1]):
        ys.append(_Spike.apply(h))
        h = 0.9 * h + x[:, t] - ys[-1] @ w
    return torch.stack(ys)


@whole
def partly_without_gradient(x, h, w):
    for t in range(x.shape[1]):
        with torch.no_grad():
            scale = x[:, t].abs() + h.abs().max()
        h = (h @ w + x[:, t]) / scale
    return h


@peeled
def first_step_differs(x, h, w):
    h, ys = None, []
    for t in range(x.shape[1]):
        h = x[:, t] if h is None else h.tanh() @ w + x[:, t]
        ys.append(h.sin())
    return torch.stack(ys)


@peeled
def first_step_by_its_index(x, h, w):
    for t in range(x.shape[1]):
        h = torch.tanh(h @ w + x[:, t]) if t > 0 else x[:, t] + h
    return h


@peeled
def carry_is_broadcast(x, h, w):
    h, ys = h[0], []
    for step in x.unbind(1):
        h = step.sigmoid() * h + w[0]
        ys.append(h)
    return torch.stack(ys)


@peeled
def last_step_differs(x, h, w):
    ys = []
    for t in range(x.shape[1]):
        ys.append(h.sin())
        if t + 1 < x.shape[1]:
            h = h.tanh() @ w + x[:, t + 1]
    return torch.stack(ys)


@peeled
def first_step_writes_to_a_result(x, h, w):
    first = h = h * 1
    for t in range(x.shape[1]):
        h += x[:, t]
        h = h.tanh() @ w
    return h + first


@peeled
def index_wraps_around(x, h, w):
    for t in range(x.shape[1]):
        h = torch.tanh(h @ w + x[:, t - 1])
    return h


@trap
def detached_now_and_then(x, h, w):
    for t in range(x.shape[1]):
        h = torch.tanh((h.detach() if t % 9 == 8 else h) @ w + x[:, t])
    return h


@trap
def earlier_outputs_are_overwritten(x, h, w):
    h, ys = h * 1, []
    for t in range(x.shape[1]):
        h.add_(x[:, t])
        h = h + w[0]
        ys.append(h)
    return torch.stack(ys)


@trap
def added_by_index(x, h, w):
    """Has an argument named `source`, as each node's line is."""
    for t in range(x.shape[1]):
        h = h.index_add(1, torch.tensor([2, 0, 2]), torch.tanh(h @ w + x[:, t]))
    return h


@trap
def nan_in_an_unread_step(x, h, w):
    x, ys = x.index_fill(1, torch.tensor([x.shape[1] - 2]), torch.nan), []
    for t in range(x.shape[1]):
        h = torch.tanh(h @ w + x[:, t])
        ys.append(h)
    return torch.stack(ys[:6])


class Normalised(torch.autograd.Function):
    """Its backward makes a NaN of zeros."""

    @staticmethod
    def forward(_, x):
        return x * 2

    @staticmethod
    def backward(_, g):
        return g / g.norm()


@trap
def custom_backward_of_unread_values(x, h, w):
    before, after = [], []
    for t in range(x.shape[1]):
        before.append(h @ w)
        h = Normalised.apply(h / 4 + x[:, t])
    for t in range(x.shape[1]):
        after.append(Normalised.apply(x[:, t]))
    return torch.stack(before), torch.stack(after[::2])


@trap
def view_of_a_written_carry(x, h, w):
    h, ys = h * 1, []
    first = h[0]
    for t in range(x.shape[1]):
        h += x[:, t]
        ys.append(first + w[0])
    return torch.stack(ys)


@trap
def carried_view_is_overwritten(x, h, w):
    h, seen, ys = h * 1, w[0], []
    for t in range(x.shape[1]):
        h += x[:, t]
        ys.append(seen + 1)
        seen = h[0]
    return torch.stack(ys)


@trap
def whole_output_is_read(x, h, w):
    out = torch.zeros_like(x)
    for t in range(x.shape[1]):
        out[:, t] = out.mean(1) @ w + x[:, t] + h
    return out


@trap
def windows_overlap(x, h, w):
    out = F.pad(x, (0, 0, 0, 1))
    for t in range(x.shape[1]):
        out[:, t : t + 2] += out[:, t : t + 1].clone().tanh() @ w + h[:, None]
    return out


@trap
def views_are_written_later(x, h, w):
    x, steps = x * 1, []
    for t in range(x.shape[1]):
        steps.append(x[:, t])
        h = h + steps[-1]
    x.mul_(2)
    steps[4].add_(1)
    return torch.stack(steps) @ w + h + x.sum(1)


@trap
def last_state_is_written_later(x, h, w):
    ys = []
    for t in range(x.shape[1]):
        h = h.tanh() @ w + x[:, t]
        ys.append(h[:, 1:])
    h += 1
    return torch.stack(ys), h * 1


@trap
def gradient_by_a_step(x, h, w):
    hs = []
    for t in range(x.shape[1]):
        h = torch.tanh(h @ w + x[:, t])
        hs.append(h)
    return torch.autograd.grad(h.sum(), hs[1], create_graph=True)[0]


#: Most steps of these need not run, if there are enough of them.
SKIPPED = [
    "comprehension",
    "last_step_differs",
    "first_step_by_its_index",
    *("indexed", "chunks", "zipped", "both_directions", "written_out", "added_backwards"),
    *("read_from_the_output", "two_steps_back", "in_place", "in_place_then_rebound"),
    *("masks_and_resets", "shared_cell_twice", "custom_function", "partly_without_gradient"),
    *("first_step_differs", "index_wraps_around", "layers_in_a_step", "last_item_is_the_state"),
]


@whole
def layers_in_a_step(x, h, w):
    states, ys = [h, -h], []
    for t in range(x.shape[1]):
        y = x[:, t]
        for layer, weight in enumerate((w, w.T)):
            y = states[layer] = F.silu(states[layer] @ weight + y).tanh()
        ys.append(y)
    return torch.stack(ys)


@whole
def comprehension(x, h, w):
    return torch.stack([torch.tanh(h @ w + x[:, t]) for t in range(x.shape[1])])


@whole
def last_item_is_the_state(x, h, w):
    hs = [h]
    for t in range(x.shape[1]):
        hs.append(torch.tanh(hs[-1] @ w + x[:, t]))
    return torch.stack(hs[1:]) / len(hs)


def _late(change):
    """A loop that looks uniform at both ends. `change(h, t, ys, state)` gives the next `h`."""

    def model(x, h, w):
        ys, state = [], {"count": 0, "numbers": iter(range(1000)), "seen": []}
        for t in range(x.shape[1]):
            h = change(torch.tanh(h @ w + x[:, t]), t, ys, state)
            ys.append(h)
        return torch.stack(ys)

    return model


def _counted(h, t, ys, state):
    state["count"] += 1
    return -h if state["count"] == 40 else h


def _drawn(h, t, ys, state):
    for number in state["numbers"]:
        h = -h if number == 40 else h
        break
    return h


def _logged(h, t, ys, state):
    state["seen"].append(h)
    return -h if len(state["seen"]) == 40 else h


def _swapped_items(x, h, w):
    ys = []
    for t in range(x.shape[1]):
        h = torch.tanh(h @ w + x[:, t])
        ys.append(h)
    ys[30], ys[40] = ys[40], ys[30]
    return torch.stack(ys)


def _list_is_returned(x, h, w):
    ys = []
    for t in range(x.shape[1]):
        h = torch.tanh(h @ w + x[:, t])
        ys.append(h.detach())
    return ys


def _item_from_the_middle(x, h, w):
    ys = []
    for t in range(x.shape[1]):
        h = torch.tanh(h @ w + x[:, t])
        ys.append(h)
    try:
        return ys[40] * 2
    except RuntimeError:
        return h


def _swapped_weights(x, h, w):
    other = -w
    for t in range(x.shape[1]):
        h = torch.tanh(h @ w + x[:, t])
        w, other = other, w
    return h @ w


def _left_early(x, h, w):
    try:
        for t in range(1000):
            h = torch.tanh(h @ w + x[:, t])
    except IndexError:
        return h


def _counted_in_a_tensor(x, h, w):
    count = torch.zeros(())
    for t in range(x.shape[1]):
        h = torch.tanh(h @ w + x[:, t])
        count += 1
    return h / count.item()


def _output_before_the_update(x, h, w):
    ys = []
    for t in range(x.shape[1]):
        ys.append(h)
        h = torch.tanh(h @ w + x[:, t])
    return torch.stack(ys)


def _one_piece_is_replaced(x, h, w):
    steps = list(x.unbind(1))
    steps[40] = -steps[40]
    for step in steps:
        h = torch.tanh(h @ w + step)
    return h


def _piece_known_by_identity(x, h, w):
    steps = x.unbind(1)
    for step in steps:
        h = torch.tanh(h @ w + step)
        h = -h if step is steps[40] else h
    return h


def _collected_in_a_dict(x, h, w):
    ys = {step: step @ w for step in x.unbind(1)}
    return torch.stack([*ys.values()])


_FLAGS = [t == 40 for t in range(1000)]
#: Skipping steps of these would be wrong, though their first and last steps are all alike.
DECEPTIVE = {
    "remainder": _late(lambda h, t, *_: h.detach() if t % 64 == 40 else h),
    "comparison": _late(lambda h, t, *_: -h if 30 < t < 40 else h),
    "truth": _late(lambda h, t, *_: h if t - 40 else -h),
    "member": _late(lambda h, t, *_: -h if t in {40, 41} else h),
    "key": _late(lambda h, t, *_: h * {40: 2}.get(t, 1)),
    "list": _late(lambda h, t, *_: -h if _FLAGS[t] else h),
    "generator": _late(lambda h, t, *_: h if all(t - n for n in (40, 41)) else -h),
    "square": _late(lambda h, t, *_: h / (t * t + 1)),
    "text": _late(lambda h, t, *_: -h if f"{t}" == "40" else h),
    "length": _late(lambda h, t, ys, _: -h if len(ys) == 40 else h),
    "table": _late(lambda h, t, *_: -h if (torch.arange(1000) == 40)[t] else h),
    "offset": _late(lambda h, t, *_: -h if torch.empty(1000)[t].storage_offset() == 40 else h),
    "guard": _late(lambda h, t, *_: -h if h.sum() * 0 + t == 40 else h),
    **{
        model.__name__[1:]: _late(model) if "state" in model.__code__.co_varnames else model
        for model in (
            *(_piece_known_by_identity, _collected_in_a_dict, _list_is_returned),
            *(_counted, _drawn, _logged, _swapped_items, _item_from_the_middle, _swapped_weights),
            *(_left_early, _counted_in_a_tensor, _output_before_the_update, _one_piece_is_replaced),
        )
    },
}
