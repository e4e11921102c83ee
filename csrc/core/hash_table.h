// A hash table of 64-bit keys, with open addressing and a fixed size, for host and device code.
#pragma once

#include "core/portable.h"

namespace pointops {

// The order in which a key tries the slots of a table: linear probing in steps of kGroup.
//
// Each aligned group of kGroup consecutive keys starts at consecutive slots, so a caller that looks
// up neighbouring keys together reads few cache lines. kGroup is a power of two.
template <int kGroup = 1>
struct Probing {
  uint32_t slots;  // From `slots_for`.

  // The size for up to 2 * 10^9 keys. It keeps the table under half full, and is odd so that steps
  // of kGroup reach every slot.
  POINTOPS_INLINE static constexpr uint32_t slots_for(int64_t keys) {
    return static_cast<uint32_t>(2 * (keys + kGroup) + 1);
  }

  // Fibonacci hashing, mapped to the table's size by a multiply and a shift.
  POINTOPS_INLINE uint32_t first(uint64_t key) const {
    const uint64_t hash = key / kGroup * 0x9e3779b97f4a7c15 >> 32;
    return static_cast<uint32_t>((hash * (slots - kGroup) >> 32) + key % kGroup);
  }

  POINTOPS_INLINE uint32_t next(uint32_t slot) const {
    return slot + kGroup - (slot + kGroup >= slots ? slots : 0);
  }
};

// A view of a table that the caller allocates and fills with zeros. `Entry` is a struct with a
// member `uint64_t key` beside its values. Key 0 marks an empty slot, so keys start at 1.
template <typename Entry, int kGroup = 1>
struct HashTable {
  using Order = Probing<kGroup>;

  Entry* entries;
  uint32_t slots;  // From `slots_for`.

  POINTOPS_INLINE static constexpr uint32_t slots_for(int64_t keys) {
    return Order::slots_for(keys);
  }

  // The entry of this key, which is added if it is new. CUDA threads may insert concurrently, and
  // then which slot a key gets depends on timing. On the CPU, one thread inserts at a time.
  POINTOPS_INLINE Entry& insert(uint64_t key) const {
    const Order order{slots};
    for (uint32_t slot = order.first(key);; slot = order.next(slot)) {
      uint64_t& stored = entries[slot].key;
#ifdef __CUDA_ARCH__
      const uint64_t found = atomicCAS(reinterpret_cast<unsigned long long*>(&stored), 0, key);
#else
      const uint64_t found = stored;
      if (found == 0) stored = key;
#endif
      if (found == 0 || found == key) return entries[slot];
    }
  }

  // A copy of the entry of this key, or an empty entry if the key is absent.
  POINTOPS_INLINE Entry find(uint64_t key) const {
    const Order order{slots};
    for (uint32_t slot = order.first(key);; slot = order.next(slot)) {
      const Entry entry = entries[slot];
      if (entry.key == key || entry.key == 0) return entry;
    }
  }
};

}  // namespace pointops
