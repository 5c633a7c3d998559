"""Checks, before the extension is loaded, that the installed MLX is the one it was built for."""

import importlib.util

MLX_VERSION = "0.32.5"

_ADVICE = (
    f'Run `pip install "mlx[cpu]=={MLX_VERSION}"`, with cuda12 or cuda13 in place of cpu '
    "for an NVIDIA GPU."
)

try:
    import mlx.core as mx
except ImportError as error:
    raise ImportError(
        f"mlx_strided needs MLX and one of its back ends ({error}). {_ADVICE}"
    ) from error

# The extension reads MLX's graph nodes, whose layout changes between releases.
_installed = mx.__version__  # type: ignore[attr-defined]
if _installed != MLX_VERSION:
    raise ImportError(f"mlx_strided needs MLX {MLX_VERSION}, found {_installed}. {_ADVICE}")

if importlib.util.find_spec("._ext", __package__) is None:
    raise ImportError(
        f"mlx_strided was imported from a source tree that has not been built ({__file__}). "
        "Run Python from another folder, or install with `pip install -e`."
    )
