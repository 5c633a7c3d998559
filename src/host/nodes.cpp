#include "host/nodes.h"

#include <algorithm>
#include <array>

#include "host/internals.h"

namespace strided {
namespace {

constexpr auto kDtypes = std::to_array<std::pair<mx::Dtype, Dtype>>({
    {mx::bool_, {Type::U8, Dtype::Bool}},
    {mx::uint8, {Type::U8}},
    {mx::uint16, {Type::U16}},
    {mx::uint32, {Type::U32}},
    {mx::uint64, {Type::U64}},
    {mx::int8, {Type::I8}},
    {mx::int16, {Type::I16}},
    {mx::int32, {Type::I32}},
    {mx::int64, {Type::I64}},
    {mx::float16, {Type::F16}},
    {mx::float32, {Type::F32}},
    {mx::float64, {Type::F64}},
    {mx::bfloat16, {Type::BF16}},
    {mx::complex64, {Type::U64, Dtype::Complex}},
});

constexpr bool is_in_mlx_order() {
  for (size_t i = 0; i < kDtypes.size(); ++i) {
    if (static_cast<size_t>(kDtypes[i].first.val()) != i) return false;
  }
  return true;
}
static_assert(is_in_mlx_order() && kDtypes.back().first.val() == mx::complex64.val());

}  // namespace

Dtype to_dtype(mx::Dtype dtype) { return kDtypes[static_cast<int>(dtype.val())].second; }

mx::Dtype to_mlx(Dtype dtype) {
  return std::ranges::find(kDtypes, dtype, &std::pair<mx::Dtype, Dtype>::second)->first;
}

void read_params(const mx::array& array, NodeKind kind, std::vector<int32_t>& params) {
  params.clear();
  const auto add = [&](const auto&... lists) {
    (params.insert(params.end(), lists.begin(), lists.end()), ...);
  };
  switch (kind) {
    case NodeKind::Transpose:
      return add(as<mx::Transpose>(array).state());
    case NodeKind::Slice: {
      const auto [starts, stops, steps] = as<mx::Slice>(array).state();
      return add(starts, steps);
    }
    case NodeKind::SliceUpdate: {
      const auto [reduction, starts, stops, steps] = as<mx::SliceUpdate>(array).state();
      return add(starts, steps);
    }
    case NodeKind::Pad: {
      const auto [axes, before, after] = as<mx::Pad>(array).state();
      const int rank = static_cast<int>(array.ndim());
      params.resize(rank);
      for (size_t i = 0; i < axes.size(); ++i) params[(axes[i] + rank) % rank] += before[i];
      return;
    }
    case NodeKind::Window: {
      const auto [shape, strides, offset] = as<mx::AsStrided>(array).state();
      add(strides);
      return params.push_back(static_cast<int32_t>(offset));
    }
    case NodeKind::Arange: {
      const auto [start, stop, step] = as<mx::Arange>(array).state();
      return add(std::array{static_cast<int32_t>(start), static_cast<int32_t>(step)});
    }
    case NodeKind::Gather:
      return add(as<mx::Gather>(array).state().first);
    case NodeKind::GatherAxis:
      return params.push_back(as<mx::GatherAxis>(array).state());
    case NodeKind::DynamicSlice:
      return add(as<mx::DynamicSlice>(array).state().first);
    case NodeKind::Scatter:
      return add(as<mx::Scatter>(array).state().second);
    case NodeKind::ScatterAxis:
      return params.push_back(as<mx::ScatterAxis>(array).state().second);
    case NodeKind::DynamicUpdate:
      return add(as<mx::DynamicSliceUpdate>(array).state());
    case NodeKind::Reduce:
      return add(as<mx::Reduce>(array).state().second);
    case NodeKind::Scan: {
      const auto [type, axis, reverse, inclusive] = as<mx::Scan>(array).state();
      return add(std::array{axis, reverse ? 1 : 0, inclusive ? 1 : 0});
    }
    case NodeKind::Contiguous:
      return params.push_back(allows_column_major(as<mx::Contiguous>(array)) ? 1 : 0);
    case NodeKind::Concatenate:
      return params.push_back(as<mx::Concatenate>(array).state());
    case NodeKind::ArgReduce:
      return params.push_back(as<mx::ArgReduce>(array).state().second);
    case NodeKind::Softmax:
      return params.push_back(as<mx::Softmax>(array).state() ? 1 : 0);
    case NodeKind::Input:
    case NodeKind::StopGradient:
    case NodeKind::Broadcast:
    case NodeKind::Squeeze:
    case NodeKind::Reshape:
    case NodeKind::Full:
    case NodeKind::RandomBits:
    case NodeKind::Cast:
    case NodeKind::Imag:
    case NodeKind::Conjugate:
    case NodeKind::Map:
    case NodeKind::Results:
    case NodeKind::LogSumExp:
      return;
  }
}

mx::Shape start_of_piece(const mx::array& piece) {
  const int axis = as<mx::Split>(piece).state().second;
  mx::Shape start(piece.ndim(), 0);
  for (int i = 0; i < static_cast<int>(piece.sibling_position()); ++i) {
    start[axis] += piece.siblings()[i].shape(axis);
  }
  return start;
}

}  // namespace strided
