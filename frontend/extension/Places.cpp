// Compares what Python's containers and attributes hold with what they held before, by identity.
#include "frontend/extension/Functions.h"

namespace ssmc::extension {
namespace {

/// Takes the keys and values that the places hold now, in the order of the earlier ones.
class Comparison {
public:
  Comparison(Tuple keys, Tuple values) : keys(keys), values(values) {}

  void key(PyObject *now) {
    const Py_ssize_t position = nextKey++;
    isAlike = isAlike && position < keys.size() && keys[position] == now;
  }

  void value(PyObject *now) {
    const Py_ssize_t position = nextValue++;
    isAlike = isAlike && position < values.size();
    if (!isAlike || values[position] == now)
      return;
    const Owned held = share(now); // Allocating may run a finaliser that takes it from its place.
    if (!changes)
      changes = own(PyList_New(0));
    checked(PyList_Append(changes.get(), own(Py_BuildValue("nO", position, now)).get()));
  }

  Owned result() {
    if (!isAlike || nextKey != keys.size() || nextValue != values.size())
      return share(Py_None);
    return changes ? std::move(changes) : own(PyTuple_New(0));
  }

private:
  Tuple keys, values;
  Py_ssize_t nextKey = 0, nextValue = 0;
  bool isAlike = true;
  Owned changes;
};

/// Calls `visit(a, b)` for each pair in a flat tuple.
template <typename Visit>
void forPairs(Tuple pairs, Visit visit) {
  for (Py_ssize_t i = 0; i < pairs.size(); i += 2)
    visit(pairs[i], pairs[i + 1]);
}

/// Calls `visit(item)` for each item of each iterable.
template <typename Visit>
void forItems(Tuple iterables, Visit visit) {
  for (Py_ssize_t i = 0; i < iterables.size(); ++i) {
    const Owned iterator = own(PyObject_GetIter(iterables[i]));
    while (const Owned item{PyIter_Next(iterator.get())})
      visit(item.get());
    if (PyErr_Occurred())
      throw Raised();
  }
}

PyObject *entryOr(PyObject *table, PyObject *key, PyObject *missing) {
  PyObject *found = PyDict_GetItemWithError(table, key);
  return checked(found || PyErr_Occurred() ? found : missing);
}

Owned attributeOr(PyObject *owner, PyObject *name, PyObject *missing) {
  PyObject *found = PyObject_GetAttr(owner, name);
  if (found || !PyErr_ExceptionMatches(PyExc_AttributeError))
    return own(found);
  PyErr_Clear();
  return share(missing);
}

/// The fields of `Sources`.
enum Source {
  Sizes,
  Classes,
  Keys,
  Dicts,
  KeyViews,
  ValueViews,
  Entries,
  Attributes,
  Readers,
  Missing
};

} // namespace

Owned changedValues(Arguments<2> arguments) {
  const Tuple sources = arguments[0];
  bool isAlike = true;
  forPairs(sources[Sizes], [&](PyObject *container, PyObject *size) {
    isAlike = isAlike && checked(PyObject_Size(container)) == integer(size);
  });
  forPairs(sources[Classes], [&](PyObject *instance, PyObject *kind) {
    isAlike = isAlike && reinterpret_cast<PyObject *>(Py_TYPE(instance)) == kind;
  });
  if (!isAlike)
    return share(Py_None);

  Comparison comparison(sources[Keys], arguments[1]);
  const Tuple dicts = sources[Dicts], readers = sources[Readers];
  for (Py_ssize_t i = 0; i < dicts.size(); ++i) {
    PyObject *table = dicts[i], *key = nullptr, *value = nullptr;
    for (Py_ssize_t position = 0; PyDict_Next(table, &position, &key, &value);) {
      comparison.key(key);
      comparison.value(value);
    }
  }
  forItems(sources[KeyViews], [&](PyObject *key) { comparison.key(key); });
  forItems(sources[ValueViews], [&](PyObject *value) { comparison.value(value); });
  PyObject *missing = sources[Missing];
  forPairs(sources[Entries],
           [&](PyObject *table, PyObject *key) { comparison.value(entryOr(table, key, missing)); });
  forPairs(sources[Attributes], [&](PyObject *owner, PyObject *name) {
    comparison.value(attributeOr(owner, name, missing).get());
  });
  for (Py_ssize_t i = 0; i < readers.size(); ++i)
    comparison.value(own(PyObject_CallNoArgs(readers[i])).get());
  return comparison.result();
}

} // namespace ssmc::extension
