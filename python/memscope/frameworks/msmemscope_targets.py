"""The targets and labels that msMemScope hooks, in its order. Fixes go in extra_targets.py."""

from memscope.frameworks.entries import DECOMPOSE, SNAPSHOT, Closes, Entry, Labels, Opens, Table
from memscope.frameworks.vllm import tag_kv_cache, tag_model_weights
from memscope.levels import COMPONENT, DETAIL_1, PROCESS

FSDP1_MODULE = "torch.distributed.fsdp.fully_sharded_data_parallel"
FSDP1_RUNTIME = "torch.distributed.fsdp._runtime_utils"
FSDP1_FLAT = "torch.distributed.fsdp._flat_param"
FSDP2_STATE = "torch.distributed.fsdp._fully_shard._fsdp_state"
FSDP2_GROUP = "torch.distributed.fsdp._fully_shard._fsdp_param_group"
FSDP2_PARAM = "torch.distributed.fsdp._fully_shard._fsdp_param"
FSDP2_COLLECTIVES = "torch.distributed.fsdp._fully_shard._fsdp_collectives"
ASCEND_RUNNER = "vllm_ascend.worker.model_runner_v1", "NPUModelRunner"
ASCEND_WORKER = "vllm_ascend.worker.worker", "NPUWorker"


def process(component: str, label: str) -> Labels:
    return [(component, COMPONENT), (label, PROCESS)]


def detail(component: str, label: str) -> Labels:
    return [(component, COMPONENT), (label, DETAIL_1)]


def _opens(component: str, label: str) -> Opens:
    # FSDP skips the closing function when the model raises, as checkpointing makes it do.
    return Opens(process(component, label), confined=True)


_HANDLE = FSDP1_FLAT, "FlatParamHandle"
_FSDP1: list[Entry] = [
    (FSDP1_MODULE, "FullyShardedDataParallel", "forward", process("fsdp1", "activation")),
    (FSDP1_RUNTIME, "", "_pre_backward_hook", _opens("fsdp1", "backward")),
    (FSDP1_RUNTIME, "", "_post_backward_hook", Closes(process("fsdp1", "backward"))),
    (*_HANDLE, "_init_flat_param_and_metadata", detail("fsdp1", "sharded_weight")),
    (*_HANDLE, "_alloc_padded_unsharded_flat_param", detail("fsdp1", "all_gather")),
    (FSDP1_RUNTIME, "", "_reduce_grad", detail("fsdp1", "gradient")),
]

_GATHERED = detail("fsdp2", "all_gather_output")
_REDUCED = detail("fsdp2", "gradient")


def _fsdp2(*collectives: Entry) -> list[Entry]:
    return [
        (FSDP2_STATE, "FSDPState", "_pre_forward", _opens("fsdp2", "activation")),
        (FSDP2_STATE, "FSDPState", "_post_forward", Closes(process("fsdp2", "activation"))),
        (FSDP2_STATE, "FSDPState", "_pre_backward", _opens("fsdp2", "backward")),
        (FSDP2_GROUP, "FSDPParamGroup", "post_backward", Closes(process("fsdp2", "backward"))),
        (FSDP2_PARAM, "FSDPParam", "_init_sharded_param", detail("fsdp2", "sharded_weight")),
        *collectives,
        (FSDP2_PARAM, "FSDPParam", "init_all_gather_outputs", _GATHERED),
    ]


_FSDP2_BEFORE_2_10 = _fsdp2(
    (FSDP2_COLLECTIVES, "", "foreach_all_gather", _GATHERED),
    (FSDP2_GROUP, "", "foreach_all_gather", _GATHERED),
    (FSDP2_COLLECTIVES, "", "foreach_reduce", _REDUCED),
    (FSDP2_GROUP, "", "foreach_reduce", _REDUCED),
)
_FSDP2 = _fsdp2(
    (FSDP2_COLLECTIVES, "DefaultAllGather", "allocate", _GATHERED),
    (FSDP2_COLLECTIVES, "DefaultReduceScatter", "allocate", _REDUCED),
)

_ASCEND: dict[str, list[Entry]] = {
    DECOMPOSE: [
        (*ASCEND_RUNNER, "profile_run", process("vllm", "profile")),
        (*ASCEND_RUNNER, "execute_model", process("vllm", "serve")),
        (*ASCEND_WORKER, "compile_or_warm_up_model", process("vllm", "warmup")),
        (*ASCEND_RUNNER, "capture_model", [("graph_pool", DETAIL_1)]),
        (*ASCEND_RUNNER, "load_model", tag_model_weights),
        (*ASCEND_RUNNER, "initialize_kv_cache_tensors", tag_kv_cache),
    ],
    SNAPSHOT: [
        (*ASCEND_RUNNER, "load_model"),
        (*ASCEND_RUNNER, "profile_run"),
        (*ASCEND_RUNNER, "initialize_kv_cache"),
        (*ASCEND_RUNNER, "execute_model"),
        (*ASCEND_WORKER, "compile_or_warm_up_model"),
        (*ASCEND_RUNNER, "capture_model"),
    ],
}

_TASK_RUNNER = "verl.trainer.main_ppo", "TaskRunner"
_VERL: list[Entry] = [
    (*_TASK_RUNNER, "add_actor_rollout_worker"),
    (*_TASK_RUNNER, "add_critic_worker"),
    (*_TASK_RUNNER, "add_reward_model_worker"),
    (*_TASK_RUNNER, "add_ref_policy_worker"),
    (*_TASK_RUNNER, "run"),
]

_OPTIMIZER = "megatron.core.optimizer.optimizer"
_MINDSPEED: list[Entry] = [
    ("mindspeed_llm.training.training", "", "train"),
    ("mindspeed_llm.training.training", "", "train_step"),
    ("megatron.training.training", "", "setup_model_and_optimizer"),
    ("megatron.training.training", "", "get_model"),
    ("megatron.core.optimizer", "", "get_megatron_optimizer"),
    ("mindspeed_llm.core.models.gpt.gpt_model", "GPTModel", "forward"),
    ("mindspeed_llm.core.models.gpt.gpt_model", "GPTModel", "compute_language_model_loss"),
    ("mindspeed_llm.core.transformer.transformer_block", "TransformerBlock", "forward"),
    ("mindspeed_llm.core.transformer.transformer_layer", "TransformerLayer", "forward"),
    ("mindspeed_llm.core.transformer.attention", "SelfAttention", "forward"),
    ("mindspeed_llm.core.transformer.mlp", "MLP", "forward"),
    ("mindspeed_llm.core.transformer.moe.moe_layer", "MoELayer", "forward"),
    ("mindspeed_llm.core.transformer.moe.router", "TopKRouter", "forward"),
    ("megatron.core.pipeline_parallel.schedules", "", "backward_step"),
    ("mindspeed_llm.core.pipeline_parallel.dualpipe.gpt_model", "", "gpt_model_backward"),
    ("megatron.core.tensor_parallel.cross_entropy", "", "vocab_parallel_cross_entropy"),
    (_OPTIMIZER, "MegatronOptimizer", "step"),
    (_OPTIMIZER, "MixedPrecisionOptimizer", "step"),
    (_OPTIMIZER, "Float16OptimizerWithFloat16Params", "step"),
    (_OPTIMIZER, "FP32Optimizer", "step"),
    (_OPTIMIZER, "ChainedOptimizer", "step"),
    ("megatron.core.optimizer.distrib_optimizer", "DistributedOptimizer", "step_with_ready_grads"),
]

MSMEMSCOPE_TARGETS: Table = {
    "pytorch": {
        "2.6+": {"fsdp1": {DECOMPOSE: _FSDP1}},
        "2.6-2.9": {"fsdp2": {DECOMPOSE: _FSDP2_BEFORE_2_10}},
        "2.10+": {"fsdp2": {DECOMPOSE: _FSDP2}},
    },
    "vllm_ascend": {"11.0": {"worker": _ASCEND}},
    "verl": {"0.7.0": {"TaskRunner": {SNAPSHOT: _VERL}}},
    "mindspeed_llm": {"0.12.1": {"training": {SNAPSHOT: _MINDSPEED}}},
}
