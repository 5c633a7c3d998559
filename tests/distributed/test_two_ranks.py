"""Two local processes of `mlx.launch`, whose shapes differ. `ranks.py` is their program."""

import json
import os
import signal
import socket
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from support import path_with_package

LAUNCHER = Path(sysconfig.get_path("scripts"), "mlx.launch")
pytestmark = pytest.mark.skipif(not LAUNCHER.exists(), reason="needs MLX's mlx.launch script")


def two_free_ports():
    while True:
        with socket.socket() as first, socket.socket() as second:
            first.bind(("127.0.0.1", 0))
            port = first.getsockname()[1]
            try:
                second.bind(("127.0.0.1", port + 1))
            except (OSError, OverflowError):
                continue
            return port


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    launch = [LAUNCHER, "--backend", "ring", "-n", "2"]
    launch += ["--starting-port", str(two_free_ports()), "--"]
    with subprocess.Popen(
        [*launch, sys.executable, Path(__file__).with_name("ranks.py"), folder],
        env=os.environ | {"PYTHONPATH": path_with_package()},
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            errors = process.communicate(timeout=300)[1]
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)  # ranks that wait for each other never end
            raise
    assert "Node with rank" not in errors, errors  # mlx.launch exits with 0 even then
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]


@pytest.mark.parametrize("averaging", ["one bucket", "one for each array"])
def test_a_data_parallel_step_gives_the_losses_of_one_process(ranks, averaging):
    for rank in ranks:
        expected = rank["training"]["one process"]
        assert expected[-1] < expected[0]
        assert rank["training"][averaging] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("way", ["compile", "eval", "fuse"])
def test_ranks_of_different_sizes_pair_the_same_collectives(ranks, way):
    assert [rank["mixed_up"][way] for rank in ranks] == [[], []]


@pytest.mark.parametrize("way", ["compile", "eval"])
def test_the_order_is_that_of_stock_mlx(ranks, way):
    assert [rank["unlike_stock"][way] for rank in ranks] == [[], []]


@pytest.mark.parametrize(
    ("case", "count"),
    [("equal", 2), ("constant", 1), ("shared constant", 1), ("times zero", 1), ("only awaited", 1)],
)
def test_no_collective_is_merged_folded_dropped_or_repeated(ranks, case, count):
    assert [rank["counted"][case] for rank in ranks] == [[[count] * 4, True]] * 2


def test_one_result_of_a_compiled_call_runs_all_its_collectives(ranks):
    assert [rank["one_result"] for rank in ranks] == [[2, 1.0]] * 2


@pytest.mark.parametrize("way", ["compile", "fuse"])
def test_messages_arrive_in_order_at_each_call(ranks, way):
    assert ranks[1]["messages"][way] == [[10, 11, 12], [20, 21, 22]]
