// What all back ends say about a plan, and how a test or a benchmark overrides their choice.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace strided {

enum class KernelKind : uint8_t { Rows, Tiles, Reduce };
inline constexpr std::array<std::string_view, 3> kKernelKindNames{"rows", "tiles", "reduce"};

struct PlanSummary {
  KernelKind kind;
  std::string detail;  // one line for people: tile or block, grid, index width
};

struct Overrides {
  std::optional<KernelKind> map_kind;  // Rows or Tiles, for every loop that does not reduce
  bool wide_indices = false;           // 64-bit indices at any size, on a GPU
};

}  // namespace strided
