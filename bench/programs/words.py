"""Counts random words, for the given number of rounds."""
import random
import sys

total: int = 0
for _ in range(int(sys.argv[1])):
    counts: dict[str, int] = {}
    for _ in range(20000):
        word: str = format(random.getrandbits(14), "x")
        counts[word] = counts.get(word, 0) + 1
    total += len(sorted(counts))
print(total)
