#include "graph/settings.h"

#include <charconv>
#include <cstdlib>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

namespace strided {
namespace {

thread_local std::optional<bool> enabled_here;

int64_t whole_number(const char* variable, int64_t fallback) {
  const char* const value = std::getenv(variable);
  const std::string_view text = value == nullptr ? "" : value;
  if (text.empty()) return fallback;
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc{} || end != text.data() + text.size() || number < 0) {
    throw std::invalid_argument("[mlx_strided] " + std::string(variable) +
                                " must be a whole number, got '" + std::string(text) + "'.");
  }
  return number;
}

}  // namespace

Overrides Settings::overrides() const {
  Overrides result{.wide_indices = wide_indices};
  if (const int kind = forced_map_kind; kind >= 0) result.map_kind = static_cast<KernelKind>(kind);
  return result;
}

void read_environment() {
  settings.enabled_by_default = whole_number("MLX_STRIDED_DISABLE", 0) == 0;
  settings.min_bytes = whole_number("MLX_STRIDED_MIN_BYTES", CostRule::kNoThreshold);
}

bool lowering_enabled() { return enabled_here.value_or(settings.enabled_by_default); }

void enable_lowering(bool enabled) { enabled_here = enabled; }

}  // namespace strided
