#include "random_region.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <numeric>

#include "ir/space.h"

namespace strided::fuzz {
namespace {

using Shape = std::vector<int32_t>;

constexpr int kMaxDepth = 5;
constexpr int kMaxRank = 7;
// The larger limit passes the planner's thresholds on size, and is slow to replay.
constexpr int64_t kUsualItems = 40'000;
constexpr int64_t kRareItems = 2'400'000;
constexpr int64_t kVastItems = int64_t{1} << 48;
constexpr int64_t kMaxExtent = std::numeric_limits<int32_t>::max();
constexpr int kLongestScan = 1 << 13;
constexpr int64_t kFarGap = int64_t{1} << 28;  // makes offsets of over 32 bits

int64_t size_of(const Shape& shape) {
  return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies<int64_t>{});
}

// Builds from the root down: each step is given the shape and type of its result.
class Builder {
 public:
  Builder(FuzzedDataProvider& bytes, bool vast)
      : bytes_(bytes),
        max_items_(vast                     ? kVastItems
                   : between(0, 255) == 201 ? kRareItems
                                            : kUsualItems) {}

  Case build() {
    Shape shape(between(0, kMaxRank), 1);
    for (const int axis : permutation(shape.size())) grow(shape, axis);
    const Type type = any_type();
    const int root = draw(shape, type, 0);
    if (one_in(3)) {
      add_more_results(root, shape, type);
    } else if (root == 0 || one_in(2)) {
      add(NodeKind::Contiguous, type, {root}, shape, {between(0, 1)});
    }
    return std::move(case_);
  }

 private:
  int between(int low, int high) { return bytes_.ConsumeIntegralInRange(low, high); }
  bool one_in(int count) { return between(1, count) == count; }
  Type any_type() { return bytes_.PickValueInArray({Type::U32, Type::U8, Type::U16, Type::U64}); }
  int any_axis(const Shape& shape) { return between(0, static_cast<int>(shape.size()) - 1); }

  Shape permutation(size_t count) {
    Shape order(count);
    std::iota(order.begin(), order.end(), 0);
    for (int i = 1; i < std::ssize(order); ++i) std::swap(order[i], order[i - between(0, i)]);
    return order;
  }

  // Gives a unit axis an extent: small, close to a power of two, or any.
  void grow(Shape& shape, int axis) {
    const int64_t most = std::clamp<int64_t>(max_items_ / size_of(shape), 1, kMaxExtent);
    const int style = between(0, 3);
    const int bits = max_items_ == kVastItems ? 31 : 21;
    int64_t extent = style == 0   ? between(1, 9)
                     : style == 1 ? between(1, 300)
                                  : int64_t{1} << between(1, bits);
    if (style == 3) extent += between(-2, 2);
    shape[axis] = static_cast<int32_t>(std::clamp<int64_t>(extent, 1, most));
  }

  int add(NodeKind kind, Type type, const Shape& args, const Shape& shape, const Shape& params = {},
          Op op = {}) {
    append(case_.code, {kind, op, {type}, args, shape, params});
    return node_count_++;
  }

  int input(const Shape& shape, Type type) {
    const int number = static_cast<int>(case_.inputs.size());
    Layout layout{number, one_in(4) ? between(1, 32) : 0, Dims(shape.size()), one_in(3)};
    const int64_t item = item_bytes(type);
    int64_t stride = one_in(8) ? between(2, 4) : 1;
    int64_t reach = 0;
    const bool irregular = one_in(3);
    const int far_axis = one_in(12) && !shape.empty() ? any_axis(shape) : -1;
    Shape order = permutation(shape.size());
    std::ranges::reverse(order);
    for (const int axis : order) {
      const int oddity = irregular ? between(0, 6) : 0;
      if (oddity == 3) stride += between(1, 16);
      if (oddity == 4) stride = std::min<int64_t>(stride, between(1, 5));  // overlaps
      const int64_t step = oddity == 5 ? 0 : stride + (axis == far_axis ? kFarGap : 0);
      const int64_t length = step * (shape[axis] - 1) * item;
      layout.strides[axis] = oddity == 6 ? -step : step;
      (oddity == 6 ? layout.offset_bytes : reach) += length;
      if (step != 0) stride *= shape[axis];
    }
    case_.buffer_bytes.push_back(layout.offset_bytes + reach + item);
    case_.inputs.push_back(std::move(layout));
    return add(NodeKind::Input, type, {}, shape, {number});
  }

  int draw(const Shape& shape, Type type, int depth) {
    if (depth == kMaxDepth || size_of(shape) > max_items_) return input(shape, type);
    const int choice = between(0, shape.empty() ? 2 : 21);
    // These take their items from an array that is a few times as long.
    const auto is_long = [](int32_t extent) { return extent > kMaxExtent / 8; };
    if ((choice == 7 || choice == 8 || choice >= 14) && std::ranges::any_of(shape, is_long))
      return input(shape, type);
    const auto operand = [&](const Shape& of) { return draw(of, type, depth + 1); };
    switch (choice) {
      case 1:
        return add(NodeKind::Cast, type, {draw(shape, any_type(), depth + 1)}, shape);
      case 2:
      case 3:
        return add(NodeKind::Map, type, {operand(shape), operand(shape)}, shape, {}, Op::Add);
      case 4: {
        const Shape axes = permutation(shape.size());
        Shape source = shape;
        for (size_t i = 0; i < axes.size(); ++i) source[axes[i]] = shape[i];
        return add(NodeKind::Transpose, type, {operand(source)}, shape, axes);
      }
      case 5: {
        Shape source = shape;
        for (int32_t& extent : source) extent = one_in(2) ? 1 : extent;
        return add(NodeKind::Broadcast, type, {operand(source)}, shape);
      }
      case 6:
        return add(NodeKind::Reshape, type, {operand(regrouped(shape))}, shape);
      case 7:
        return slice(shape, type, depth);
      case 8:
        return woven_slices(shape, type);
      case 9:
        return concatenation(shape, type, depth);
      case 10:
        return overlay(shape, type, depth);
      case 11:
      case 12:
      case 13:
        return reduction(shape, type, depth);
      case 14:
        return gather(shape, type, depth);
      case 15:
        return along_axis(shape, type, depth);
      case 16:
        return scatter(shape, type, depth);
      case 17:
        return windows(shape, type, depth);
      case 18:
        return roll(shape, type, depth);
      case 19:
        return dynamic(shape, type, depth);
      case 20:
        // Lowering cuts up a longer row.
        if (const int axis = any_axis(shape); shape[axis] <= kLongestScan)
          return add(NodeKind::Scan, type, {operand(shape)}, shape,
                     {axis, between(0, 1), between(0, 1)}, Op::Add);
        return input(shape, type);
      case 21:
        if (type != Type::U32 || size_of(shape) >= kMaxExtent) return input(shape, type);
        return add(NodeKind::RandomBits, type, {input({2}, type)}, shape);
      default:
        return input(shape, type);
    }
  }

  // Each is an item for each of the first's, or for each of some rows, in its shape or another.
  void add_more_results(int first, const Shape& shape, Type type) {
    Shape rows = shape;
    Shape axes;
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if (one_in(2)) continue;
      rows[axis] = 1;
      axes.push_back(axis);
    }
    Shape results{first};
    Shape stored_shapes = shape;
    for (int more = between(1, 3); more > 0; --more) {
      const int other = draw(shape, type, kMaxDepth - 2);
      int result = add(NodeKind::Map, type, {first, other}, shape, {}, Op::Add);
      const Shape& stored = axes.empty() || one_in(3) ? shape : rows;
      if (&stored == &rows) result = add(NodeKind::Reduce, type, {result}, rows, axes, Op::Maximum);
      if (!shape.empty() && one_in(3))
        result = add(NodeKind::Reshape, type, {result}, regrouped(stored));
      results.push_back(result);
      stored_shapes.insert(stored_shapes.end(), stored.begin(), stored.end());
    }
    add(NodeKind::Results, type, results, shape, stored_shapes);
  }

  // The same items, with two axes merged or one split.
  Shape regrouped(Shape shape) {
    const int axis = any_axis(shape);
    if (axis > 0 && int64_t{shape[axis - 1]} * shape[axis] <= kMaxExtent && one_in(2)) {
      shape[axis - 1] *= shape[axis];
      shape.erase(shape.begin() + axis);
    } else {
      const int32_t factor = std::gcd(shape[axis], between(2, 64));
      shape[axis] /= factor;
      shape.insert(shape.begin() + axis + between(0, 1), factor);
    }
    return shape;
  }

  int slice(const Shape& shape, Type type, int depth) {
    const int axis = any_axis(shape);
    const int step = bytes_.PickValueInArray({1, 2, -1, 3, -2});
    const int length = (shape[axis] - 1) * std::abs(step);
    const int before = between(0, 4);
    Shape source = shape;
    source[axis] = before + length + between(1, 4);
    const Shape params = slice_params(shape, axis, before + (step < 0 ? length : 0), step);
    return add(NodeKind::Slice, type, {draw(source, type, depth + 1)}, shape, params);
  }

  static Shape slice_params(const Shape& shape, int axis, int start, int step) {
    Shape params(shape.size(), 0);
    params.resize(2 * shape.size(), 1);
    params[axis] = start;
    params[shape.size() + axis] = step;
    return params;
  }

  // x[0::n] + x[1::n] + ..., which kernels read as whole chunks.
  int woven_slices(const Shape& shape, Type type) {
    const int axis = any_axis(shape);
    const int ways = between(2, 4);
    Shape whole = shape;
    whole[axis] *= ways;
    const int source = input(whole, type);
    int sum = -1;
    for (int way = 0; way < ways; ++way) {
      const int part =
          add(NodeKind::Slice, type, {source}, shape, slice_params(shape, axis, way, ways));
      sum = way == 0 ? part : add(NodeKind::Map, type, {sum, part}, shape, {}, Op::Add);
    }
    return sum;
  }

  int concatenation(const Shape& shape, Type type, int depth) {
    const int axis = any_axis(shape);
    Shape pieces;
    Shape piece = shape;
    for (int left = shape[axis], count = between(2, 4); left > 0; left -= piece[axis], --count) {
      piece[axis] = count == 1 ? left : one_in(3) ? between(1, left) : std::max(1, left / count);
      pieces.push_back(draw(piece, type, depth + 2 > kMaxDepth ? kMaxDepth : depth + 2));
    }
    return add(NodeKind::Concatenate, type, pieces, shape, {axis});
  }

  // A pad or a slice update.
  int overlay(const Shape& shape, Type type, int depth) {
    const int axis = any_axis(shape);
    const bool pads = one_in(2);
    const int step = pads ? 1 : between(1, 3);
    const int start = between(0, shape[axis] - 1);
    Shape inner = shape;
    inner[axis] = between(1, static_cast<int>(ceil_div(shape[axis] - start, step)));
    Shape params = slice_params(shape, axis, start, step);
    const int top = draw(inner, type, depth + 1);
    if (!pads)
      return add(NodeKind::SliceUpdate, type, {draw(shape, type, depth + 1), top}, shape, params,
                 update_op(type));
    params.resize(shape.size());
    return add(NodeKind::Pad, type, {top, input({}, type)}, shape, params);
  }

  // The CPU's run fills inputs with noise, so most of these are out of range unless they are
  // narrow.
  int index(const Shape& shape, int depth) {
    const Type type =
        bytes_.PickValueInArray({Type::I32, Type::U8, Type::I8, Type::I64, Type::U64, Type::U32});
    if (shape.size() == 1 && one_in(4))
      return add(NodeKind::Arange, Type::I32, {}, shape, {between(0, 3), 1});
    return one_in(3) ? add(NodeKind::Cast, type,
                           {draw(shape, any_type(), std::max(depth + 1, kMaxDepth - 1))}, shape)
                     : input(shape, type);
  }

  Op update_op(Type type) {
    return item_bytes(type) == 8 ? kAssign
                                 : bytes_.PickValueInArray({kAssign, Op::Add, Op::Maximum});
  }

  // The first axis is that of the indices.
  int gather(const Shape& shape, Type type, int depth) {
    Shape source(shape.begin() + 1, shape.end());
    if (source.empty()) return input(shape, type);
    const int axis = any_axis(source);
    source[axis] += between(0, 9);
    return add(NodeKind::Gather, type, {draw(source, type, depth + 1), index({shape[0]}, depth)},
               shape, {axis});
  }

  int along_axis(const Shape& shape, Type type, int depth) {
    const int axis = any_axis(shape);
    Shape other = shape;
    other[axis] = between(1, 5);
    if (one_in(2))
      return add(NodeKind::GatherAxis, type, {draw(other, type, depth + 1), index(shape, depth)},
                 shape, {axis});
    return add(NodeKind::ScatterAxis, type,
               {draw(shape, type, depth + 1), index(other, depth), draw(other, type, depth + 1)},
               shape, {axis}, update_op(type));
  }

  int scatter(const Shape& shape, Type type, int depth) {
    const int axis = any_axis(shape);
    Shape updates = shape;
    updates[axis] = one_in(4) ? between(1, std::min(shape[axis], 4)) : 1;
    updates.insert(updates.begin(), between(1, 9));
    return add(
        NodeKind::Scatter, type,
        {draw(shape, type, depth + 1), index({updates[0]}, depth), draw(updates, type, depth + 1)},
        shape, {axis}, update_op(type));
  }

  int dynamic(const Shape& shape, Type type, int depth) {
    const int axis = any_axis(shape);
    Shape other = shape;
    if (one_in(2)) {
      other[axis] += between(0, 9);
      return add(NodeKind::DynamicSlice, type, {draw(other, type, depth + 1), index({1}, depth)},
                 shape, {axis});
    }
    other[axis] = between(1, shape[axis]);
    return add(NodeKind::DynamicUpdate, type,
               {draw(shape, type, depth + 1), draw(other, type, depth + 1), index({1}, depth)},
               shape, {axis}, one_in(2) ? kAssign : Op::Add);
  }

  // The last axis runs along another. Half the time this is the gradient of such windows instead.
  int windows(const Shape& shape, Type type, int depth) {
    if (size_of(shape) > kMaxExtent / 64) return input(shape, type);
    const bool is_gradient = one_in(2) || shape.size() == 1;
    const int hop = between(1, 3);
    Shape framed = shape;
    Shape source = shape;
    if (!is_gradient) source.pop_back();
    const int axis = any_axis(source);
    if (is_gradient) {
      framed.push_back(between(1, std::min(shape[axis], 5)));
      framed[axis] = (shape[axis] - framed.back()) / hop + 1;
    } else {
      source[axis] = (shape[axis] - 1) * hop + shape.back();
    }
    const Dims strides = row_major_strides(source);
    Shape params(strides.begin(), strides.end());
    params.insert(params.end(), {params[axis], 0});
    params[axis] *= hop;
    if (!is_gradient)
      return add(NodeKind::Window, type, {draw(source, type, depth + 1)}, shape, params);
    const Shape flat{static_cast<int32_t>(size_of(shape))};
    const auto count = static_cast<int32_t>(size_of(framed));
    const int positions = add(NodeKind::Window, Type::I32,
                              {add(NodeKind::Arange, Type::I32, {}, flat, {0, 1})}, framed, params);
    const Shape args{draw(flat, type, kMaxDepth),
                     add(NodeKind::Reshape, Type::I32, {positions}, {count}),
                     add(NodeKind::Reshape, type, {draw(framed, type, depth + 1)}, {count, 1})};
    return add(NodeKind::Reshape, type, {add(NodeKind::Scatter, type, args, flat, {0}, Op::Add)},
               shape);
  }

  int roll(const Shape& shape, Type type, int depth) {
    const int axis = any_axis(shape);
    const int whole = draw(shape, type, depth + 1);
    if (shape[axis] == 1) return whole;
    Shape start = shape;
    Shape end = shape;
    start[axis] = between(1, shape[axis] - 1);
    end[axis] -= start[axis];
    const Shape pieces{
        add(NodeKind::Slice, type, {whole}, end, slice_params(shape, axis, start[axis], 1)),
        add(NodeKind::Slice, type, {whole}, start, slice_params(shape, axis, 0, 1))};
    return add(NodeKind::Concatenate, type, pieces, shape, {axis});
  }

  int reduction(const Shape& shape, Type type, int depth) {
    const bool finds_index = type == Type::U32 && one_in(4);
    Shape source = shape;
    Shape axes;
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if (shape[axis] != 1 || (finds_index && !axes.empty())) continue;
      grow(source, axis);
      axes.push_back(axis);
    }
    if (axes.empty()) return input(shape, type);
    const NodeKind kind = finds_index ? NodeKind::ArgReduce : NodeKind::Reduce;
    return add(kind, type, {draw(source, type, depth + 1)}, shape, axes, Op::Maximum);
  }

  FuzzedDataProvider& bytes_;
  int64_t max_items_;
  Case case_;
  int node_count_ = 0;
};

}  // namespace

Case draw_case(FuzzedDataProvider& bytes, bool vast) { return Builder(bytes, vast).build(); }

}  // namespace strided::fuzz
