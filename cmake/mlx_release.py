"""Chooses the MLX release to build for, and makes the wheel require exactly that one.

A plugin for scikit-build-core, named in pyproject.toml.
"""

import importlib.metadata
import os
import subprocess
import sys
from typing import Any

RELEASES = ("0.32.4", "0.32.5", "0.33.0")
# For an environment without MLX. 0.33.0 needs a newer system than many have.
DEFAULT = "0.32.5"
BACK_ENDS = ("cpu", "cuda12", "cuda13")
VARIABLE = "MLX_STRIDED_MLX"


def visible_release() -> str | None:
    return next((found.version for found in importlib.metadata.distributions(name="mlx")), None)


def users_release() -> str | None:
    """pip isolates a build through Python's environment variables, which -E ignores."""
    command = [sys.executable, "-E", __file__]
    return subprocess.check_output(command, text=True).strip() or None


def chosen_release() -> str:
    asked, visible = os.environ.get(VARIABLE), visible_release()
    if asked and visible and asked != visible:
        raise SystemExit(
            f"[mlx_strided] {VARIABLE} must be the MLX that the build sees, {visible}, got {asked}."
        )
    release = asked or visible or users_release() or DEFAULT
    if release not in RELEASES:
        raise SystemExit(
            f"[mlx_strided] MLX must be one of {', '.join(RELEASES)}, got {release}. To change it, "
            f'run `pip install "mlx[cpu]=={DEFAULT}"`, with cuda12 or cuda13 in place of cpu for '
            "an NVIDIA GPU."
        )
    return release


def get_requires_for_dynamic_metadata(_settings: object = None) -> list[str]:
    # Every back end has the same headers, and a second one would overwrite the first.
    back_end = "" if visible_release() else "[cpu]"
    return [f"mlx{back_end}=={chosen_release()}"]


def dynamic_metadata(_settings: object, _project: object) -> dict[str, Any]:
    release = chosen_release()
    return {
        "dependencies": [f"mlx=={release}"],
        "optional-dependencies": {name: [f"mlx[{name}]=={release}"] for name in BACK_ENDS},
    }


def dynamic_wheel(_settings: object) -> dict[str, bool]:
    """An installer must not take the sdist's requirements for those of the wheel."""
    return {"dependencies": True, "optional-dependencies": True}


if __name__ == "__main__":
    print(visible_release() or "")
