"""Maps, copies, reductions and fused chains over any MLX view, at the speed of a dense copy.

Each op has the signature, dtypes, errors and gradients of its namesake in `mlx.core`, and takes
`order`: "K" (the default) for the layout that is cheapest, or "C" for a row-major result.
`compile`, `fuse` and `eval` do the same for code that is written with plain MLX.
"""

from . import _host as _host  # first: it says what to do about the wrong MLX

# isort: split
from . import _environment as _environment
from ._matmul.reduce import *
from ._ops.binary import *
from ._ops.copies import *
from ._ops.indexing import *
from ._ops.reductions import *
from ._ops.scans import *
from ._ops.unary import *
from ._settings import *
from ._sparse.functions import *
from ._transforms.compilation import *
from ._transforms.explain import *
from ._transforms.fusion import *
from ._version import __version__ as __version__
