"""`python -m msl CACHE`: checks the kernel on stdin, and prints the path of its build for this CPU.

The emulated device runs this where a Mac runs Apple's compiler. docs/metal.md lists the settings.
"""

import hashlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

from . import clang, rules

_CODE = ["-c", "-w", "-fPIC", "-fvisibility=hidden", "-mfma", "-mf16c"]
_SANITIZERS = [
    *("-fsanitize=address,undefined", "-fno-sanitize=function", "-fno-sanitize-recover=all"),
    *("-fsanitize-address-use-after-return=never", "-gline-tables-only"),
]


def _digest(source, flags):
    here = Path(__file__).parent
    tool = [path.read_text() for path in [*sorted(here.glob("*.py")), *clang.INCLUDE.iterdir()]]
    return hashlib.sha256(json.dumps([source, flags, tool]).encode()).hexdigest()[:20]


def _build(source, flags, library):
    # Unrolled and inlined, a sanitized kernel takes far longer to compile than a test runs it.
    text = rules.check(source).replace("__attribute__((always_inline))", "")
    text = re.sub("#pragma clang loop .*", "", text)
    text = text.replace('"kernel.metal"', f'"{library.with_suffix(".metal")}"')
    # Other processes may be building the same kernel.
    code, draft = (library.with_suffix(f".{os.getpid()}.{end}") for end in ("o", "so"))
    clang.compile_opencl(text, [*flags, "-o", code])
    subprocess.run(["ld.lld-22", "-shared", code, "-o", draft], check=True)
    code.unlink()
    draft.replace(library)


def main():
    source = sys.stdin.read()
    if edit := os.environ.get("STRIDED_EMULATOR_EDIT"):
        source = source.replace(*json.loads(edit))
    flags = _CODE + (["-O1"] if os.environ.get("STRIDED_EMULATOR_FAST") else ["-O0", *_SANITIZERS])
    library = Path(sys.argv[1]) / f"{_digest(source, flags)}.so"
    saved = library.with_suffix(".metal")
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        saved.write_text(source)
        try:
            _build(source, flags, library)
        except clang.RejectedError as error:
            sys.exit(f"{error}\nkernel.metal is {saved}")
    if log := os.environ.get("STRIDED_EMULATOR_LOG"):
        with open(log, "a") as file:
            print(saved, file=file)
    print(library, end="")


main()
