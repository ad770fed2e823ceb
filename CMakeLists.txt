cmake_minimum_required(VERSION 3.20)
project(fheformer LANGUAGES CXX)

option(FHEFORMER_TESTS "Build the C++ tests" OFF)
option(FHEFORMER_SANITIZE "Build with ASan and UBSan" OFF)
option(FHEFORMER_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# Contraction would change roundings that the FMA kernels and their identical bits rely on.
add_compile_options(-ffp-contract=off -Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion)
if(FHEFORMER_WERROR)
  add_compile_options(-Werror)
endif()
if(FHEFORMER_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

file(GLOB core_sources CONFIGURE_DEPENDS
  csrc/ring/*.cpp csrc/rlwe/*.cpp csrc/bfv/*.cpp csrc/tfhe/*.cpp csrc/ckks/*.cpp
  csrc/executor/*.cpp)
add_library(core STATIC ${core_sources}
  csrc/simd/aes.cpp csrc/simd/dispatch.cpp csrc/simd/modulus.cpp csrc/simd/portable.cpp)
target_include_directories(core PUBLIC csrc)
find_package(Threads REQUIRED)
target_link_libraries(core PUBLIC Threads::Threads)

# Only these files may use wider instructions, and only after a check at run time.
function(add_kernel file)
  target_sources(core PRIVATE csrc/simd/${file})
  set_source_files_properties(csrc/simd/${file} PROPERTIES COMPILE_OPTIONS "${ARGN}")
endfunction()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_compile_definitions(core PRIVATE FHEFORMER_X86)
  add_kernel(avx2.cpp -mavx2 -mfma)
  add_kernel(avx512_ifma.cpp -mavx512f -mavx512dq -mavx512ifma)
  add_kernel(aes_aesni.cpp -mavx2 -maes)
  add_kernel(aes_vaes.cpp -mavx2 -maes -mvaes)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  target_compile_definitions(core PRIVATE FHEFORMER_ARM)
  add_kernel(neon.cpp)
  add_kernel(aes_arm.cpp -march=armv8-a+crypto)
endif()

if(SKBUILD OR FHEFORMER_PYTHON)
  set(PYBIND11_FINDPYTHON ON)
  find_package(pybind11 CONFIG REQUIRED)
  file(GLOB binding_sources CONFIGURE_DEPENDS csrc/bindings/*.cpp)
  pybind11_add_module(_native NO_EXTRAS ${binding_sources})
  target_link_libraries(_native PRIVATE core)
  install(TARGETS _native DESTINATION fheformer)
endif()

if(FHEFORMER_TESTS)
  file(GLOB test_sources CONFIGURE_DEPENDS csrc/tests/*.cpp)
  add_executable(native_tests ${test_sources})
  target_link_libraries(native_tests PRIVATE core)
  add_executable(kernel_benchmark benchmarks/kernels.cpp)
  target_link_libraries(kernel_benchmark PRIVATE core)
  # The software IFMA passes 512-bit vectors between inline functions of one file.
  set_source_files_properties(csrc/tests/software_ifma.cpp PROPERTIES COMPILE_OPTIONS -Wno-psabi)
endif()
