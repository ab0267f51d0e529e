// Reads tensors through their Python attributes, which are the same in every release of PyTorch.
#include "frontend/extension/Functions.h"

#include <algorithm>
#include <vector>

namespace ssmc::extension {
namespace {

PyObject *interned(const char *name) { return checked(PyUnicode_InternFromString(name)); }

Owned callMethod(PyObject *tensor, PyObject *name) {
  return own(PyObject_CallMethodObjArgs(tensor, name, nullptr));
}

uintptr_t addressOf(PyObject *tensor) {
  static PyObject *const name = interned("data_ptr");
  return integer(callMethod(tensor, name).get());
}

/// Gives null for a view that has lost its history, for which PyTorch raises.
Owned isLeaf(PyObject *tensor) {
  static PyObject *const name = interned("is_leaf");
  PyObject *answer = PyObject_GetAttr(tensor, name);
  if (answer || !PyErr_ExceptionMatches(PyExc_RuntimeError))
    return own(answer);
  PyErr_Clear();
  return nullptr;
}

/// PyTorch's check would end the process for such a tensor, which has no strides.
bool isAnyNested(Tuple tensors) {
  static PyObject *const name = interned("is_nested");
  for (Py_ssize_t i = 0; i < tensors.size(); ++i)
    if (own(PyObject_GetAttr(tensors[i], name)).get() != Py_False)
      return true;
  return false;
}

struct Span {
  uintptr_t start, stop;
};

bool areDisjoint(std::vector<Span> &spans) {
  std::ranges::sort(spans, {}, &Span::start);
  const auto meet = [](Span first, Span second) { return second.start < first.stop; };
  return std::ranges::adjacent_find(spans, meet) == spans.end();
}

} // namespace

Owned tensorsMatch(Arguments<4> arguments) {
  const Owned held = own(PySequence_Tuple(arguments[0]));
  const Tuple tensors = held.get(), leaves = arguments[2], extents = arguments[3];
  if (tensors.size() != leaves.size() || isAnyNested(tensors) ||
      own(PyObject_CallObject(arguments[1], held.get())).get() != Py_True)
    return boolean(false);
  std::vector<Span> spans;
  spans.reserve(tensors.size());
  for (Py_ssize_t i = 0; i < tensors.size(); ++i) {
    if (leaves[i] != Py_None && isLeaf(tensors[i]).get() != leaves[i])
      return boolean(false);
    if (const Py_ssize_t extent = integer(extents[i])) {
      const uintptr_t start = addressOf(tensors[i]);
      spans.push_back({start, start + extent});
    }
  }
  return boolean(areDisjoint(spans));
}

Owned aliases(Arguments<1> arguments) {
  static PyObject *const isInference = interned("is_inference"), *const clone = interned("clone"),
                         *const detach = interned("detach"), *const version = interned("_version");
  const Owned held = own(PySequence_Tuple(arguments[0]));
  const Tuple tensors = held.get();
  Owned pairs = own(PyList_New(0));
  for (Py_ssize_t i = 0; i < tensors.size(); ++i) {
    const bool needsClone = callMethod(tensors[i], isInference).get() == Py_True;
    const Owned tensor = needsClone ? callMethod(tensors[i], clone) : share(tensors[i]);
    const Owned alias = callMethod(tensor.get(), detach);
    const Owned number = own(PyObject_GetAttr(alias.get(), version));
    checked(PyList_Append(pairs.get(), own(PyTuple_Pack(2, alias.get(), number.get())).get()));
  }
  return pairs;
}

Owned addresses(Arguments<1> arguments) {
  const Owned held = own(PySequence_Tuple(arguments[0]));
  const Tuple tensors = held.get();
  Owned bytes = own(PyBytes_FromStringAndSize(nullptr, tensors.size() * sizeof(uintptr_t)));
  auto *pointers = reinterpret_cast<uintptr_t *>(PyBytes_AsString(bytes.get()));
  for (Py_ssize_t i = 0; i < tensors.size(); ++i)
    pointers[i] = addressOf(tensors[i]);
  return bytes;
}

} // namespace ssmc::extension
