// The methods of a move that have files of their own.
#pragma once

#include "cpu/run/prefetcher.h"
#include "cpu/simd/access.h"

namespace strided::cpu::STRIDED_ISA {

void transpose(const Move& move, const MoveCall& call);

int64_t shuffle_bytes();
void shuffle(const Move& move, const MoveCall& call);

}  // namespace strided::cpu::STRIDED_ISA
