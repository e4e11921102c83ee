// Argument checks. Each error names the argument, what was expected and what came.
#pragma once

#include <ATen/core/Tensor.h>

#include <initializer_list>
#include <string>

namespace pointops {

// A tensor with the name that the caller knows it by.
struct Argument {
  const char* name;
  const at::Tensor& tensor;
};

std::string describe(at::IntArrayRef shape);
std::string describe(at::ScalarType type);

// `argument` is a dense tensor on the CPU or a CUDA device, the same one as `first`.
void check_device(Argument argument, Argument first);

void check_same_type(Argument argument, Argument first);

// The arguments are all float32 or all float64, and on one device.
void check_floating(std::initializer_list<Argument> arguments);

// `argument` is int32 or int64, and on the device of `first`.
void check_integer(Argument argument, Argument first);

// `argument` is float16, bfloat16, float32 or float64, and on the device of `first`.
void check_features(Argument argument, Argument first);

void check_shape(Argument argument, at::IntArrayRef expected);

// As `check_shape`, where some sizes are free. `pattern` names the axes: "(B, N, 3)".
constexpr int64_t kAnySize = -1;
void check_shape(Argument argument, const char* pattern, at::IntArrayRef expected);

// Every value of a CPU tensor lies in [low, high]. CUDA kernels assert this as they read.
void check_range_on_cpu(Argument argument, int64_t low, int64_t high);

// Kernels count with 32-bit integers; this leaves them room to round up to whole tiles.
constexpr int64_t kMaxCount = 2'000'000'000;

void check_count(const char* what, int64_t count);

void check_tolerance(double tolerance);

// A result of this shape is not absurd: it has at most 2^40 entries. `cause` names the argument.
void check_result_size(const char* cause, at::IntArrayRef shape);

}  // namespace pointops
