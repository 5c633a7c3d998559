"""Loads the extension, and checks that the installed MLX is the one it was built for."""

import importlib
import importlib.util

_REBUILD = "To build it for the MLX that you have, run `pip install path/to/clone`."


def _load() -> None:
    try:
        installed = importlib.import_module("mlx.core").__version__
    except ImportError as error:
        raise ImportError(
            f"mlx_strided needs MLX and one of its back ends ({error}). Run "
            '`pip install "path/to/clone[cpu]"`, with cuda12 or cuda13 in place of cpu for an '
            "NVIDIA GPU."
        ) from error

    if importlib.util.find_spec("._ext", __package__) is None:
        raise ImportError(
            f"mlx_strided was imported from a source tree that has not been built ({__file__}). "
            "Run Python from another folder, or install with `pip install -e`."
        )

    # Loading calls nothing in MLX, so the worst that another release can do is to lack a symbol.
    try:
        built_for = importlib.import_module("._ext", __package__).mlx_version
    except ImportError as error:
        raise ImportError(
            f"mlx_strided does not load with MLX {installed} ({error}). {_REBUILD}"
        ) from error

    # The extension reads MLX's graph nodes, whose layout changes between releases.
    if installed != built_for:
        raise ImportError(
            f"mlx_strided was built for MLX {built_for}, found {installed}. {_REBUILD}"
        )


_load()
