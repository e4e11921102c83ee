// The exponentials of the softmax.

// Replaces values that are not positive by their exponentials.
template <typename A>
void exponentiate(A* values, int64_t count) {
  constexpr A kLog2E = 1.4426950408889634;
  constexpr A kLeastPower = std::numeric_limits<A>::min_exponent;
  for (int64_t i = 0; i < count; i += kLanes<A>) {
    const auto lanes = static_cast<int>(smaller<int64_t>(count - i, kLanes<A>));
    const Vec<A> power = load(values + i, lanes) * kLog2E;
    // Below the range of `exp2`, the result is 0, and NaN stays.
    const Vec<A> otherwise = power < kLeastPower ? Vec<A>{} : power;
    store(values + i, power >= kLeastPower ? exp2(power) : otherwise, lanes);
  }
}
