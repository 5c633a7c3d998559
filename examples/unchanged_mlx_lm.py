"""mlx-lm's own `generate` and `lora` commands, under `python` and under `run`.

Needs `pip install mlx-lm`, and downloads the model. Times are those of whole processes.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="name or folder")
parser.add_argument("--dtype", default="float32", help="MLX's other matmuls are slow on a CPU")
parser.add_argument("--tokens", type=int, default=32)
parser.add_argument("--steps", type=int, default=4)
parser.add_argument("--rounds", type=int, default=1, help="the best of so many is printed")
parser.add_argument("--report", action="store_true", help="run once more, to show what was fused")
options = parser.parse_args()

RUN = ["-m", "mlx_strided", "run"]


class Outcome(NamedTuple):
    text: str
    seconds: float
    cpu_seconds: float


def python(*arguments: object) -> Outcome:
    start, before = time.perf_counter(), os.times()
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    seconds, after = time.perf_counter() - start, os.times()
    if done.returncode != 0:
        raise SystemExit(done.stderr)
    if "--report" in arguments:
        print(done.stderr[done.stderr.index("mlx-strided: ") :])
    return Outcome(done.stdout, seconds, sum(after[2:4]) - sum(before[2:4]))


def both_ways(*arguments: object) -> list[str]:
    """What the mlx-lm command prints, without us and with us. The two take turns."""
    command = ["-m", "mlx_lm", *arguments]
    ways = {"python": command, "run": [*RUN, *command]}
    rounds = [[python(*way) for way in ways.values()] for _ in range(options.rounds)]
    for name, outcomes in zip(ways, zip(*rounds, strict=True), strict=True):
        _, seconds, cpu_seconds = map(min, zip(*outcomes, strict=True))
        print(f"{arguments[0]:10}{name:8}{seconds:8.2f} s{cpu_seconds:8.2f} s of CPU time")
    if options.report:
        python(*RUN, "--report", *command)
    return [outcome.text for outcome in rounds[0]]


def generate(model: Path) -> None:
    stock, ours = both_ways(
        *("generate", "--model", model, "--prompt", "Why is the sky blue?", "--temp", 0),
        *("--max-tokens", options.tokens, "--verbose", False),
    )
    print(ours)
    if ours != stock:
        raise SystemExit(f"The texts differ. Stock MLX gives:\n{stock}")


def lora(model: Path, folder: Path) -> None:
    texts = (f"A {n} by {n + 3} matrix has a {n + 3} by {n} transpose." for n in range(2, 34))
    (folder / "train.jsonl").write_text("".join(json.dumps({"text": t}) + "\n" for t in texts))
    printed = both_ways(
        *("lora", "--model", model, "--train", "--data", folder, "--adapter-path", folder),
        *("--iters", options.steps, "--steps-per-report", 1, "--learning-rate", 1e-4),
        *("--batch-size", 2, "--num-layers", 4),
    )
    stock, ours = (list(map(float, re.findall(r"(\d+\.\d+) [▼▲]", text))) for text in printed)
    print(f"losses under python: {stock}\nlosses under run:    {ours}")
    if not len(stock) == len(ours) == options.steps:
        raise SystemExit(f"Expected {options.steps} losses in:\n{printed[1]}")
    tolerance = 1e-3 if options.dtype == "float32" else 3e-2
    if any(abs(a - b) > tolerance * max(a, 2) for a, b in zip(stock, ours, strict=True)):
        raise SystemExit("The losses differ.")


with tempfile.TemporaryDirectory() as name:
    model = Path(name, "model")
    convert = ["convert", "--hf-path", options.model, "--dtype", options.dtype]
    python("-m", "mlx_lm", *convert, "--mlx-path", model)
    generate(model)
    lora(model, Path(name))
