#include "core/isa.h"

#include <c10/util/Exception.h>
#include <c10/util/StringUtil.h>

#include <algorithm>
#include <array>
#include <atomic>

namespace pointops {
namespace {

constexpr std::array<const char*, 3> kNames = {"portable", "avx2", "avx512"};

Isa best_isa() {
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return Isa::kPortable;
#ifdef POINTOPS_WITHOUT_AVX512
  return Isa::kAvx2;
#endif
  const bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                    __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
  return wide ? Isa::kAvx512 : Isa::kAvx2;
#else
  return Isa::kPortable;
#endif
}

std::atomic<Isa>& selection() {
  static std::atomic<Isa> isa{best_isa()};
  return isa;
}

}  // namespace

Isa current_isa() { return selection(); }

std::string current_isa_name() { return kNames.at(static_cast<size_t>(current_isa())); }

std::vector<std::string> supported_isa_names() {
  return {kNames.begin(), kNames.begin() + static_cast<int>(best_isa()) + 1};
}

void select_isa(const std::string& name) {
  const auto names = supported_isa_names();
  const auto found = std::find(names.begin(), names.end(), name);
  TORCH_CHECK_VALUE(found != names.end(), "POINTOPS_CPU_ISA must be one of ",
                    c10::Join(", ", names), " on this processor, got '", name, "'");
  selection() = static_cast<Isa>(found - names.begin());
}

}  // namespace pointops
