// A hashed cache that drops what was used longest ago.
#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <list>
#include <memory>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

namespace strided {

using CacheKey = std::vector<int64_t>;

template <typename Value>
class LruCache {
 public:
  struct Entry {
    CacheKey key;
    std::shared_ptr<const Value> value;
    size_t weight;
  };

  explicit LruCache(size_t max_weight) : max_weight_(max_weight) {}
  LruCache(const LruCache&) = delete;  // the index points into the entries
  LruCache& operator=(const LruCache&) = delete;

  // Null if there is none.
  std::shared_ptr<const Value> find(const CacheKey& key) {
    const auto found = index_.find(bytes_of(key));
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->value;
  }

  // Keeps the value that the key has, if it has one.
  void insert(CacheKey key, std::shared_ptr<const Value> value, size_t weight) {
    if (index_.contains(bytes_of(key))) return;
    entries_.push_front({std::move(key), std::move(value), weight});
    index_.emplace(bytes_of(entries_.front().key), entries_.begin());
    weight_ += weight;
    shrink_to(max_weight_);
  }

  void shrink_to(size_t weight) {
    std::list<Entry> dropped;  // freed last, since a value's destructor may use the cache
    while (weight_ > weight) {
      weight_ -= entries_.back().weight;
      index_.erase(bytes_of(entries_.back().key));
      dropped.splice(dropped.end(), entries_, std::prev(entries_.end()));
    }
  }

  [[nodiscard]] const std::list<Entry>& entries() const { return entries_; }

 private:
  static std::string_view bytes_of(const CacheKey& key) {
    return {reinterpret_cast<const char*>(key.data()), key.size() * sizeof(key[0])};
  }

  std::list<Entry> entries_;  // the latest first
  std::unordered_map<std::string_view, typename std::list<Entry>::iterator> index_;
  size_t weight_ = 0;
  size_t max_weight_;
};

}  // namespace strided
