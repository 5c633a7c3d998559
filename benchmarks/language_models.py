"""mlx-lm's own models with random weights, plain and under `fuse`: prefill and decoding."""

import argparse
import importlib
import time
from collections.abc import Callable

import mlx.core as mx
from mlx import nn
from mlx_lm.models.cache import make_prompt_cache

import mlx_strided as ms
from mlx_strided import _ext
from mlx_strided._cli import machine

MODELS = ["llama", "phi3", "gemma2", "gpt2", "qwen3_moe", "mamba"]
VOCABULARY = 256


def make_model(name: str, width: int, layers: int) -> nn.Module:
    """Each model takes the settings that it knows."""
    settings = {
        "model_type": name, "vocab_size": VOCABULARY, "tie_word_embeddings": True,
        "hidden_size": width, "intermediate_size": 2 * width, "num_hidden_layers": layers,
        "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": width // 4,
        "rms_norm_eps": 1e-6, "rope_theta": 1e4, "max_position_embeddings": 2048,
        "n_embd": width, "n_head": 4, "n_layer": layers, "n_ctx": 2048, "n_positions": 2048,
        "layer_norm_epsilon": 1e-5,
        "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": width,
        "decoder_sparse_step": 1, "mlp_only_layers": [], "norm_topk_prob": True,
        "state_size": 8, "conv_kernel": 4, "use_bias": False, "use_conv_bias": True,
        "time_step_rank": 4,
    }  # fmt: skip
    module = importlib.import_module(f"mlx_lm.models.{name}")
    model = module.Model(module.ModelArgs.from_dict(settings))
    mx.eval(model.parameters())
    return model


def generate(
    model: nn.Module, forward: Callable[..., mx.array], prompt: mx.array, tokens: int
) -> tuple[float, float, int]:
    """Seconds of prefill, seconds for each token, and kernels compiled after the fifth token."""
    cache, start = make_prompt_cache(model), time.perf_counter()
    token = forward(prompt, cache=cache)[:, -1:].argmax(-1)
    mx.eval(token)
    prefilled, compiled = time.perf_counter(), 0
    for step in range(tokens):
        token = forward(token, cache=cache).argmax(-1)
        mx.eval(token)
        if step < 5:
            compiled = _ext.counters()["compiled"]
    decoding = (time.perf_counter() - prefilled) / tokens
    return prefilled - start, decoding, _ext.counters()["compiled"] - compiled


def main() -> None:
    gpu = machine.on_gpu()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS, choices=MODELS)
    parser.add_argument("--width", type=int, default=512 if gpu else 64)
    parser.add_argument("--prompt", type=int, default=512 if gpu else 128)
    parser.add_argument("--tokens", type=int, default=200 if gpu else 50)
    options = parser.parse_args()
    prompt = mx.random.randint(0, VOCABULARY, (1, options.prompt))
    print(machine.header(), end="\n\n")
    print("ms          prefill: MLX   fused  a token: MLX   fused  late kernels")
    for name in options.models:
        model = make_model(name, options.width, layers=4)
        rounds = [
            [generate(model, f, prompt, options.tokens) for f in (model, ms.fuse(model))]
            for _ in range(3)
        ]
        stock, fused = ([min(r[way][i] for r in rounds) * 1e3 for i in (0, 1)] for way in (0, 1))
        print(
            f"{name:10}{stock[0]:14.2f}{fused[0]:8.2f}{stock[1]:14.3f}{fused[1]:8.3f}{rounds[0][1][2]:14}",
            flush=True,
        )


if __name__ == "__main__":
    machine.reuse_freed_buffers()
    main()
