// Vectors of the width that for_each_isa.h is compiling for. They are the compiler's own vector
// types, so arithmetic, comparisons, `?:` and `[lane]` work on them as written.

template <typename T>
struct VectorOf {
  using Type __attribute__((vector_size(POINTOPS_VECTOR_BYTES))) = T;
};

template <typename T>
using Vec = typename VectorOf<T>::Type;

template <typename T>
constexpr int kLanes = POINTOPS_VECTOR_BYTES / sizeof(T);

template <typename V>
using LaneOf = std::decay_t<decltype(V{}[0])>;

// Integers as wide as T. Comparisons give a vector of them, -1 where true.
template <typename T>
using IntLike = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;

template <typename T>
using Ints = Vec<IntLike<T>>;

template <typename T>
POINTOPS_INLINE Vec<T> splat(T value) {
  return value - Vec<T>{};
}

// 0, 1, 2 and so on.
template <typename T>
POINTOPS_INLINE Ints<T> lane_numbers() {
  Ints<T> numbers{};
  for (int lane = 0; lane < kLanes<T>; ++lane) numbers[lane] = lane;
  return numbers;
}

// With a `count`, only that many values are read, and the other lanes are zero.
template <typename T>
POINTOPS_INLINE Vec<T> load(const T* from, int count = kLanes<T>) {
  Vec<T> values{};
  if (count >= kLanes<T>) {
    std::memcpy(&values, from, sizeof(values));
    return values;
  }
  for (int lane = 0; lane < count; ++lane) values[lane] = from[lane];
  return values;
}

template <typename T>
POINTOPS_INLINE void store(T* to, Vec<T> values, int count = kLanes<T>) {
  if (count >= kLanes<T>) {
    std::memcpy(to, &values, sizeof(values));
    return;
  }
#if POINTOPS_VECTOR_BYTES == 64
  if constexpr (sizeof(T) % 4 == 0) {
    const int words = larger(count, 0) * int{sizeof(T) / 4};
    return _mm512_mask_storeu_epi32(to, (1U << words) - 1, (__m512i)values);
  }
#elif POINTOPS_VECTOR_BYTES == 32
  if constexpr (sizeof(T) % 4 == 0) {
    const auto mask = lane_numbers<int>() < larger(count, 0) * int{sizeof(T) / 4};
    return _mm256_maskstore_epi32(reinterpret_cast<int*>(to), (__m256i)mask, (__m256i)values);
  }
#endif
  for (int lane = 0; lane < count; ++lane) to[lane] = values[lane];
}

// Both give `b` when either is NaN.
template <typename V>
POINTOPS_INLINE V min(V a, V b) {
  return a < b ? a : b;
}

template <typename V>
POINTOPS_INLINE V max(V a, V b) {
  return a > b ? a : b;
}

template <typename V>
POINTOPS_INLINE V abs(V values) {
  using T = LaneOf<V>;
  return (V)((Ints<T>)values & std::numeric_limits<IntLike<T>>::max());
}

#if POINTOPS_VECTOR_BYTES == 64

POINTOPS_INLINE Vec<float> fma(Vec<float> a, Vec<float> b, Vec<float> c) {
  return _mm512_fmadd_ps(a, b, c);
}
POINTOPS_INLINE Vec<double> fma(Vec<double> a, Vec<double> b, Vec<double> c) {
  return _mm512_fmadd_pd(a, b, c);
}
template <typename V>
POINTOPS_INLINE uint32_t movemask(V mask) {
  if constexpr (sizeof(LaneOf<V>) == 4) return _mm512_movepi32_mask((__m512i)mask);
  return _mm512_movepi64_mask((__m512i)mask);
}
template <typename V>
POINTOPS_INLINE V compress(V values, uint32_t lanes) {
  if constexpr (sizeof(LaneOf<V>) == 4) {
    return (V)_mm512_mask_compress_epi32((__m512i)values, lanes, (__m512i)values);
  }
  return (V)_mm512_mask_compress_epi64((__m512i)values, lanes, (__m512i)values);
}

#elif POINTOPS_VECTOR_BYTES == 32

POINTOPS_INLINE Vec<float> fma(Vec<float> a, Vec<float> b, Vec<float> c) {
  return _mm256_fmadd_ps(a, b, c);
}
POINTOPS_INLINE Vec<double> fma(Vec<double> a, Vec<double> b, Vec<double> c) {
  return _mm256_fmadd_pd(a, b, c);
}
template <typename V>
POINTOPS_INLINE uint32_t movemask(V mask) {
  if constexpr (sizeof(LaneOf<V>) == 4) return _mm256_movemask_ps((__m256)mask);
  return _mm256_movemask_pd((__m256d)mask);
}

// A lookup table from a bitmask of lanes to the permutation that moves them to the front, as the
// positions of their 32-bit words, with four bits for each position.
template <int kWordsPerLane>
constexpr auto kCompressions = [] {
  std::array<int, 1 << (8 / kWordsPerLane)> table{};
  for (size_t lanes = 0; lanes < table.size(); ++lanes) {
    for (int word = 7; word >= 0; --word) {
      if ((lanes >> (word / kWordsPerLane) & 1) != 0) table[lanes] = table[lanes] << 4 | word;
    }
  }
  return table;
}();

template <typename V>
POINTOPS_INLINE V compress(V values, uint32_t lanes) {
  const Vec<int> words = kCompressions<sizeof(LaneOf<V>) / 4>[lanes] >> 4 * lane_numbers<int>();
  return (V)_mm256_permutevar8x32_epi32((__m256i)values, (__m256i)words);
}

#elif defined(__aarch64__)

POINTOPS_INLINE Vec<float> fma(Vec<float> a, Vec<float> b, Vec<float> c) {
  return vfmaq_f32(c, a, b);
}
POINTOPS_INLINE Vec<double> fma(Vec<double> a, Vec<double> b, Vec<double> c) {
  return vfmaq_f64(c, a, b);
}

// NEON has no such instruction, so each lane keeps its own bit and the lanes are summed.
template <typename V>
POINTOPS_INLINE uint32_t movemask(V mask) {
  if constexpr (sizeof(LaneOf<V>) == 4) {
    return vaddvq_u32((uint32x4_t)mask & uint32x4_t{1, 2, 4, 8});
  }
  return vaddvq_u64((uint64x2_t)mask & uint64x2_t{1, 2});
}

// A lookup table from a bitmask of lanes to the byte shuffle that moves them to the front.
template <int kLaneBytes>
constexpr auto kCompressions = [] {
  std::array<std::array<uint8_t, 16>, 1 << (16 / kLaneBytes)> table{};
  for (size_t lanes = 0; lanes < table.size(); ++lanes) {
    for (int byte = 0, count = 0; byte < 16; ++byte) {
      if ((lanes >> (byte / kLaneBytes) & 1) != 0) table[lanes][count++] = byte;
    }
  }
  return table;
}();

template <typename V>
POINTOPS_INLINE V compress(V values, uint32_t lanes) {
  const uint8x16_t bytes = vld1q_u8(kCompressions<sizeof(LaneOf<V>)>[lanes].data());
  return (V)vqtbl1q_u8((uint8x16_t)values, bytes);
}

#else

// a * b + c, rounded once.
template <typename V>
POINTOPS_INLINE V fma(V a, V b, V c) {
  for (int lane = 0; lane < kLanes<LaneOf<V>>; ++lane)
    c[lane] = std::fma(a[lane], b[lane], c[lane]);
  return c;
}

// One bit for each lane in which a comparison holds.
template <typename V>
POINTOPS_INLINE uint32_t movemask(V mask) {
  uint32_t bits = 0;
  for (int lane = 0; lane < kLanes<LaneOf<V>>; ++lane) bits |= (mask[lane] & 1U) << lane;
  return bits;
}

// Moves the lanes whose bits are set to the front, in order. The rest of the result is arbitrary.
template <typename V>
POINTOPS_INLINE V compress(V values, uint32_t lanes) {
  LaneOf<V> kept[kLanes<LaneOf<V>>] = {};
  for (int lane = 0, count = 0; lane < kLanes<LaneOf<V>>; ++lane) {
    kept[count] = values[lane];
    count += static_cast<int>(lanes >> lane & 1);
  }
  return load(kept);
}

#endif

template <typename V>
POINTOPS_INLINE V sqrt(V values) {
  for (int lane = 0; lane < kLanes<LaneOf<V>>; ++lane) values[lane] = std::sqrt(values[lane]);
  return values;
}

// Lane i takes the value of lane i ^ kStep.
template <int kStep, typename V, size_t... kLane>
POINTOPS_INLINE V exchange(V values, std::index_sequence<kLane...> /*lanes*/) {
#ifdef __clang__
  return __builtin_shufflevector(values, values, (kLane ^ kStep)...);
#else
  return __builtin_shuffle(values, Ints<LaneOf<V>>{(kLane ^ kStep)...});
#endif
}

template <int kA, int kB, int kC, int kD, typename V, size_t... kLane>
POINTOPS_INLINE V shuffle(V one, V other, std::index_sequence<kLane...> /*lanes*/) {
  constexpr int kCount = sizeof...(kLane);
  constexpr int kFrom[] = {kA % 4 + kA / 4 * kCount, kB % 4 + kB / 4 * kCount,
                           kC % 4 + kC / 4 * kCount, kD % 4 + kD / 4 * kCount};
#ifdef __clang__
  return __builtin_shufflevector(one, other, (kLane / 4 * 4 + kFrom[kLane % 4])...);
#else
  return __builtin_shuffle(one, other, Ints<LaneOf<V>>{(kLane / 4 * 4 + kFrom[kLane % 4])...});
#endif
}

// A shuffle within each group of four lanes. Indices 0 to 3 pick from that group of `one`, and 4 to
// 7 from that of `other`.
template <int kA, int kB, int kC, int kD, typename V>
POINTOPS_INLINE V shuffle(V one, V other) {
  return shuffle<kA, kB, kC, kD>(one, other, std::make_index_sequence<kLanes<LaneOf<V>>>{});
}

template <typename V, V (*kCombine)(V, V), int kStep = kLanes<LaneOf<V>> / 2>
POINTOPS_INLINE LaneOf<V> reduce(V values) {
  if constexpr (kStep == 0) {
    return values[0];
  } else {
    const V other = exchange<kStep>(values, std::make_index_sequence<kLanes<LaneOf<V>>>{});
    return reduce<V, kCombine, kStep / 2>(kCombine(values, other));
  }
}

template <typename V>
POINTOPS_INLINE V add(V a, V b) {
  return a + b;
}

template <typename V>
POINTOPS_INLINE LaneOf<V> lane_sum(V values) {
  return reduce<V, add<V>>(values);
}

template <typename V>
POINTOPS_INLINE LaneOf<V> lane_min(V values) {
  return reduce<V, min<V>>(values);
}

template <typename V>
POINTOPS_INLINE LaneOf<V> lane_max(V values) {
  return reduce<V, max<V>>(values);
}

// 2^x for x <= 0, accurate to the last bit or two. The result is at least the smallest normal
// number.
template <typename V>
POINTOPS_INLINE V exp2(V power) {
  using T = LaneOf<V>;
  constexpr int kMantissaBits = std::numeric_limits<T>::digits - 1;
  constexpr T kRoundingBias =
      1.5 * (int64_t{1} << kMantissaBits);  // Adding it leaves a whole number.
  constexpr int kTerms = sizeof(T) == 4 ? 7 : 13;
  constexpr auto kTaylor = [] {
    std::array<double, kTerms + 1> terms{1.0};
    for (int n = 1; n <= kTerms; ++n) terms[n] = terms[n - 1] * 0.6931471805599453 / n;
    return terms;
  }();

  power = max(power, splat<T>(std::numeric_limits<T>::min_exponent));
  const V whole = power + kRoundingBias;
  const V fraction = power - (whole - kRoundingBias);
  V result = splat<T>(kTaylor[kTerms]);
  POINTOPS_UNROLL
  for (int n = kTerms - 1; n >= 0; --n) result = result * fraction + T(kTaylor[n]);
  using Bits = Vec<std::make_unsigned_t<IntLike<T>>>;
  return (V)((Bits)result + ((Bits)whole << kMantissaBits));
}
