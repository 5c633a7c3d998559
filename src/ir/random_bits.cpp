// MLX's random words, each from its position. Of a key's n words, with h as half of n rounded up,
// the words at i and i + h are the two halves of one hash of those positions.
#include "ir/part_builder.h"

namespace strided {

PartBuilder::Value PartBuilder::random_bits(int number, const Place& place) {
  const Node& node = nodes_[number];
  const auto words = static_cast<int32_t>(node.size());
  const int64_t half = ceil_div(words, 2);
  std::optional<Place> flat = navigator.unreshape(place, node.shape, {&words, 1});
  if (!flat) return stop(Obstacle::Reshape, number);

  Pair key{};
  for (int i = 0; i < 2; ++i) {
    const Value word =
        repeated(node.args[0], {{i}, std::vector<Place::Move>(place.moves.size())}, place);
    if (!word) return word;
    key[i] = *word;
  }

  // In pieces, the two halves are joined again into one loop, which hashes once for both.
  Body& body = part.body;
  const Range range = navigator.range_of(*flat, 0);
  const bool crosses = range.lowest < half && range.highest >= half;
  if (crosses && facts_.edges == Edges::InPieces) {
    navigator.locate(*flat, 0, {half});
    return stop(Obstacle::Pieces, number);
  }
  has_masks = has_masks || crosses;
  if (range.lowest >= half) flat->start[0] -= half;
  int first = indices_.coordinate(*flat, 0);
  const int is_lower = crosses ? indices_.is_below(first, range, half) : IndexMath::kAlways;
  if (crosses) first = body.add_map(Op::Select, is_lower, first, indices_.plus(first, -half));
  int second = indices_.plus(first, half);
  if (words % 2 != 0) {
    second = body.add_map(Op::Select, indices_.equals(second, indices_.constant(words)),
                          indices_.constant(0), second);
  }
  const int key_bits = pack(body, key);
  const Pair hash =
      unpack(body, body.add_map(Op::Threefry, key_bits, pack(body, {first, second})), Type::U32);
  if (crosses) return body.add_map(Op::Select, is_lower, hash[0], hash[1]);
  return hash[range.lowest >= half ? 1 : 0];
}

}  // namespace strided
