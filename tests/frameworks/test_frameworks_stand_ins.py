"""Unmodified jobs on modules of the same shape as vLLM, vLLM-Ascend, verl and MindSpeed-LLM."""

import pytest

from memscope.frameworks import catalog
from memscope.frameworks.entries import target_of
from support import record, write

PARTS = """
    from types import SimpleNamespace as Namespace

    import torch

    def block(size):
        return torch.empty(size, dtype=torch.uint8)

    def model(*sizes):
        made = torch.nn.Module()
        made.weight = torch.nn.Parameter(block(sizes[0]), requires_grad=False)
        made.register_buffer("buffer", block(sizes[1]))
        made.register_buffer("empty", block(0))
        return made

    def spec(name, **fields):
        return type(name, (), fields)()

    def config(**specs):
        groups = [Namespace(layer_names=[name], kv_cache_spec=s) for name, s in specs.items()]
        return Namespace(kv_cache_groups=groups)
"""

MODULES = {
    "vllm_ascend.worker.model_runner_v1": """
        class NPUModelRunner:
            def load_model(self):
                self.model = model(101, 102)
                self.model.lora_a = {"adapter": block(103)}
                self.model.register_buffer("merged", self.model.lora_a["adapter"])
                self.drafter = Namespace(model=model(104, 105))
                block(106)

            def initialize_kv_cache(self):
                self.caches = self.initialize_kv_cache_tensors("config")

            def _get_layer_kv_cache_specs(self, config):
                assert config == "config"
                names = "FullAttentionSpec", "MAMBASpec", "HiddenStateCacheSpec", "my_hidden_state"
                return dict(zip("abcd", map(spec, names)))

            def initialize_kv_cache_tensors(self, kv_cache_config):
                pair = block(111)[8:], block(112)
                others = {"b": [block(113), pair[0]], "c": {"k": block(114)}, "d": block(115)}
                return {"a": pair, **others, "no spec": block(116)}

            def profile_run(self):
                block(121)

            def execute_model(self):
                block(122)

            def capture_model(self):
                block(123)
    """,
    "vllm_ascend.worker.worker": """
        class NPUWorker:
            def compile_or_warm_up_model(self, runner):
                block(124)
                runner.capture_model()
    """,
    "vllm.v1.worker.gpu_model_runner": """
        class GPUModelRunner:
            def load_model(self):
                raise NotImplementedError

            def initialize_kv_cache_tensors(self, kv_cache_config, kernel_block_sizes):
                self.kv_cache_config = kv_cache_config
                return {"a": block(211), "b": block(212)}

            def execute_model(self):
                block(222)
    """,
    "vllm.v1.worker.cpu_model_runner": """
        from vllm.v1.worker.gpu_model_runner import GPUModelRunner

        class CPUModelRunner(GPUModelRunner):
            def load_model(self):
                self.model = model(201, 202)
                self.model.lora_b_stacked = (block(203),)
                self.drafter = object()
    """,
    "vllm.v1.worker.gpu.model_runner": """
        class GPUModelRunner:
            def load_model(self):
                self.model = model(301, 302)
                self.speculator = Namespace(model=model(304, 305))

            def initialize_kv_cache(self, kv_cache_config):
                self.kv_cache_config = kv_cache_config
                self.kv_caches = [block(311), block(312)]
                layers = {"a": Namespace(kv_cache=self.kv_caches[0]), "mlp": object()}
                self.compilation_config = Namespace(static_forward_context=layers)

            def profile_run(self):
                self.execute_model(321)

            def execute_model(self, size):
                block(size)
    """,
    "verl.workers.fsdp_workers": """
        import asyncio

        def remote(function):
            function.dispatch = "all"
            return function

        class ActorRolloutRefWorker:
            @remote
            def update_actor(self):
                block(401)

            async def rollout_mode(self):
                await asyncio.sleep(0)
                block(402)
    """,
}

JOB = """
    import asyncio, importlib, sys
    from parts import block, config, spec
    from kit import note

    note(loaded=sorted({"vllm", "verl", "wrapt", "torch.distributed.fsdp"} & set(sys.modules)))

    from vllm_ascend.worker.model_runner_v1 import NPUModelRunner
    from vllm_ascend.worker.worker import NPUWorker

    ascend = NPUModelRunner()
    ascend.load_model()
    ascend.profile_run()
    ascend.initialize_kv_cache()
    NPUWorker().compile_or_warm_up_model(ascend)
    ascend.execute_model()

    from vllm.v1.worker.cpu_model_runner import CPUModelRunner

    cpu = CPUModelRunner()
    cpu.load_model()
    uniform = spec("UniformTypeKVCacheSpecs", kv_cache_specs={"b": spec("MambaSpec")})
    cpu.initialize_kv_cache_tensors(config(a=spec("FullAttentionSpec"), b=uniform), [16])
    cpu.execute_model()

    from vllm.v1.worker.gpu.model_runner import GPUModelRunner

    newer = GPUModelRunner()
    newer.load_model()
    newer.initialize_kv_cache(config(a=spec("FullAttentionSpec")))
    newer.profile_run()
    newer.execute_model(322)

    from verl.workers.fsdp_workers import ActorRolloutRefWorker

    async def bystander():
        block(403)

    async def both(worker):
        await asyncio.gather(worker.rollout_mode(), bystander())

    note(dispatch=ActorRolloutRefWorker.update_actor.dispatch)
    ActorRolloutRefWorker().update_actor()
    asyncio.run(both(ActorRolloutRefWorker()))

    for module, owner, function in TARGETS:
        holder = importlib.import_module(module)
        getattr(getattr(holder, owner)() if owner else holder, function)()
"""

SNAPSHOT_TARGETS = [
    target_of(entry)
    for path in [("verl", "0.7.0", "TaskRunner"), ("mindspeed_llm", "0.12.1", "training")]
    for entry in catalog.find(*path, "snapshot")
]


def empty_shells():
    shells = {}
    for module, owner, function in SNAPSHOT_TARGETS:
        shells.setdefault(module, {}).setdefault(owner, []).append(function)
    for module, owners in shells.items():
        lines = []
        for owner, functions in owners.items():
            lines += [f"class {owner}:"] if owner else []
            lines += [f"{'    ' if owner else ''}def {name}(*_): pass" for name in functions]
        yield module, "\n".join(lines)


@pytest.fixture(scope="module")
def run(folders):
    folder = folders()
    write(folder / "parts.py", PARTS)
    for name, source in [*MODULES.items(), *empty_shells()]:
        file = write(folder.joinpath(*name.split("."), "__init__.py"), source)
        file.write_text(f"from parts import *\n{file.read_text()}")
    job = JOB.replace("TARGETS", repr(list(map(tuple, SNAPSHOT_TARGETS))))
    wanted = "vllm_ascend,verl:0.7.0:TaskRunner,mindspeed_llm"
    return record(folder, job, env={"MEMSCOPE_SNAPSHOT_HOOKS": wanted})


@pytest.mark.parametrize(
    ("owner", "sizes"),
    [
        ("vllm@weights", [101, 102, 201, 202, 301, 302]),
        ("vllm@weights@lora", [103, 203]),
        ("vllm@weights@drafter", [104, 105, 304, 305]),
        ("vllm@kv_cache@attn", [111, 112, 211, 311]),
        ("vllm@kv_cache@mamba", [113, 212]),
        ("vllm@kv_cache@hidden_state", [114, 115]),
        ("vllm@kv_cache", [312]),
        ("vllm@profile", [121, 321]),
        ("vllm@serve", [122, 222, 322]),
        ("vllm@warmup", [124]),
        ("vllm@warmup@graph_pool", [123]),
        ("verl@update_actor", [401]),
        ("verl@rollout_mode", [402]),
        (None, [106, 116, 403]),
    ],
)
def test_blocks_have_their_owners(run, owner, sizes):
    assert sorted(block["size"] for block in run.blocks if block["owner"] == owner) == sizes


def test_snapshots_are_taken_around_the_targets_asked_for_and_no_others(run):
    names = [snapshot["name"] for snapshot in run.process["snapshots"]]
    ends = "Start", "End"
    assert names[12:] == [f"{target}@{end}" for target in SNAPSHOT_TARGETS for end in ends]
    assert [name.split("@")[2] for name in names[:12] if name.endswith("@Start")] == [
        "load_model",
        "profile_run",
        "initialize_kv_cache",
        "compile_or_warm_up_model",
        "capture_model",
        "execute_model",
    ]


def test_nothing_is_imported_or_printed_for_the_hooks(run):
    assert run.notes == {"loaded": [], "dispatch": "all"}
    assert len(run.result.stdout.splitlines()) == 2
    assert "memscope: Warning" not in run.result.stderr
