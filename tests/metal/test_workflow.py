import shutil

import pytest
from shell import ROOT, run


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint, or micromamba")
def test_actionlint_finds_nothing():
    workflows = sorted(ROOT.glob(".github/workflows/*.yml"))
    assert workflows
    assert run("actionlint", *workflows) == ""
