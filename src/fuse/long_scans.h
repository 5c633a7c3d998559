// A kernel walks a scan's row from end to end, so a few long rows are cut into many short ones.
#pragma once

#include "host/meaning.h"

namespace strided {

bool has_long_rows(const mx::array& scan);

// The same scan: each piece's own, joined to the scan of the totals of the pieces before it.
mx::array in_short_rows(const mx::array& scan);

}  // namespace strided
