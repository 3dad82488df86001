"""What the tests' jobs import. It needs neither memscope nor PyTorch, and runs on any CPython."""

import ctypes
import json
import os
import sys
import traceback

# Foreign functions add no Python frame, and release the GIL as PyTorch's operators do.
_c10 = ctypes.CDLL(os.environ["STAND_IN_C10"])
make, drop = _c10.make, _c10.drop
make.argtypes, make.restype = [ctypes.c_size_t], ctypes.c_void_p
drop.argtypes, drop.restype = [ctypes.c_void_p], None


def note(**facts):
    """Tell the test something, in one write so that processes do not mix their lines."""
    os.write(1, f"note {json.dumps(facts)}\n".encode())


def scene(function):
    """Run a function at once in a forked child: a trace of its own, without a second import."""
    if pid := os.fork():
        note(**{function.__name__: {"pid": pid, "status": os.waitpid(pid, 0)[1]}})
        return
    try:
        function()
    except BaseException:
        traceback.print_exc()
        sys.stderr.flush()
        os._exit(1)
    os._exit(0)


def bytes_behind(tensors):
    storages = [tensor.untyped_storage() for tensor in tensors]
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())
