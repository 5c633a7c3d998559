"""`python -m mlx_strided run`, beside `python` itself."""

import os
import py_compile
import re
import signal
import subprocess
import sys
import zipapp

import pytest
from support import path_with_package

RUN = ["-m", "mlx_strided", "run"]

SURROUNDINGS = """
import atexit, pickle, sys, __main__
class Own: pass
print(sys.argv, sys.path, __name__, __file__, __package__, __spec__ and __spec__.name)
print(sorted(globals()), type(__loader__), type(__builtins__), vars(__main__) is globals())
print("numpy" in sys.modules)
atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Own()))), sys.argv))
"""

ENDINGS = {
    "status": "raise SystemExit(3)",
    "message": "raise SystemExit('no good')",
    "error": "def f():\n    1 / 0\nf()",
    "syntax": "def f(:",
    "own hook": "import sys, traceback\n"
    "sys.excepthook = lambda kind, error, frames: traceback.print_tb(frames)\n1 / 0",
    "in compile": "import mlx.core as mx\nmx.compile(lambda x: x.nothing)(mx.ones(2))",
    "in eval": "import mlx.core as mx\n"
    "try:\n    mx.compile(lambda x: mx.eval(x + 1))(mx.ones(2))\n"
    "except ValueError as error:\n    raise KeyError(1) from error",
    "late thread": "import threading, time\n"
    "threading.Thread(target=lambda: (time.sleep(0.2), print(__name__))).start()",
    "spawn": "import multiprocessing\ndef f(): print('child')\nif __name__ == '__main__':\n"
    "    multiprocessing.get_context('spawn').Process(target=f).start()",
}


@pytest.fixture
def start(tmp_path):
    def start(*arguments, **environment):
        path = path_with_package()
        return subprocess.Popen(
            [sys.executable, *arguments],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": path, "PYTHONSAFEPATH": ""} | environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            # A shell's background job inherits an ignored SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    return start


@pytest.fixture
def python(start):
    def python(*arguments, **environment):
        process = start(*arguments, **environment)
        return *process.communicate(timeout=120), process.returncode

    return python


@pytest.fixture
def run(python, tmp_path):
    def run(source, *options, **environment):
        (tmp_path / "main.py").write_text(f"import mlx.core as mx\n{source}")
        out, err, status = python(*RUN, *options, "main.py", **environment)
        assert status == 0, err
        return out, err

    return run


@pytest.mark.parametrize(
    "program",
    ["app/tool.py", "link.py", "tool.pyc", "app", "app.pyz", "-m app.tool", "-mapp.tool", "-m app"],
)
def test_a_program_sees_what_it_would_under_python(python, tmp_path, program):
    app = tmp_path / "app"
    app.mkdir()
    for name in ("tool.py", "__main__.py"):
        (app / name).write_text(SURROUNDINGS)
    (tmp_path / "link.py").symlink_to(app / "tool.py")
    py_compile.compile(app / "tool.py", tmp_path / "tool.pyc")
    zipapp.create_archive(app)
    words = [*program.split(), "--", "--report", "-m", "two words", "-h", ""]
    expected = python(*words)
    assert expected[1:] == ("", 0)
    assert python(*RUN, *words) == expected


@pytest.mark.skipif(sys.version_info < (3, 11), reason="safe paths came with Python 3.11")
def test_a_safe_path_stays_safe(python, tmp_path):
    (tmp_path / "main.py").write_text(SURROUNDINGS)
    assert python("-P", *RUN, "main.py") == python("-P", "main.py")


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("program", ["main.py", "-m main"])
def test_a_program_ends_as_it_would_under_python(python, tmp_path, ending, program):
    (tmp_path / "main.py").write_text(ENDINGS[ending])
    expected = python(*program.split())
    assert expected != ("", "", 0)
    assert python(*RUN, *program.split()) == expected


def test_ctrl_c_kills_by_the_signal_after_the_report(start, tmp_path):
    (tmp_path / "main.py").write_text("import os; os.write(1, b'ready\\n'); input()")
    process = start(*RUN, "--report", "main.py")
    assert process.stdout.readline() == "ready\n"
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == -signal.SIGINT
    err = process.communicate()[1]
    assert re.findall(r'File "(.*?)"', err) == [str(tmp_path / "main.py")]
    assert "KeyboardInterrupt\nmlx-strided: 0 kernels ran" in err


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("", 2, "[run] give one SCRIPT or -m MODULE, got nothing."),
        ("--report", 2, "[run] give one SCRIPT or -m MODULE, got --report."),
        ("-m", 2, "expected one argument"),
        ("--rep main.py", 2, "unrecognized arguments: --rep"),
        ("gone.py", 2, "[run] SCRIPT must be readable, got 'gone.py': No such file"),
        ("-m gone", 1, "No module named gone"),
        (".", 1, "can't find '__main__' module"),
    ],
)
def test_bad_commands(python, words, status, message):
    _, err, got = python(*RUN, *words.split())
    assert got == status
    assert message in err
    assert "Traceback" not in err


WAYS = """
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from mlx.core import async_eval, compile, eval
import numpy as np
import mlx_strided as ms

def chain(x):
    return (x.T * 2 + 1).sum(axis=0)

def evaluated_by(evaluate):
    return lambda x: (y := chain(x), evaluate({"y": [y]}))[0]

def is_ours(way):
    x = mx.array(np.ones((2048, 2048), np.float32))
    before = ms._ext.counters()["reduce"]
    assert (np.array(way(x)) == 3 * 2048).all()
    return ms._ext.counters()["reduce"] > before

ways = [chain, mx.compile(chain), compile(fun=chain), partial(mx.compile, shapeless=True)(chain)]
ways += [ms.compile(chain), *map(evaluated_by, (mx.eval, eval, async_eval, ms.eval))]
print(*map(is_ours, ways))
print(*ThreadPoolExecutor(1).map(is_ours, ways), flush=True)
os._exit(0)  # MLX can abort if a thread that has called its own compile ends with the program
"""


def test_every_spelling_gets_our_kernels_on_every_thread(run):
    assert run(WAYS) == (f"False{' True' * 8}\n" * 2, "")


def test_the_switch_gives_stock_mlx(run):
    assert "True" not in run(WAYS, MLX_STRIDED_DISABLE="1")[0]


def test_eval_reads_trees_as_mlx_does(run):
    out, _ = run(
        "import mlx_strided as ms\nmx.random.normal((2,))\nmx.eval([mx.random.state], None, 3)\n"
        "print(len(ms.explain(list(mx.random.state)).nodes))"
    )
    assert out == "0\n"


def test_activations_stay_stock_and_are_fused_with_their_neighbours(run):
    out, err = run(
        "from mlx import nn\nimport numpy as np\nprint(type(nn.silu).__module__)\n"
        "mx.eval(nn.silu(mx.array(np.ones((2048, 2048), np.float32)).T).sum(axis=0))",
        "--report",
    )
    assert "mlx_strided" not in out
    assert re.search(r"Sigmoid Multiply Sum +1 ", err)
    assert "Left to MLX, without views: nothing" in err


def test_the_report_adds_up_all_threads(run):
    out, err = run(
        """
import atexit, sys, threading
import numpy as np
step = mx.compile(lambda x: mx.sort(mx.exp(x.T).sum(axis=0) * x).T)
def work():
    mx.eval(step(mx.array(np.ones((512, 512), np.float32))))
for _ in range(3):
    threading.Thread(target=work).start()
atexit.register(print, "last words", file=sys.stderr)
""",
        "--report",
    )
    assert out == ""
    assert re.match(r"last words\nmlx-strided: [1-9] kernels ran. The tables cover 3 calls", err)
    fused, left = err.split("Left to MLX")
    assert re.search(r"Exp Sum.* 3 ", fused)
    assert re.search(r"Sort +3 +6\.0\n", left)
    assert "Transpose" not in left


def test_no_report_is_loaded_unless_it_is_asked_for(run):
    source = "import sys\nmx.eval(mx.ones(2))\nprint('mlx_strided._cli.report' in sys.modules)"
    assert run(source) == ("False\n", "")
