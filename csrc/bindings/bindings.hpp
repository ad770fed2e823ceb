// What the files of the Python module share. fheformer/_native.pyi documents the module.
#pragma once

#include <pybind11/complex.h>
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <chrono>
#include <tuple>

#include "ckks/serialization.hpp"

namespace fheformer::bindings {

namespace py = pybind11;

template <class T>
using Array = py::array_t<T, py::array::c_style | py::array::forcecast>;

// (kind, galois element, special primes, low primes, high primes)
using KeySpec = std::tuple<std::string, u64, size_t, size_t, size_t>;
KeySpec to_spec(KeyId id, Basis basis);
std::pair<KeyId, Basis> from_spec(const KeySpec& spec);

ConstBytes view(const py::bytes& bytes);

// Runs `work` with the GIL released, while still answering Ctrl-C. Everything that can reach a
// thread pool must go through here: the pool's current user takes the GIL to poll, so waiting for
// the pool with the GIL held would deadlock.
template <class Work>
auto interruptibly(const Work& work) {
  using Clock = std::chrono::steady_clock;
  const py::gil_scoped_release released;
  const InterruptScope scope([last = Clock::now()]() mutable {
    if (Clock::now() - last < std::chrono::milliseconds(100)) return;
    last = Clock::now();
    const py::gil_scoped_acquire held;
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
  });
  return work();
}

// Makes a bytes object and has `write` fill it in place.
template <class Write>
py::bytes make_bytes(size_t size, const Write& write) {
  py::bytes bytes(nullptr, size);
  const Bytes out(reinterpret_cast<std::uint8_t*>(PyBytes_AsString(bytes.ptr())), size);
  interruptibly([&] { write(out); });
  return bytes;
}

// Wraps a Python callable, or None, for calls from inside `interruptibly`.
std::function<void(size_t)> reporter(const py::object& callback);

void bind_parameters(py::module_& module);
void bind_gpu(py::module_& module);
void bind_keys(py::module_& module);
void bind_program(py::module_& module);
void bind_evaluation(py::module_& module);
void bind_offline_product(py::module_& module);
void bind_tables(py::module_& module);
void bind_integers(py::module_& module);
void bind_series(py::module_& module);
void bind_search(py::module_& module);

}  // namespace fheformer::bindings
