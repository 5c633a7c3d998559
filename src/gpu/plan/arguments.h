// The host's side of metal/arguments.h: the same records, and their bytes as a kernel reads them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <stdexcept>
#include <string_view>
#include <utility>
#include <vector>

#define LOOP_RECORDS
#define ROWS_RECORDS
#define REDUCE_RECORDS
#define TILES_RECORDS
#define TILE_FOLDS_RECORDS
#define PRODUCT_RECORDS

namespace strided::gpu::args {

using Index = int64_t;

#define RECORD(name) struct name {
#define FIELD(type, name) type name{};
#define ARRAY(type, name, count) std::vector<type> name;
#define END_RECORD \
  }                \
  ;
#include "metal/arguments.h"

inline Literal literal(uint64_t bits) {
  return {static_cast<Index>(bits & 0xffffffff), static_cast<Index>(bits >> 32)};
}

// The constants that a kernel is compiled with.
using Sizes = std::vector<std::pair<std::string_view, int>>;

class Packed {
 public:
  Packed() = default;
  explicit Packed(const auto& arguments) { add(arguments); }

  std::vector<Index> words;
  Sizes counts;                      // of the arrays
  std::vector<size_t> scalar_words;  // where each Scalar starts

 private:
  void add(Index word) { words.push_back(word); }

  template <typename Item>
  void add(const std::vector<Item>& items, std::string_view name) {
    const auto count = static_cast<int>(items.size());
    auto known = std::ranges::find(counts, name, &Sizes::value_type::first);
    if (known == counts.end()) known = counts.insert(known, {name, count});
    if (known->second != count)
      throw std::logic_error("[mlx_strided] arrays that share a count must be equally long.");
    for (const Item& item : items) {
      if constexpr (std::is_same_v<Item, Scalar>) scalar_words.push_back(words.size());
      add(item);
    }
  }

#define RECORD(name) void add(const name& record) {
#define FIELD(type, name) add(record.name);
#define ARRAY(type, name, count) add(record.name, #count);
#define END_RECORD }
#include "metal/arguments.h"
};

}  // namespace strided::gpu::args
