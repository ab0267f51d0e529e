"""Where a snapshot has found a number, so that it can be read again or replaced by a symbol."""

from dataclasses import dataclass
from typing import Any

from ssmc.state.places import Single, built_in_class


@dataclass(slots=True, eq=False)
class Spot:
    #: A dict, a list or a deque; a place for one value; or the spot of a tuple.
    holder: Any
    key: Any
    path: str

    def read(self) -> Any:
        holder = self.holder
        if type(holder) is dict:
            return holder[self.key]
        if isinstance(holder, Spot):
            return holder.read()[self.key]
        if isinstance(holder, Single):
            return holder.read()
        return built_in_class(holder).__getitem__(holder, self.key)

    def assign(self, value: object) -> None:
        holder = self.holder
        if isinstance(holder, Spot):
            old = holder.read()
            items = (*old[: self.key], value, *old[self.key + 1 :])
            holder.assign(items if type(old) is tuple else old._make(items))
        elif isinstance(holder, Single):
            holder.assign(value)
        else:
            built_in_class(holder).__setitem__(holder, self.key, value)

    def outermost(self) -> "Spot":
        """The spot that an assignment to this one changes, since tuples are made anew."""
        return self.holder.outermost() if isinstance(self.holder, Spot) else self
