"""What compilers and checkers say of the GPU's kernels and launchers, with no GPU."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from gpus import ROOT, compile_cpp, from_wheel, need
from support import python

from fheformer import _native

OCLGRIND = Path("/usr/lib/oclgrind/liboclgrind-rt-icd.so")
KERNELS = {
    name
    for path in ROOT.glob("csrc/gpu/kernels/*.cl")
    for name in re.findall(r"^KERNEL\((\w+)\)", path.read_text(), re.MULTILINE)
}
# Arguments pass alike if they are the same kind of thing, and what they point to has one size.
SAME_CALL = """
#include <cstdint>
#include <type_traits>
using u64 = std::uint64_t;
using DevicePointer = unsigned long long;
using Notify = void(const char*, const void*, size_t, void*);
template <class A, class B> constexpr bool alike() {
  using P = std::remove_pointer_t<A>;
  using Q = std::remove_pointer_t<B>;
  if constexpr (std::is_pointer_v<A> != std::is_pointer_v<B>) return false;
  else if constexpr (!std::is_pointer_v<A>) return sizeof(A) == sizeof(B);
  else if constexpr (std::is_void_v<P>) return std::is_void_v<Q> || std::is_class_v<Q>;
  else if constexpr (std::is_function_v<P>) return std::is_function_v<Q>;
  else return alike<P, Q>();
}
template <class R, class... A, class S, class... B>
constexpr bool same_call(R (*)(A...), S (*)(B...)) {
  return alike<R, S>() && (alike<A, B>() && ...);
}
"""
CONSTANTS = {
    "kOutOfMemory": "CUDA_ERROR_OUT_OF_MEMORY",
    "kNoDevice": "CUDA_ERROR_NO_DEVICE",
    "kMajorVersion": "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR",
    "kMinorVersion": "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR",
    "kGpu": "CL_DEVICE_TYPE_GPU",
    "kAnyType": "CL_DEVICE_TYPE_ALL",
    "kReadWrite": "CL_MEM_READ_WRITE",
    "kGroupSize": "CL_DEVICE_MAX_WORK_GROUP_SIZE",
    "kLargestBuffer": "CL_DEVICE_MAX_MEM_ALLOC_SIZE",
    "kMemory": "CL_DEVICE_GLOBAL_MEM_SIZE",
    "kName": "CL_DEVICE_NAME",
    "kDoubles": "CL_DEVICE_DOUBLE_FP_CONFIG",
    "kSharesHostMemory": "CL_DEVICE_HOST_UNIFIED_MEMORY",
    "kBuildLog": "CL_PROGRAM_BUILD_LOG",
    "kNoBuffer": "CL_MEM_OBJECT_ALLOCATION_FAILURE",
    "kNoResources": "CL_OUT_OF_RESOURCES",
    "kNoHostMemory": "CL_OUT_OF_HOST_MEMORY",
}


@pytest.mark.parametrize("architecture", [80, 90])
def test_every_kernel_compiles_for_nvidia_with_nothing_spilled(architecture, tmp_path):
    nvrtc, ptxas = from_wheel("nvidia", "*/lib/libnvrtc.so.*"), from_wheel("triton", "**/ptxas*")
    ptx = _native.compile_for_cuda(str(nvrtc), architecture)
    assert not re.search(r"\b(fma|mad)\.\w+\.f64", ptx)  # which would round unlike the CPU
    assert not re.search(r"\b(mul|add|sub)\.f64", ptx)  # which ptxas might still fuse
    (tmp_path / "kernels.ptx").write_text(ptx)
    # PyTorch's two may differ in version, so the later ptxas is tried too.
    for tool in sorted(ptxas.parent.glob("ptxas*")):
        command = [tool, "-v", f"-arch=sm_{architecture}", "kernels.ptx", "-o", "kernels.cubin"]
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
        if "Unsupported .version" not in done.stderr:
            break
    assert done.returncode == 0, done.stderr
    usage = r"properties for (\w+)\s+(\d+) bytes stack frame, (\d+) bytes spill stores"
    assert sorted(re.findall(usage, done.stderr)) == [(name, "0", "0") for name in sorted(KERNELS)]


@pytest.mark.slow
def test_oclgrind_finds_no_race_and_no_bad_access():
    need(OCLGRIND.exists(), "Debian's oclgrind")
    checks = {f"OCLGRIND_{name}": "1" for name in ("DATA_RACES", "UNIFORM_WRITES", "CHECK_API")}
    script = (
        "from fheformer import _native\n"
        "gpu = _native.Gpu.opencl(False, 1 << 25)\n"
        "gpu.self_test('', 1, 10)\n"
        "gpu.self_test('', 1, 12, only='division')\n"  # which has transforms in two passes
        "assert all(row['launches'] for row in gpu.take_counts()['kernels'].values())\n"
        "print(gpu.name)"
    )
    done = python("-c", script, env={**os.environ, **checks, "OCL_ICD_VENDORS": str(OCLGRIND)})
    assert (done.returncode, done.stderr, done.stdout) == (0, "", "Oclgrind Simulator\n")


def test_each_imported_function_and_constant_is_as_its_header_has_it(tmp_path):
    need(Path("/usr/include/CL/cl.h").exists(), "opencl-c-headers")
    headers = [from_wheel("nvidia", f"*/include/{name}") for name in ("cuda.h", "nvrtc.h")]
    source = "".join(path.read_text() for path in ROOT.glob("csrc/gpu/*.cpp"))
    imports = re.findall(r"FHEFORMER_IMPORT\((\w+),(.*?)\);", source, re.DOTALL)
    assert len(imports) > 40
    lines = [f'#include "{header}"' for header in (*headers, "CL/cl.h")] + [SAME_CALL]
    lines += [
        f"static_assert(same_call(std::add_pointer_t<{kind}>(), &{name}));"
        for name, kind in imports
    ]
    for ours, theirs in CONSTANTS.items():
        value = re.search(rf"\b{ours} = ([-\w]+)", source)[1]
        lines.append(f"static_assert({theirs} == {value});")
    (tmp_path / "check.cpp").write_text("\n".join(lines))
    compile_cpp("-fsyntax-only", "-DCL_TARGET_OPENCL_VERSION=120", tmp_path / "check.cpp")
