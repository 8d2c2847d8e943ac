"""Has each shape of control flow. With an argument it traces itself, and prints the lines that it ran."""

import sys

if False:  # Imports would take most of the test's time.
    from typing import Any, Iterator


def squares(n: int) -> "Iterator[int]":
    for i in range(n):
        yield i * i


def flow(n: int) -> int:
    a = n
    b = a
    c = b
    while a > 0:
        a -= 1
        if a % 3 == 0:
            continue
        elif a == 1:
            break
        c += a if a > 4 else 1
    try:
        c //= n % 2
    except ZeroDivisionError:
        c = 0
    finally:
        b = c
    total = max(
        a,
        -b,
    )
    for square in squares(2):
        total += square
    return total + (lambda: n)()


def work() -> None:
    for n in (0, 2, 3, 5, 6, 1, 2, 4, 7):  # This is enough for the interpreter to rewrite its instructions.
        flow(n)


def trace(frame: "Any", event: str, _: object) -> object:
    if event == "line" and frame.f_code.co_filename == __file__:
        print(frame.f_lineno)
    return trace


if len(sys.argv) > 1:
    sys.settrace(trace)
work()
