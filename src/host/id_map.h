// A number for each array id. std::unordered_map would allocate for each, and be most of a walk.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace strided {

// A hash whose low bits depend on all of an address.
constexpr size_t scatter(std::uintptr_t address) { return address * 0x9E3779B97F4A7C15U >> 32; }

class IdMap {
 public:
  static constexpr int kAbsent = -1;

  [[nodiscard]] int find(std::uintptr_t id) const { return slots_[place_of(id)].number; }

  // The id's number, which is `number` if it had none.
  int insert(std::uintptr_t id, int number) {
    Slot& slot = slots_[place_of(id)];
    if (slot.number != kAbsent) return slot.number;
    slot = {id, number};
    if (++count_ * kSlotsForEachId > slots_.size()) grow();
    return number;
  }

  // Keeps the memory.
  void clear() {
    if (count_ != 0) slots_.assign(kFewestSlots, {});
    count_ = 0;
  }

 private:
  static constexpr size_t kFewestSlots = 16;
  static constexpr size_t kSlotsForEachId = 3;
  struct Slot {
    std::uintptr_t id = 0;
    int number = kAbsent;
  };

  [[nodiscard]] size_t place_of(std::uintptr_t id) const {
    const size_t mask = slots_.size() - 1;
    size_t place = scatter(id) & mask;
    while (slots_[place].number != kAbsent && slots_[place].id != id) place = (place + 1) & mask;
    return place;
  }

  void grow() {
    moving_ = slots_;
    slots_.assign(4 * slots_.size(), {});
    for (const Slot& slot : moving_) {
      if (slot.number != kAbsent) slots_[place_of(slot.id)] = slot;
    }
  }

  std::vector<Slot> slots_{kFewestSlots};
  std::vector<Slot> moving_;
  size_t count_ = 0;
};

}  // namespace strided
