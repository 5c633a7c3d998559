// Where to end a region that cannot hold one of its reductions.
#pragma once

#include "ir/region.h"

namespace strided {

// The node to make an input, so that no softmax or norm is torn apart. `refused` does not fit the
// axes that the reduction `first` chose; `first` is negative if there are none.
int cut_for_reduction(const Region& region, int refused, int first);

}  // namespace strided
