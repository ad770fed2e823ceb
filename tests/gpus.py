"""The device under test, and what stands in for one. FHEFORMER_TEST_DEVICE names a real GPU."""

import os
import re
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest

from fheformer.errors import DeviceError
from fheformer.runtime.devices.choice import choose_device

ROOT = Path(__file__).parents[1]
DEVICE = os.environ.get("FHEFORMER_TEST_DEVICE", "opencl")


def need(found, what):
    """Skip for want of a tool, except in CI."""
    if not found:
        (pytest.fail if os.environ.get("FHEFORMER_REQUIRE_GPU_TOOLS") else pytest.skip)(
            f"the GPU back end is not tested without {what}"
        )
    return found


def opened(kind=DEVICE):
    try:
        return choose_device(kind, 2)
    except DeviceError as error:
        if "self-test" in str(error) or "compile" in str(error):
            raise
        return need(None, f"a device, such as Debian's pocl-opencl-icd: {error}")


def from_wheel(package, pattern):
    """NVIDIA's tools and headers come with PyTorch's Linux wheel."""
    spec = find_spec(package)
    folders = spec.submodule_search_locations if spec else []
    found = [path for folder in folders for path in Path(folder).glob(pattern)]
    return need(found, f"{package}'s {pattern}")[0]


def compile_cpp(*arguments):
    compiler = need(shutil.which("c++"), "a C++ compiler")
    command = [compiler, "-std=c++20", f"-I{ROOT / 'csrc'}", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def build_mock_driver(folder):
    """Return an environment whose libcuda.so.1 is tests/mock_cuda.cpp."""
    opened("opencl")
    order = re.search(r"foreach\(file (.*?)\)", (ROOT / "CMakeLists.txt").read_text())[1].split()
    kernels = "".join((ROOT / "csrc/gpu/kernels" / name).read_text() for name in order)
    source = (ROOT / "csrc/gpu/source.cpp.in").read_text().replace("@kernel_source@", kernels)
    (folder / "source.hpp").write_text(source)
    headers = from_wheel("nvidia", "*/include/cuda.h").parent
    paths = ["-isystem", headers, "-I", folder, "-o", folder / "libcuda.so.1"]
    compile_cpp("-shared", "-fPIC", ROOT / "tests/mock_cuda.cpp", *paths)
    search = os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))
    return {**os.environ, "LD_LIBRARY_PATH": search}
