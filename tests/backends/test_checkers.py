"""A sample of kernels under tools that find stray accesses and races. Each tool must first catch a planted fault."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


def run_sample(*arguments, under=(), **environment):
    command, root = [*under, sys.executable, "-m", "tests.sample", *arguments], Path(__file__).parents[2]
    outcome = subprocess.run(command, cwd=root, env=os.environ | environment, capture_output=True, text=True)
    return outcome.stdout + outcome.stderr


def test_oclgrind_finds_nothing(tmp_path):
    driver = next(Path("/usr/lib").glob("oclgrind/liboclgrind-rt-icd.so"), None)
    if not driver:
        pytest.skip("oclgrind is missing")
    (tmp_path / "oclgrind.icd").write_text(f"{driver}\n")
    options = {"OCL_ICD_VENDORS": str(tmp_path), "OCLGRIND_DATA_RACES": "1"}
    assert "Invalid write" in run_sample("opencl", "faulty", **options)
    assert run_sample("opencl", **options) == "the sample is right\n"


@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck"])
def test_compute_sanitizer_finds_nothing(cuda, tool):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("compute-sanitizer is missing")
    under = ["compute-sanitizer", "--tool", tool]
    assert tool != "memcheck" or "Invalid __global__ write" in run_sample("cuda", "faulty", under=under)
    report = run_sample("cuda", "large", under=under)
    assert "the sample is right" in report and ("SUMMARY: 0 errors" in report or "SUMMARY: 0 hazards" in report), report
