#include "graph/settings.h"

#include <optional>

namespace strided {
namespace {

thread_local std::optional<bool> enabled_here;

}  // namespace

Overrides Settings::overrides() const {
  Overrides result{.wide_indices = wide_indices};
  if (const int kind = forced_map_kind; kind >= 0) result.map_kind = static_cast<KernelKind>(kind);
  return result;
}

bool lowering_enabled() { return enabled_here.value_or(settings.enabled_by_default); }

void enable_lowering(bool enabled) { enabled_here = enabled; }

}  // namespace strided
