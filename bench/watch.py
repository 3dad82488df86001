"""What watching one tensor adds to each operator, in CPU time: python bench/watch.py"""

import tempfile
import time

import torch

import memscope


def operator_us(calls: int) -> float:
    x = torch.ones(1)
    rounds = []
    for _ in range(7):
        start = time.process_time()
        for _ in range(calls):
            x.neg()
        rounds.append((time.process_time() - start) / calls * 1e6)
    return min(rounds)


def main() -> None:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder, memscope.record(folder):
        print(f"nothing watched: {operator_us(5000):.1f} us")
        for size_bytes, calls in (4 << 10, 5000), (1 << 20, 200), (64 << 20, 3):
            tensor = torch.ones(size_bytes // 4)
            memscope.watch(tensor)
            print(f"{size_bytes >> 10} KiB watched: {operator_us(calls):.1f} us")
            memscope.unwatch(tensor)
        print(f"nothing watched again: {operator_us(5000):.1f} us")


if __name__ == "__main__":
    main()
