"""What a Python job imports to use the stand-in NPU. tests/helpers/cann.py sets its variables."""

import ctypes
from contextlib import contextmanager
from ctypes import c_char_p, c_size_t, c_uint32, c_uint64, c_void_p

# Not into the global scope, just as Python loads torch_npu's extension.
_library = ctypes.CDLL("libtorch_npu.so")
# A linked caller gets a preloaded hook before CANN's own function. So do these.
_preloaded = ctypes.CDLL(None)
_COUNTERS = "allocs frees live_bytes peak_bytes reserved_bytes peak_reserved_bytes retries failures"


def function(name, result, *arguments, library=_library):
    """Any function of cann.h but MSTX's."""
    found = getattr(_preloaded, name, None) or getattr(library, name)
    found.restype, found.argtypes = result, arguments
    return found


start = function("npu_start", ctypes.c_int, ctypes.c_int)
alloc = function("npu_alloc", c_void_p, c_size_t)  # None when the device is full
free = function("npu_free", None, c_void_p)
empty_cache = function("npu_empty_cache", None)
use_workspace = function("npu_use_workspace", None, c_size_t)
finalize = function("aclFinalize", ctypes.c_int)


def stats():
    counters = function("npu_stats", ctypes.POINTER(c_uint64))()
    return {name: counters[i] for i, name in enumerate(_COUNTERS.split())}


def driver_alloc(size, module=33):
    """Device memory from outside the pool, as HCCL's (module 3) is."""
    block = c_void_p()
    allocate = function("rtMalloc", ctypes.c_int, c_void_p, c_uint64, ctypes.c_int, ctypes.c_int)
    allocate(ctypes.byref(block), size, 0, module)
    return block.value


def pinned_alloc(size):
    block = c_void_p()
    function("aclrtMallocHost", ctypes.c_int, c_void_p, c_size_t)(ctypes.byref(block), size)
    return block.value


driver_free = function("aclrtFree", ctypes.c_int, c_void_p)
pinned_free = function("aclrtFreeHost", ctypes.c_int, c_void_p)
_launch = function(
    "rtAicpuKernelLaunchExWithArgs",
    *(ctypes.c_int, c_uint32, c_char_p, c_uint32, c_void_p, c_void_p, c_void_p, c_uint32),
)


def launch(name, stream=1):
    return _launch(2, name.encode(), 1, None, None, stream, 1)


def _mstx(name, result, *arguments):
    return function(name, result, *arguments, library=ctypes.CDLL("libms_tools_ext.so"))


def mark(text):
    _mstx("mstxMarkA", None, c_char_p, c_void_p)(text.encode(), None)


def range_start(text):
    return _mstx("mstxRangeStartA", c_uint64, c_char_p, c_void_p)(text.encode(), None)


def range_end(number):
    _mstx("mstxRangeEnd", None, c_uint64)(number)


@contextmanager
def step():
    number = range_start("step start")
    yield
    range_end(number)
