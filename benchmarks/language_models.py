"""mlx-lm's own models with random weights, plain and under `fuse`: prefill and decoding."""

import argparse
import importlib
from collections.abc import Callable, Sequence
from statistics import mean, median

import mlx.core as mx
from mlx import nn
from mlx_lm.models.cache import make_prompt_cache

import mlx_strided as ms
from mlx_strided import _ext
from mlx_strided._cli import machine
from mlx_strided._cli.timing import time_rounds

MODELS = ["llama", "phi3", "gemma2", "gpt2", "qwen3_moe", "mamba"]
VOCABULARY = 256
MOST_PREFILLS = 21
PREFILL_SECONDS = 0.3
TOKENS_IN_TURN = 5
GRAPHS_BUILT = 30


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
    """Greedy decoding with a KV cache. The first step of all is the prefill."""

    def __init__(
        self, model: nn.Module, forward: Callable[..., mx.array], prompt: mx.array
    ) -> None:
        self.forward, self.cache, self.tokens = forward, make_prompt_cache(model), prompt

    def build(self) -> None:
        self.tokens = self.forward(self.tokens, cache=self.cache)[:, -1:].argmax(-1)

    def evaluate(self) -> None:
        mx.eval(self.tokens)

    def run(self, steps: int = 1) -> None:
        for _ in range(steps):
            self.build()
            self.evaluate()


def step_seconds(pair: list[Generation], turn: int, steps: int) -> list[float]:
    """The mean for each of the pair. Neither is always the first to meet a new shape."""
    order = -1 if turn % 2 else 1
    times = time_rounds([way.run for way in pair[::order]], 1, calls=steps)
    return [taken for (taken,) in times[::order]]


def by_rounds(seconds: Sequence[float]) -> list[float]:
    """The mean of each two turns: one in which a way went first, and one in which it did not."""
    return [mean(seconds[start : start + 2]) for start in range(0, len(seconds), 2)]


def report(name: str, model: nn.Module, prompt: mx.array, tokens: int) -> list[str]:
    """Prints the times, and returns the model's row of the table."""
    prefills: list[list[float]] = []
    for turn in range(MOST_PREFILLS):
        pair = [Generation(model, forward, prompt) for forward in (model, ms.fuse(model))]
        times = step_seconds(pair, turn, 1)
        if turn > 0:  # the first compiled kernels
            prefills.append(times)
        if sum(map(sum, prefills)) > PREFILL_SECONDS and turn >= 2:
            break

    # The caches keep growing, so that no length of one is met twice.
    for way in pair:
        way.run(TOKENS_IN_TURN)
    before = _ext.counters()
    turns = [step_seconds(pair, turn, TOKENS_IN_TURN) for turn in range(tokens // TOKENS_IN_TURN)]
    after = _ext.counters()
    halves = [half for way in pair for half in (way.build, way.evaluate)]
    stock_builds, _, fused_builds, _ = time_rounds(halves, GRAPHS_BUILT)

    line, row = f"{name:10}", [name]
    for times in (zip(*prefills, strict=True), map(by_rounds, zip(*turns, strict=True))):
        stock, fused = (median(each) * 1e3 for each in times)
        line += f"{stock:12.3f}{fused:9.3f}{fused / stock:6.2f}"
        row.append(f"{fused / stock:.2f}")
    line += f"{median(stock_builds) * 1e3:12.3f}{median(fused_builds) * 1e3:7.3f}"
    regions = (after["regions"] - before["regions"]) / (len(turns) * TOKENS_IN_TURN)
    print(f"{line}{regions:9.0f}{after['compiled'] - before['compiled']:14}", flush=True)
    return row


def main() -> None:
    # Late, since tests load this file without its folder on the path.
    from doc_tables import device_label, print_table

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
    rows = [
        report(name, make_model(name, options.width, options.layers), prompt, options.tokens)
        for name in options.models
    ]
    print_table(["Model", f"{device_label()}: prefill", "A token"], rows)


if __name__ == "__main__":
    machine.reuse_freed_buffers()
    main()
