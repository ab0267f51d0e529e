"""Finds for how many steps a model's streaming form is the model.

A graph holds one length, so it cannot tell a filter that is as long as the input from one that is
cut at that length. The model is therefore recorded on longer inputs too, which take no memory. A
stream may go as far as those give the very same streaming form. The lengths that are tried are
each at which a comparison in the model's Python would turn or a slice would reach its bound, and
a few very long ones.
"""

import bisect
import math
import re
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import suppress

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from ssmc.execution.guards import fingerprint
from ssmc.execution.native import compiler
from ssmc.execution.recorders import recorder_for
from ssmc.recording.call import Call
from ssmc.recording.graph import Json
from ssmc.recording.observing.comparisons import Comparisons, Turn
from ssmc.recording.results.recording import Recording
from ssmc.support.errors import Error

#: The lengths to try. The shorter is first, since a model that loops takes long to record.
_TRIALS = (2**16, 2**24)
#: The recorder skips steps of a loop over this many hops, if it can do so at any length.
_SHORT_LOOP = 80
#: A loop is tried no further than these many. Even a skipped step takes a place in each list.
_LONGEST_LOOP, _LONGEST_SKIPPING_LOOP = 2**12, 2**16
#: How often the estimate of a turn is improved.
_MOST_ESTIMATES = 24
#: A graph with none of these ops does not look across time, and so has no stream.
_ACROSS_TIME = re.compile(
    r"loop|scan|mlstm|attention|conv|cum|_fft_c2r|unfold|as_strided|pool|pad|cat|stack|roll|col2im"
    r"|index|gather|copy|scatter"
)
_CUTS = re.compile(r"aten\.(slice|slice_scatter|split|unsafe_split)\.")
#: This is half as many elements as the graph format allows in a tensor.
_MAX_ELEMENTS = 2**39


def with_stream_limit(graph: Json, call: Call, recording: Recording) -> Json:
    """Returns `graph`, which comes from `recording`, with a `stream_limit` if it needs one."""
    form = _streaming_form(recording)
    limit = _Trials(call, recording, form).limit() if form else None
    return graph if limit is None else graph | {"stream_limit": limit}


def _streaming_form(recording: Recording) -> Json | None:
    """The plan for a single hop, or None if the model cannot be streamed."""
    if any(_ACROSS_TIME.search(node["op"]) for node in recording.graph["nodes"]):
        with suppress(Error):
            return compiler.describe_plan(recording.graph, compiler.Options(True, None, stream=1))
    return None


def _shapes(recording: Recording) -> list[list[int]]:
    return [value["shape"] for value in recording.graph["values"].values()]


def _bounds(recording: Recording) -> Comparisons:
    """A slice or a split compares its bounds with the size, and is cut short by that."""
    found, values = Comparisons(), recording.graph["values"]
    for node in recording.graph["nodes"]:
        if _CUTS.match(node["op"]):
            args = node["args"]
            size = values[args["self"]["tensor"]]["shape"][args["dim"]]
            for name in ("start", "end", "split_size"):
                if type(args.get(name)) is int:
                    found.note((str(node.get("source")), name), "<", size, abs(args[name]))
    return found


def _turns(here: Recording, longer: Recording) -> Iterator[Turn]:
    yield from here.comparisons.turning_points(longer.comparisons)
    yield from _bounds(here).turning_points(_bounds(longer))


def _meta_like(like: Tensor, axis: int, length: int) -> Tensor:
    """A dense tensor of that length, laid out as `like` is, on the meta device."""
    shape = [length if each == axis else like.shape[each] for each in range(like.dim())]
    return torch.empty_permuted(shape, like.dim_order(), dtype=like.dtype, device="meta")


class _Trials:
    def __init__(self, call: Call, recording: Recording, form: Json) -> None:
        self._call, self._example = call, recording
        #: Every size that has been seen. The model's own limit, if it has one, is among them.
        self._sizes = {size for shape in _shapes(recording) for size in shape}
        self._recordings: dict[int, Recording | None] = {}
        self._forms: dict[int, object] = {}
        given = call.arguments().tensors
        #: Only lengths that differ from the example's by whole hops are tried.
        self._hop: int = form["stream"]["hop"]
        self._length = 0
        #: The time axis of each streamed argument.
        self._axes: dict[int, int] = {}
        for sequence in form["stream"]["sequences"]:
            index, axis = recording.inputs.get(sequence["name"], len(given)), sequence["axis"]
            if sequence["role"] == "input" and index < len(given):
                self._axes[id(given[index])], self._length = axis, given[index].shape[axis]

    def limit(self) -> int | None:
        if not self._axes:
            return None
        ops = {node["op"] for node in self._example.graph["nodes"]}
        growth = _MAX_ELEMENTS // max(map(math.prod, _shapes(self._example)))
        if "ssmc.attention" in ops:  # Its scores grow with the square, for each row and head.
            growth = math.isqrt(growth // self._length)
        longest = min(self._length * growth, _TRIALS[-1])
        if "ssmc.loop" in ops:
            return self._limit_with_loop(longest)
        limit = self._lasting_limit(_TRIALS, longest)
        end = longest if limit is None else limit
        turn = self._first_turn(end, end)
        return limit if turn is None else turn

    def _limit_with_loop(self, longest: int) -> int | None:
        """A turn can keep the recorder from skipping steps, so turns come before long trials."""
        short = self._in_hops(_SHORT_LOOP * self._hop)
        first = self._in_hops(min(2 * max(self._length, short), longest))
        if (turn := self._first_turn(first, first)) is not None:
            return turn
        if (limit := self._lasting_limit((first,), longest)) is not None:
            return limit
        is_quick = self._is_as_quick(first, short)
        reach = max(first, (_LONGEST_SKIPPING_LOOP if is_quick else _LONGEST_LOOP) * self._hop)
        turn = self._first_turn(longest, reach)
        if not is_quick or (turn is not None and turn < reach):
            return turn
        limit = self._lasting_limit((first, reach), longest)
        return turn if limit is None else limit

    def _is_as_quick(self, length: int, shorter: int) -> bool:
        long, short = self._recording_at(length), self._recording_at(shorter)
        return bool(long and short and long.effort <= short.effort)

    def _in_hops(self, length: int) -> int:
        return length - (length - self._length) % self._hop

    def _differs(self, length: int) -> bool:
        wanted = self._form_at(self._length)
        return wanted is None or self._form_at(length) != wanted

    def _lasting_limit(self, trials: tuple[int, ...], longest: int) -> int | None:
        """The length beyond which the model goes on computing something else."""
        holds = self._length
        for trial in trials:
            length = self._in_hops(min(trial, longest))
            if length > holds and self._differs(length):
                sizes = sorted(
                    {self._in_hops(size) for size in self._sizes if holds < size < length}
                )
                count = bisect.bisect_left(sizes, True, key=self._differs)
                return sizes[count - 1] if count else holds
            holds = max(holds, length)
        return None

    def _first_turn(self, end: int, reach: int) -> int | None:
        """The length before the first one, up to `end`, at which the model's Python takes another
        branch and computes something else. It may take the old branch again later. A turn beyond
        `reach` is not tried, and is taken to compute something else."""
        holds, waiting, hop = self._length, {self._length}, self._hop
        followed = Counter[Hashable]()
        while waiting:
            waiting.remove(length := min(waiting))
            if length > reach:
                return length
            if length > holds and self._differs(length):
                return holds if self._differs(length - hop) else length - hop
            holds = length
            here, longer = self._recording_at(length), self._recording_at(length + hop)
            if not (here and longer):
                waiting |= {length + hop} if length < end else set()
                continue
            turns = [
                turn
                for turn in _turns(here, longer)
                if turn.steps
                and followed[turn.instruction] < (_MOST_ESTIMATES if turn.is_estimate else 1)
            ]
            followed.update({turn.instruction for turn in turns})
            waiting.update(n for turn in turns if (n := length + turn.steps * hop) <= end)
        return None

    def _form_at(self, length: int) -> object:
        """Returns all that determines the stream for this length, or None if there is no stream."""
        if length not in self._forms:
            recording, self._forms[length] = self._recording_at(length), None
            if recording and (form := _streaming_form(recording)):
                constants = {name: fingerprint(t) for name, t in recording.constants.items()}
                self._forms[length] = (
                    form["forward"],
                    form["stream"],
                    form["kernel_digests"],
                    constants,
                )
        return self._forms[length]

    def _recording_at(self, length: int) -> Recording | None:
        if length not in self._recordings:
            self._recordings[length] = self._record(length)
        return self._recordings[length]

    def _record(self, length: int) -> Recording | None:
        def stretched(x: Tensor) -> Tensor:
            return _meta_like(x, self._axes[id(x)], length) if id(x) in self._axes else x

        model, example = self._call.model, self._example
        args, kwargs = pytree.tree_map_only(Tensor, stretched, (self._call.args, self._call.kwargs))
        call = Call(model, args, kwargs, self._call.modes)
        if any(id(x) in self._axes for x in call.arguments().tensors):
            return None  # The tensor is inside a user's object, which cannot be rebuilt.
        reads = example.expected_values()
        try:
            recording = recorder_for(call, fake_device=example.device, known_reads=reads).record()
        except Exception:  # The model may reject the length with any exception.
            return None
        self._sizes |= {size for shape in _shapes(recording) for size in shape}
        return recording
