import multiprocessing
import os
import threading

laps = 0


def count():
    global laps
    for _ in range(100000):
        laps += 1


def draw(_):
    with total.get_lock():
        total.value += 1
    return os.getpid(), os.urandom(4).hex()


threads = [threading.Thread(target=count) for _ in range(3)]
for t in threads:
    t.start()
for t in threads:
    t.join()
total = multiprocessing.Value("i")
with multiprocessing.get_context("fork").Pool(3) as pool:
    print("laps", laps, list(pool.imap_unordered(draw, range(6))), total.value)
