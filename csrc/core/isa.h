// The vector instruction set that CPU kernels use, chosen at run time.
#pragma once

#include <cstdint>
#include <vector>

// A build has the kernels of every instruction set, unless this gives the number of one.
#if !defined(__x86_64__) && !defined(POINTOPS_ONLY_ISA)
#define POINTOPS_ONLY_ISA 0
#endif

namespace pointops {

enum class Isa : uint8_t { kPortable, kAvx2, kAvx512 };

constexpr int vector_bytes(Isa isa) { return 16 << static_cast<int>(isa); }

// Those that were built and that this processor has, with the best last.
std::vector<Isa> supported_isas();

// The best one, unless `select_isa` chose another of them.
Isa current_isa();
void select_isa(Isa isa);

}  // namespace pointops
