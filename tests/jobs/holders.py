"""Many leaks in one job. Each line marked `# @name` allocates what one kind of holder keeps.

Every method that a search could be tempted to call counts itself in `touched`.
"""

import asyncio
import collections
import contextvars
import ctypes
import dataclasses
import functools
import gc
import itertools
import logging
import logging.handlers
import queue
import sys
import threading
import types
import weakref

import numpy
import torch
import torch._dynamo  # else checkpoint() imports it, and leaves its callers' frames in a cycle
from torch import nn
from torch.utils.checkpoint import checkpoint

import memscope
from kit import note

N = 1024
touched = collections.Counter()
weight = torch.ones(N, requires_grad=True)


class Touchy:
    def __getattribute__(self, name):
        touched["getattr"] += 1
        return object.__getattribute__(self, name)

    def __hash__(self):
        touched["hash"] += 1
        return 1

    def __eq__(self, other):
        touched["eq"] += 1
        return self is other

    def __repr__(self):
        touched["repr"] += 1
        return "touchy"


class TouchyList(list):
    def __iter__(self):
        touched["iter"] += 1
        return super().__iter__()


class Wrapped(torch.Tensor):
    @staticmethod
    def __new__(cls, inner):
        return torch.Tensor._make_wrapper_subclass(cls, inner.shape)

    def __init__(self, inner):
        self.inner = inner

    @classmethod
    def __torch_function__(cls, *arguments, **options):
        touched["torch_function"] += 1
        return NotImplemented

    @classmethod
    def __torch_dispatch__(cls, *arguments, **options):
        touched["torch_dispatch"] += 1
        return NotImplemented


class Slotted:
    __slots__ = ("payload", "previous")


@dataclasses.dataclass
class Trainer:
    history: dict
    registry = []

    def report(self):
        pass


class Saves(torch.autograd.Function):
    @staticmethod
    def forward(context, value, extra):
        context.save_for_backward(extra)
        return value.sum()


class Remembers(torch.autograd.Function):
    @staticmethod
    def forward(context, value):
        context.saved = [value.exp()]  # @context_cycle
        return context.saved[0]


class Loop:
    def __init__(self):
        self.rows = torch.ones(N)  # @cycle
        self.again = self.__init__


def make_closure():
    enclosed = []
    return lambda value: enclosed.append(value)


def remember(value, seen=[]):  # noqa: B006
    seen.append(value)


def collect():
    gathered = []
    while True:
        gathered.append((yield))


def produce():
    while True:
        yield torch.ones(N)  # @cycled


@functools.cache
def cached(step):
    return torch.ones(N)  # @cached


@functools.lru_cache(maxsize=1000)
def cached_with_limit(step):
    return torch.ones(N)  # @cached_with_limit


def fail():
    rows = torch.ones(N)  # @traceback
    raise ValueError(len(rows))


async def wait_for_ever():
    request = torch.ones(N)  # @task
    await asyncio.sleep(1e6, request)


def serve(inbox):
    backlog = []
    while True:
        backlog.append(inbox.get())
        inbox.task_done()


def unpack(packed):
    touched["unpack"] += 1
    return packed[0]


trainer = Trainer({"loss": [], "other": []})
views, arrays, storages, partials, methods, errors, tagged = ([] for _ in range(7))
wrapped, sparse, capsules, buffers, leaves, bases, graphs = ([] for _ in range(7))
indexed, in_place, customs, packed, checkpointed, hooked, touchy = ([] for _ in range(7))
recent = collections.deque(maxlen=15)
line, waiting, members, by_tensor = collections.deque(), queue.Queue(), set(), {}
ordered, by_touchy, odd_keys = collections.OrderedDict(), {}, {}
strict = TouchyList()
objects = numpy.empty(30, dtype=object)
state = types.SimpleNamespace(chain=None, cache=torch.ones(0))
local = threading.local()
local.stash = []
variable = contextvars.ContextVar("variable")
variable.set([])
closure, collector, endless = make_closure(), collect(), itertools.cycle(produce())
next(collector)
logger = logging.getLogger("job")
logger.addHandler(logging.handlers.BufferingHandler(1000))
loop = asyncio.new_event_loop()
inbox = queue.Queue()
threading.Thread(target=serve, args=(inbox,), daemon=True).start()
model = nn.Sequential(nn.Identity(), nn.Sequential(collections.OrderedDict(probe=nn.Identity())))
model[1].probe.outputs = []
library = sys.modules["library"] = types.ModuleType("library")
library.table = []
unowned = ctypes.py_object([])
ctypes.pythonapi.Py_IncRef(unowned)
unowned = id(unowned.value)


class Scripted(nn.Module):
    items: list[torch.Tensor]

    def __init__(self):
        super().__init__()
        self.items = []

    def forward(self, value):
        self.items.append(value)


scripted, futures, opaque = torch.jit.script(Scripted()), [], []
probed = nn.Parameter(torch.ones(1))


def append_to_unowned(value):
    ctypes.pythonapi.PyList_Append(ctypes.c_void_p(unowned), ctypes.py_object(value))


def leak_by_references(step):
    global extended
    trainer.history["loss"].append(torch.ones(N))  # @attribute
    Trainer.registry.append(torch.ones(N))  # @class_attribute
    views.append(torch.ones(N)[:2])  # @view
    arrays.append(torch.ones(N).numpy()[1:])  # @numpy
    buffers.append(memoryview(torch.ones(N).numpy()))  # @memoryview
    objects[step] = [torch.ones(N)]  # @object_array
    storages.append(torch.ones(N).untyped_storage())  # @storage
    capsules.append(torch.ones(N).__dlpack__())  # @dlpack
    partials.append(functools.partial(print, end=torch.ones(N)))  # @partial
    methods.append(Trainer(torch.ones(N)).report)  # @method
    line.append(torch.ones(N))  # @deque
    waiting.put(torch.ones(N))  # @queue
    members.add(torch.ones(N))  # @set
    by_tensor[torch.ones(N)] = step  # @key
    ordered[step, "a"] = torch.ones(N)  # @ordered
    by_touchy[Touchy()] = torch.ones(N)  # @touchy_key
    odd_keys[f"\x1b[2J'\udc80é{step:0999}"] = torch.ones(N)  # @odd_key
    strict.append(torch.ones(N))  # @list_subclass
    touchy.append(Touchy())
    touchy[-1].field = torch.ones(N)  # @touchy
    link = Slotted()
    link.payload, link.previous, state.chain = torch.ones(N), state.chain, link  # @chain
    local.stash.append(torch.ones(N))  # @thread_local
    variable.get().append(torch.ones(N))  # @context_variable
    closure(torch.ones(N))  # @closure
    remember(torch.ones(N))  # @default
    collector.send(torch.ones(N))  # @generator
    next(endless), cached(step), cached_with_limit(step), Loop()
    logger.error("%s", torch.ones(N))  # @log_record
    loop.create_task(wait_for_ever())
    loop.run_until_complete(asyncio.sleep(0))
    inbox.put(torch.ones(N))  # @thread
    inbox.join()
    model[1].probe.outputs.append(torch.ones(N))  # @submodule
    model[0].register_forward_hook(functools.partial(print, torch.ones(N)))  # @hook
    library.table.append(torch.ones(N))  # @library
    tagged.append(torch.empty(0))
    tagged[-1].extra = torch.ones(N)  # @tensor_attribute
    wrapped.append(Wrapped(torch.ones(N)))  # @subclass
    values = torch.ones(N)  # @sparse
    sparse.append(torch.sparse_coo_tensor(torch.arange(N)[None], values, check_invariants=False))
    opaque.append(torch.ones(N).to_mkldnn())  # @onednn
    probed.register_post_accumulate_grad_hook(torch.ones(N).add)  # @accumulation_hook
    scripted(torch.ones(N))  # @torchscript
    futures.append(torch.futures.Future())
    futures[-1].set_result(torch.ones(N))  # @future
    both = torch.ones(N)  # @beside_bounded
    recent.append(both)
    trainer.history["other"].append([both])
    extended = state.cache = torch.cat([state.cache, torch.ones(N)])  # @replaced
    append_to_unowned(torch.ones(N))  # @loose
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(torch.ones(N).untyped_storage()))  # @native


def leak_by_exception():
    try:
        fail()
    except ValueError as error:
        errors.append(error)


def leak_by_autograd():
    leaves.append(torch.zeros(1).expand(N).requires_grad_())
    leaves[-1].grad = torch.ones(N)  # @grad
    hidden = weight.exp()  # @graph
    graphs.append(hidden.sum())
    factor = torch.ones(N)  # @base
    product = weight * factor
    with torch.no_grad():
        bases.append(product[:])
    places = torch.arange(N)  # @saved_list
    indexed.append(weight[places].sum())
    scale = torch.ones(N // 2)  # @in_place
    in_place.append(weight.clone())
    in_place[-1][: N // 2].mul_(scale)
    customs.append(Saves.apply(weight, torch.ones(N)))  # @function
    with torch.autograd.graph.saved_tensors_hooks(lambda saved: [saved], unpack):
        packed.append((weight * torch.ones(N)).sum())  # @packed
    inputs = weight + 1  # @checkpoint
    checkpointed.append(checkpoint(torch.sin, inputs, use_reentrant=False).sum())
    hooked.append(weight.sum())
    hooked[-1].grad_fn.register_hook(functools.partial(print, torch.ones(N)))  # @node_hook
    Remembers.apply(weight)
    own = weight + 2  # @hook_cycle
    own.register_hook(lambda gradient: gradient * own)


def train():
    logs = []
    for step in range(20):
        leak_by_references(step)
        leak_by_exception()
        leak_by_autograd()
        logs.append(torch.ones(N))  # @local
        passing = torch.ones(N)
        gone = weakref.ref(passing)
        before = touched.copy(), gc.get_stats()
        memscope.step()
        del passing
        assert gone() is None and before == (touched, gc.get_stats()) and not gc.isenabled()
        yield


gc.disable()
results = [torch.ones(N) for _ in train()]  # @temporary
note(finished=True)
