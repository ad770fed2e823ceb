"""The C++ tests on the ARM kernels, which `scripts/test-native` has no time for."""

import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

pytestmark = pytest.mark.slow


def assert_passes(*command):
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.skipif(
    not all(map(shutil.which, ("aarch64-linux-gnu-g++", "qemu-aarch64"))),
    reason="needs g++-aarch64-linux-gnu and qemu-user",
)
@pytest.mark.parametrize("kernels", ["ntt_", "fft_", "sums_", "aes_", "permutes_"])
def test_the_neon_kernels_under_emulation(kernels):
    assert_passes("scripts/build", "arm")
    assert_passes("qemu-aarch64", "build/arm/native_tests", kernels)
