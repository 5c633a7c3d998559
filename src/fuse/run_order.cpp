#include "fuse/run_order.h"

#include <algorithm>
#include <deque>

#include "host/internals.h"

namespace strided {
namespace {

// MLX goes breadth first from the roots, and runs the nodes in the reverse of that order. While
// this many wait, it puts the remaining inputs of a node off.
constexpr size_t kMaxWaiting = 20;

struct Unordered {
  const mx::array* array = nullptr;
  std::vector<int> inputs;
  int edges_in = 0;
  long other_uses = 0;
};

// The first stands for the caller, whose inputs are the roots.
std::vector<Unordered> find_nodes(ArrayRefs roots, const Walk::Rules& rules) {
  std::vector<Unordered> nodes(1);
  IdMap numbers;
  for (const mx::array* stop : rules.stops) numbers.insert(stop->id(), 0);
  const auto meet = [&](const mx::array& array, int user) {
    if (!is_pending(array)) return;
    int number = numbers.find(array.id());
    if (number == IdMap::kAbsent) {
      number = rules.admit && !rules.admit(array) ? 0 : static_cast<int>(nodes.size());
      numbers.insert(array.id(), number);
      long uses = use_count(array) - std::ssize(array.siblings());
      for (const mx::array& sibling : array.siblings()) {
        numbers.insert(sibling.id(), number);
        uses += use_count(sibling) - std::ssize(array.siblings());
      }
      if (number != 0) nodes.push_back({.array = &array, .other_uses = uses});
    }
    if (number == 0) return;
    nodes[user].inputs.push_back(number);
    ++nodes[number].edges_in;
    if (user != 0) nodes[number].other_uses -= std::ssize(nodes[user].array->siblings()) + 1;
  };
  for (const mx::array* root : roots) meet(*root, 0);
  for (int user = 1; user < std::ssize(nodes); ++user) {
    for (const mx::array& input : nodes[user].array->inputs()) meet(input, user);
  }
  return nodes;
}

std::vector<int> latest_first(std::vector<Unordered>& nodes) {
  struct Cursor {
    int node;
    size_t input;
  };
  std::vector<int> order;
  std::deque<Cursor> waiting{{0, 0}};
  std::vector<Cursor> put_off;
  while (!waiting.empty() || !put_off.empty()) {
    auto [node, input] = waiting.empty() ? put_off.back() : waiting.front();
    waiting.empty() ? put_off.pop_back() : waiting.pop_front();
    const std::vector<int>& inputs = nodes[node].inputs;
    for (; input < inputs.size() && waiting.size() < kMaxWaiting; ++input) {
      if (--nodes[inputs[input]].edges_in > 0) continue;
      order.push_back(inputs[input]);
      waiting.push_back({inputs[input], 0});
    }
    if (input < inputs.size()) put_off.push_back({node, input});
  }
  return order;
}

}  // namespace

RunOrder::RunOrder(ArrayRefs roots, const Walk::Rules& rules) {
  std::vector<Unordered> nodes = find_nodes(roots, rules);
  const std::vector<int> order = latest_first(nodes);
  entries_.reserve(order.size());
  for (auto number = order.rbegin(); number != order.rend(); ++number) {
    const mx::array& node = *nodes[*number].array;
    const int position = size();
    positions_.insert(node.id(), position);
    for (const mx::array& sibling : node.siblings()) positions_.insert(sibling.id(), position);
    entries_.push_back({node, {}, nodes[*number].other_uses > 0});
    for (const mx::array& input : node.inputs()) {
      if (maker_of(input) == kOutside) continue;
      std::vector<int>& users = entries_[maker_of(input)].users;
      if (users.empty() || users.back() != position) users.push_back(position);
    }
  }
}

bool is_view(const mx::array& node) {
  const Meaning* const meaning = look_up(node.primitive());
  if (meaning != nullptr) return !writes_memory(meaning->kind);
  const std::string_view name = stock_name(node.primitive());
  return name == "Split" || name == "Depends";
}

}  // namespace strided
