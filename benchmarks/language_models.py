"""mlx-lm's own models with random weights, plain and under `fuse`: prefill and decoding."""

import argparse
import importlib
import time
from collections.abc import Callable
from statistics import mean, median

import mlx.core as mx
from mlx import nn
from mlx_lm.models.cache import make_prompt_cache

import mlx_strided as ms
from mlx_strided import _ext
from mlx_strided._cli import machine

MODELS = ["llama", "phi3", "gemma2", "gpt2", "qwen3_moe", "mamba"]
VOCABULARY = 256
MOST_PREFILLS = 21
PREFILL_SECONDS = 0.3
TOKENS_IN_TURN = 5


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


class Generation:
    """Greedy decoding with a KV cache, and the seconds that each step took."""

    def __init__(
        self, model: nn.Module, forward: Callable[..., mx.array], prompt: mx.array
    ) -> None:
        self.forward, self.cache, self.tokens = forward, make_prompt_cache(model), prompt
        self.building: list[float] = []
        self.whole: list[float] = []

    def run(self, steps: int) -> None:
        """The first step of all is the prefill."""
        for _ in range(steps):
            start = time.perf_counter()
            self.tokens = self.forward(self.tokens, cache=self.cache)[:, -1:].argmax(-1)
            self.building.append(time.perf_counter() - start)
            mx.eval(self.tokens)
            self.whole.append(time.perf_counter() - start)


def in_turns(pair: list[Generation], turn: int) -> list[Generation]:
    """Neither way is always the first to meet a new shape."""
    return pair[:: -1 if turn % 2 else 1]


def by_rounds(seconds: list[float]) -> list[float]:
    """The mean of each two turns: one in which a way went first, and one in which it did not."""
    size = 2 * TOKENS_IN_TURN
    return [mean(seconds[start : start + size]) for start in range(0, len(seconds), size)]


def report(name: str, model: nn.Module, prompt: mx.array, tokens: int) -> None:
    prefills: list[list[float]] = []
    start = time.perf_counter()
    for turn in range(MOST_PREFILLS):
        pair = [Generation(model, forward, prompt) for forward in (model, ms.fuse(model))]
        for way in in_turns(pair, turn):
            way.run(1)
        if turn == 0:  # which compiled kernels
            start = time.perf_counter()
            continue
        prefills.append([way.whole[0] for way in pair])
        if time.perf_counter() - start > PREFILL_SECONDS and turn >= 2:
            break

    # The caches keep growing, so that no length of one is met twice.
    for way in pair:
        way.run(TOKENS_IN_TURN)
    before = _ext.counters()
    for turn in range(tokens // TOKENS_IN_TURN):
        for way in in_turns(pair, turn):
            way.run(TOKENS_IN_TURN)
    after, warm = _ext.counters(), 1 + TOKENS_IN_TURN

    line = f"{name:10}"
    for times in (zip(*prefills, strict=True), (by_rounds(way.whole[warm:]) for way in pair)):
        stock, fused = (median(each) * 1e3 for each in times)
        line += f"{stock:12.3f}{fused:9.3f}{fused / stock:6.2f}"
    stock, fused = (median(way.building[warm:]) * 1e3 for way in pair)
    regions = (after["regions"] - before["regions"]) / len(pair[1].whole[warm:])
    late = after["compiled"] - before["compiled"]
    print(f"{line}{stock:12.3f}{fused:7.3f}{regions:9.0f}{late:14}", flush=True)


def main() -> None:
    gpu = machine.on_gpu()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS, choices=MODELS)
    parser.add_argument("--width", type=int, default=512 if gpu else 64)
    parser.add_argument("--layers", type=int, default=4)
    parser.add_argument("--prompt", type=int, default=512 if gpu else 128)
    parser.add_argument("--tokens", type=int, default=120)
    options = parser.parse_args()
    prompt = mx.random.randint(0, VOCABULARY, (1, options.prompt))
    print(machine.header(), end="\n\n")
    print(f"{'median ms':10}{'prefill':>27}{'a token':>27}{'building its graph':>19}")
    print(f"{'':10}{'MLX    fused ratio':>27}{'MLX    fused ratio':>27}{'MLX  fused':>19}", end="")
    print("  regions  late kernels")
    for name in options.models:
        report(name, make_model(name, options.width, options.layers), prompt, options.tokens)


if __name__ == "__main__":
    machine.reuse_freed_buffers()
    main()
