#include "python/trees.h"

#include <algorithm>
#include <bit>
#include <stdexcept>
#include <utility>
#include <vector>

#include "host/id_map.h"

namespace strided {
namespace {

enum Tag : uint8_t { kArray, kSequence, kDict, kText, kInteger, kFloat, kNone };

// Null if it is no container.
nb::object children_of(nb::handle tree, bool into_objects) {
  if (PyList_Check(tree.ptr()) || PyTuple_Check(tree.ptr())) return nb::borrow(tree);
  if (into_objects ? PyDict_Check(tree.ptr()) : PyDict_CheckExact(tree.ptr()))
    return tree.attr("values")();
  if (!into_objects) return {};
  nb::list fields;
  for (const nb::handle name : nb::getattr(tree.type(), "__dataclass_fields__", nb::tuple())) {
    fields.append(nb::getattr(tree, name, nb::none()));
  }
  return fields.size() == 0 ? nb::object() : fields;
}

// Null if it is no array. nb::cast would look the type up each time.
const mx::array* as_array(nb::handle object) {
  static auto* const type = reinterpret_cast<PyTypeObject*>(nb::type<mx::array>().ptr());
  const bool is_array = PyObject_TypeCheck(object.ptr(), type) != 0 && nb::inst_ready(object);
  return is_array ? nb::inst_ptr<mx::array>(object) : nullptr;
}

bool is_sequence(nb::handle tree) { return PyList_Check(tree.ptr()) || PyTuple_Check(tree.ptr()); }
Py_ssize_t length_of(nb::handle sequence) { return PySequence_Fast_GET_SIZE(sequence.ptr()); }
nb::object item_of(nb::handle sequence, Py_ssize_t i) {
  return nb::borrow(PySequence_Fast_GET_ITEM(sequence.ptr(), i));
}

// Makes a tree that holds itself a RecursionError.
struct Descent {
  Descent() {
    if (Py_EnterRecursiveCall(" while reading a tree of arrays") != 0) throw nb::python_error();
  }
  Descent(const Descent&) = delete;
  Descent& operator=(const Descent&) = delete;
  ~Descent() { Py_LeaveRecursiveCall(); }
};

nb::object tuple_like(nb::handle tuple, const nb::list& items) {
  if (PyTuple_CheckExact(tuple.ptr())) return nb::tuple(items);
  const nb::handle type = tuple.type();
  return nb::hasattr(type, "_fields") ? type(*items) : type(items);
}

template <typename Leaf>
nb::object mapped(nb::handle tree, const Leaf& leaf) {
  if (!is_sequence(tree) && !PyDict_Check(tree.ptr())) return leaf(tree);
  const Descent descent;
  if (PyDict_Check(tree.ptr())) {
    nb::dict copy;
    for (const auto [key, value] : nb::borrow<nb::dict>(tree)) copy[key] = mapped(value, leaf);
    return copy;
  }
  nb::list items;
  for (Py_ssize_t i = 0; i < length_of(tree); ++i) items.append(mapped(item_of(tree, i), leaf));
  return PyList_Check(tree.ptr()) ? items : tuple_like(tree, items);
}

// Neither of these is ever freed.
nb::handle blank() {
  static const nb::handle object = PyObject_New(PyObject, &PyBaseObject_Type);
  return object;
}

// By its type: a look at `mx.random.state` would give this thread a key, and MLX can abort if a
// thread that has one ends as Python exits.
bool is_random_state(nb::handle object) {
  static nb::handle type;
  if (!type) type = nb::getattr(nb::module_::import_("mlx.core.random"), "_RandomState").release();
  return object.type().is(type);
}

// MLX lets Python iterate over the list that holds this thread's key, but not assign to it.
nb::object random_keys(nb::handle state) { return nb::iter(state).attr("__reduce__")()[1][0]; }

nb::object next_of(std::span<mx::array>& arrays) {
  if (arrays.empty()) {
    throw std::invalid_argument(
        "[compile] outputs must hold the arrays that it did when it was traced, got more.");
  }
  nb::object next = nb::cast(std::move(arrays.front()));
  arrays = arrays.subspan(1);
  return next;
}

// Lists and dicts are changed in place. Returns what takes the tree's place, if anything does.
nb::object written(nb::handle tree, std::span<mx::array>& arrays) {
  if (PyDict_Check(tree.ptr())) {
    const Descent descent;
    for (const auto [key, value] : nb::borrow<nb::dict>(tree)) {
      if (const nb::object fresh = written(value, arrays)) tree[key] = fresh;
    }
  } else if (PyList_Check(tree.ptr())) {
    const Descent descent;
    for (Py_ssize_t i = 0; i < length_of(tree); ++i) {
      if (const nb::object fresh = written(item_of(tree, i), arrays))
        nb::borrow<nb::list>(tree)[i] = fresh;
    }
  } else if (PyTuple_Check(tree.ptr())) {
    const nb::list items(tree);
    written(items, arrays);
    return tuple_like(tree, items);
  } else if (as_array(tree) != nullptr) {
    return next_of(arrays);
  } else if (is_random_state(tree)) {
    written(random_keys(tree), arrays);
  }
  return {};
}

int64_t hash_of(nb::handle object) {
  const Py_hash_t hash = PyObject_Hash(object.ptr());
  if (hash == -1) throw nb::python_error();
  return hash;
}

bool read_constant(nb::handle object, CacheKey& key) {
  int overflow = 0;
  if (PyLong_Check(object.ptr())) {
    key.insert(key.end(), {kInteger, PyLong_AsLongLongAndOverflow(object.ptr(), &overflow)});
  } else if (PyFloat_Check(object.ptr())) {
    key.insert(key.end(), {kFloat, std::bit_cast<int64_t>(PyFloat_AS_DOUBLE(object.ptr()))});
  } else if (PyUnicode_Check(object.ptr())) {
    key.insert(key.end(), {kText, hash_of(object)});
  } else {
    key.push_back(kNone);
    return object.is_none();
  }
  return overflow == 0;
}

}  // namespace

// In Python, this would cost a good part of what lowering a small model's step does.
nb::list arrays_in(nb::handle tree, bool into_objects) {
  nb::list found;
  IdMap seen;
  std::vector<nb::object> entered;  // held, so that no address is used twice
  std::vector<nb::object> pending{nb::borrow(tree)};
  while (!pending.empty()) {
    nb::object next = std::move(pending.back());
    pending.pop_back();
    if (nb::isinstance<mx::array>(next)) {
      found.append(next);
      continue;
    }
    if (is_random_state(next)) next = random_keys(next);
    const nb::object children = children_of(next, into_objects);
    const auto number = static_cast<int>(entered.size());
    if (!children || seen.insert(reinterpret_cast<std::uintptr_t>(next.ptr()), number) != number)
      continue;
    entered.push_back(std::move(next));
    const auto older = std::ssize(pending);
    for (const nb::handle child : children) pending.push_back(nb::borrow(child));
    std::reverse(pending.begin() + older, pending.end());
  }
  return found;
}

nb::object outline_of(nb::handle tree, Arrays& arrays) {
  return mapped(tree, [&](nb::handle leaf) {
    const mx::array* const array = as_array(leaf);
    if (array != nullptr) arrays.push_back(*array);
    return nb::borrow(array != nullptr ? blank() : leaf);
  });
}

nb::object filled(nb::handle outline, std::span<mx::array>& arrays) {
  return mapped(outline, [&](nb::handle leaf) {
    return leaf.is(blank()) ? next_of(arrays) : nb::borrow(leaf);
  });
}

bool read_arguments(nb::handle tree, Arrays& arrays, CacheKey& key) {
  if (is_sequence(tree)) {
    const Descent descent;
    key.insert(key.end(), {kSequence, length_of(tree)});
    for (Py_ssize_t i = 0; i < length_of(tree); ++i) {
      if (!read_arguments(item_of(tree, i), arrays, key)) return false;
    }
  } else if (PyDict_Check(tree.ptr())) {
    const Descent descent;
    key.insert(key.end(), {kDict, PyDict_GET_SIZE(tree.ptr())});
    for (const auto [name, value] : nb::borrow<nb::dict>(tree)) {
      key.push_back(hash_of(name));
      if (!read_arguments(value, arrays, key)) return false;
    }
  } else if (const mx::array* const array = as_array(tree)) {
    key.push_back(kArray);
    arrays.push_back(*array);
  } else {
    return read_constant(tree, key);
  }
  return true;
}

void read_state(nb::handle tree, Arrays& arrays) {
  if (is_sequence(tree)) {
    const Descent descent;
    for (Py_ssize_t i = 0; i < length_of(tree); ++i) read_state(item_of(tree, i), arrays);
  } else if (PyDict_Check(tree.ptr())) {
    const Descent descent;
    for (const auto [name, value] : nb::borrow<nb::dict>(tree)) read_state(value, arrays);
  } else if (const mx::array* const array = as_array(tree)) {
    arrays.push_back(*array);
  } else if (is_random_state(tree)) {
    for (const nb::handle key : tree) read_state(key, arrays);
  }
}

void write_state(nb::handle tree, std::span<mx::array> arrays) { written(tree, arrays); }

}  // namespace strided
