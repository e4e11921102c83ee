// The vector instruction set that CPU kernels use, chosen at run time.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace pointops {

enum class Isa : uint8_t { kPortable, kAvx2, kAvx512 };

constexpr int vector_bytes(Isa isa) { return 16 << static_cast<int>(isa); }

// The best one that this processor has, unless `select_isa` chose another.
Isa current_isa();

std::string current_isa_name();
std::vector<std::string> supported_isa_names();
void select_isa(const std::string& name);

}  // namespace pointops
