"""A caching allocator on a device that is not there, reported through include/memscope.h."""

import ctypes

MIB = 1 << 20
_table = (ctypes.c_void_p * 8).in_dll(ctypes.CDLL(None), "memscope_functions_1")
_alloc, _free, _reserved, _limit, _failure = (
    ctypes.CFUNCTYPE(None, ctypes.c_void_p, *[ctypes.c_uint64] * count)(_table[index])
    for index, count in enumerate((2, 1, 1, 1, 1), 1)
)


class Pool:
    """Best fit in segments that are never given back, as in PyTorch's."""

    def __init__(self, device, limit_bytes, segment_bytes):
        self.tensors = (ctypes.c_char_p * 3)(b"tensor", device.encode())
        self.driver = (ctypes.c_char_p * 3)(b"driver", device.encode())
        self.limit_bytes, self.segment_bytes = limit_bytes, segment_bytes
        self.segments, self.blocks = {}, {}
        _limit(self.tensors, limit_bytes)

    def gaps(self):
        for start, size in self.segments.items():
            at = start
            for address in sorted(each for each in self.blocks if start <= each < start + size):
                yield address - at, at
                at = address + self.blocks[address]
            yield start + size - at, at

    def empty(self, size):
        if fitting := [gap for gap in self.gaps() if gap[0] >= size]:
            address = min(fitting)[1]
        else:
            taken, wanted = sum(self.segments.values()), max(size, self.segment_bytes)
            if taken + wanted > self.limit_bytes:
                _failure(self.tensors, size)
                raise MemoryError
            self.segments[address := 0x7F0000000000 + 2 * taken] = wanted
            _alloc(self.driver, address, wanted)
            _reserved(self.tensors, taken + wanted)
        self.blocks[address] = size
        _alloc(self.tensors, address, size)
        return address

    def free(self, *addresses):
        for address in addresses:
            _free(self.tensors, address)
            del self.blocks[address]
