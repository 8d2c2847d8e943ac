"""Prints the repr of each variable of look, and then ends as its argument says."""

import collections
import os
import sys


class Order:
    tax = 0.2

    def __init__(self, item: str, counts: list[int]) -> None:
        self.item, self.counts = item, counts

    def __repr__(self) -> str:
        return f"Order(item={self.item!r}, counts={self.counts})"

    @property
    def total(self) -> int:
        return sum(self.counts)


class Point:
    __slots__ = "x", "y"

    def __init__(self, x: int, y: float) -> None:
        self.x, self.y = x, y

    def __repr__(self) -> str:
        return f"Point(x={self.x}, y={self.y})"


Pair = collections.namedtuple("Pair", "left right")
limit: int = 3


def look(turn: int) -> object:
    numbers = [0, -1, 2**70, -(2**31), 0.1, 1e100, 3.0, True, None]
    texts = ("it's", 'a "b"\n', "é€😀\x1b", b"\xff'", bytearray(b"ab"), (1,), ())
    table = {"ms": turn, 7: {1, 2}, (1, "a"): frozenset(), "gone": 0, "none": set()}
    del table["gone"]
    order, point, error = Order("nut", [1, 2]), Point(1, 2.5), KeyError("k")
    opened = Order("bolt", [])
    vars(opened)
    print(*map(repr, (turn, numbers, texts, table, order, point, error, opened)), sep="\n", flush=True)  # @look
    pair, cycle = Pair(1, 2), []
    cycle.append(cycle)
    return lambda: turn  # @later


def parse(row: str) -> object:
    return collections.UserDict({"1": 1})[row]  # @parse


def crash(address: int) -> int:
    import ctypes

    return ctypes.CDLL(sys.argv[2]).poke(address)  # @crash


for turn in range(3):
    look(turn)
    os.getppid()
if sys.argv[1] == "raise":
    sorted(["1", "{"], key=parse)  # @sorted
elif sys.argv[1] == "crash":
    crash(8)
elif sys.argv[1] == "exit":
    try:
        parse("{")
    except KeyError:
        sys.excepthook(*sys.exc_info())
        sys.exit(1)
