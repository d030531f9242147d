"""Groups items by a key."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

_Item = TypeVar("_Item")


_Key = TypeVar("_Key", bound=Hashable)


def gather(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    """Groups the items by key, and keeps the order in which keys and items came."""
    gathered = defaultdict(list)
    for item in items:
        gathered[key(item)].append(item)
    return dict(gathered)
