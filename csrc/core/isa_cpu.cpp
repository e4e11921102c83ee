#include <atomic>
#include <stdexcept>

#include "core/isa.h"

namespace pointops {
namespace {

Isa best_of_processor() {
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return Isa::kPortable;
  const bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                    __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
  return wide ? Isa::kAvx512 : Isa::kAvx2;
#else
  return Isa::kPortable;
#endif
}

std::atomic<Isa>& selection() {
  static std::atomic<Isa> isa{supported_isas().back()};
  return isa;
}

}  // namespace

std::vector<Isa> supported_isas() {
#ifdef POINTOPS_ONLY_ISA
  constexpr auto kOnly = static_cast<Isa>(POINTOPS_ONLY_ISA);
  if (kOnly > best_of_processor()) {
    throw std::runtime_error(
        "pointops was built with POINTOPS_NATIVE=1 for a newer processor. Build it again here");
  }
  return {kOnly};
#else
  std::vector<Isa> isas{Isa::kPortable, Isa::kAvx2, Isa::kAvx512};
  isas.resize(static_cast<size_t>(best_of_processor()) + 1);
  return isas;
#endif
}

Isa current_isa() { return selection(); }

void select_isa(Isa isa) { selection() = isa; }

}  // namespace pointops
