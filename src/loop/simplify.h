// The stages that every plan starts with.
#pragma once

#include <vector>

#include "loop/loop.h"

namespace strided {

// Keeps the listed axes, in that order. The caller sets kept_rank.
void select_axes(Loop& loop, const std::vector<int>& axes);

void drop_unit_axes(Loop& loop);
// Sorts the kept axes, and the reduced axes, outermost first, by the operand with most items: a
// store, if any is as large as the loads.
void sort_axes(Loop& loop);
// Joins neighbours that every operand walks as one axis.
void merge_axes(Loop& loop);

// All three, in that order.
void simplify(Loop& loop);

// The axes that an operand moves along, from the smallest stride up.
std::vector<int> axes_by_stride(const Operand& operand);

}  // namespace strided
