"""Callbacks that find the weights and the KV cache of a vLLM model runner."""

from collections.abc import Iterator
from typing import Any

from memscope.frameworks import storages
from memscope.levels import COMPONENT, DETAIL_1, DETAIL_2

_WEIGHTS = [("vllm", COMPONENT), ("weights", DETAIL_1)]
_KV_CACHE = [("vllm", COMPONENT), ("kv_cache", DETAIL_1)]
_LORA_ATTRIBUTES = "lora_a", "lora_b", "lora_a_stacked", "lora_b_stacked"


def _model_of(holder: object) -> Any:
    """The model, or None for a drafter without weights, such as one that looks up n-grams."""
    model = getattr(holder, "model", None)
    return model if hasattr(model, "parameters") else None


def _weights(model: Any) -> list[object]:
    return [] if model is None else [*model.parameters(), *model.buffers()]


def _adapters(model: Any) -> Iterator[object]:
    for module in () if model is None else model.modules():
        for name in _LORA_ATTRIBUTES:
            yield getattr(module, name, None)


def tag_model_weights(_result: object, runner: Any, *_: object, **__: object) -> None:
    """A storage keeps its first label, so the most specific kind goes first."""
    model = _model_of(runner)
    drafter = getattr(runner, "drafter", None) or getattr(runner, "speculator", None)
    done: set[int] = set()
    storages.label(_adapters(model), [*_WEIGHTS, ("lora", DETAIL_2)], done)
    storages.label(_weights(_model_of(drafter)), [*_WEIGHTS, ("drafter", DETAIL_2)], done)
    storages.label(_weights(model), _WEIGHTS, done)


def _kind_of(spec: object) -> str:
    name = type(spec).__name__
    if "mamba" in name.lower():
        return "mamba"
    if name in ("HiddenStateCacheSpec", "HiddenStateSpec") or "hidden_state" in name.lower():
        return "hidden_state"
    return "attn"


def _layer_specs(runner: Any, config: object) -> dict[str, object]:
    if config is not None and hasattr(runner, "_get_layer_kv_cache_specs"):
        return dict(runner._get_layer_kv_cache_specs(config))
    specs = {}
    for group in getattr(getattr(runner, "kv_cache_config", config), "kv_cache_groups", ()):
        by_layer = getattr(group.kv_cache_spec, "kv_cache_specs", None) or {}
        specs.update({name: by_layer.get(name, group.kv_cache_spec) for name in group.layer_names})
    return specs


def tag_kv_cache(
    caches: Any, runner: Any, kv_cache_config: object = None, *_: object, **__: object
) -> None:
    """`caches` maps a layer's name to a tensor, or to a list, tuple or dict of them."""
    specs = _layer_specs(runner, kv_cache_config)
    done: set[int] = set()
    for name, cache in (caches or {}).items():
        if specs.get(name) is not None:
            storages.label([cache], [*_KV_CACHE, (_kind_of(specs[name]), DETAIL_2)], done)


def tag_bound_kv_cache(_result: object, runner: Any, *_: object, **__: object) -> None:
    """The newer runners return nothing. They keep a list, and give each layer its own cache."""
    storages.label(runner.kv_caches, _KV_CACHE)
    layers = getattr(getattr(runner, "compilation_config", None), "static_forward_context", {})
    tag_kv_cache({name: getattr(layer, "kv_cache", None) for name, layer in layers.items()}, runner)
