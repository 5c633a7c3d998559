"""Greedy text from an mlx-lm model, before and after the one line that fuses it.

Needs `pip install mlx-lm`, and downloads the model.
"""

import argparse

from mlx_lm import generate, load

import mlx_strided as ms

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="openai-community/gpt2", help="a model's name or folder")
parser.add_argument("--prompt", default="The fastest way to transpose a matrix is")
parser.add_argument("--tokens", type=int, default=20)
options = parser.parse_args()

model, tokenizer = load(options.model)
stock = generate(model, tokenizer, options.prompt, max_tokens=options.tokens, verbose=True)

type(model).__call__ = ms.fuse(type(model).__call__)

fused = generate(model, tokenizer, options.prompt, max_tokens=options.tokens, verbose=True)
if fused != stock:
    raise SystemExit("The texts differ.")
