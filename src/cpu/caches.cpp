#include "cpu/machine.h"

#include <unistd.h>

#include <algorithm>

namespace strided::cpu {

const Caches& machine_caches() {
  static const Caches caches = [] {
    Caches found;
#ifdef _SC_LEVEL3_CACHE_SIZE
    constexpr int64_t kMinCredibleBytes = 256 << 10;
    const auto lower = [](int64_t& bytes, int name) {
      if (const int64_t told = sysconf(name); told >= kMinCredibleBytes)
        bytes = std::min(bytes, told);
    };
    lower(found.core_bytes, _SC_LEVEL2_CACHE_SIZE);
    lower(found.shared_bytes, _SC_LEVEL3_CACHE_SIZE);
#endif
    return found;
  }();
  return caches;
}

}  // namespace strided::cpu
