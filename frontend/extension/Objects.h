// References to Python objects, and errors, for code that uses Python's stable ABI.
#ifndef SSMC_EXTENSION_OBJECTS_H
#define SSMC_EXTENSION_OBJECTS_H

#include <Python.h>

#include <array>
#include <memory>

namespace ssmc::extension {

/// Thrown once a Python exception has been set.
struct Raised {};

struct Release {
  void operator()(PyObject *object) const { Py_DECREF(object); }
};
using Owned = std::unique_ptr<PyObject, Release>;

inline PyObject *checked(PyObject *result) {
  if (!result)
    throw Raised();
  return result;
}

/// For the functions that return -1 either as a value or for an error.
inline Py_ssize_t checked(Py_ssize_t result) {
  if (result == -1 && PyErr_Occurred())
    throw Raised();
  return result;
}

/// Takes over the new reference that a function has returned.
inline Owned own(PyObject *result) { return Owned(checked(result)); }

inline Owned share(PyObject *object) { return Owned(Py_NewRef(object)); }

inline Owned boolean(bool value) { return share(value ? Py_True : Py_False); }

inline Py_ssize_t integer(PyObject *number) { return checked(PyLong_AsSsize_t(number)); }

/// A borrowed tuple. It cannot change, so its items stay alive whatever Python runs meanwhile.
class Tuple {
public:
  Tuple(PyObject *tuple) : tuple(tuple), count(checked(PyTuple_Size(tuple))) {}

  Py_ssize_t size() const { return count; }
  PyObject *operator[](Py_ssize_t index) const { return checked(PyTuple_GetItem(tuple, index)); }

private:
  PyObject *tuple;
  Py_ssize_t count;
};

template <size_t Count>
using Arguments = std::array<PyObject *, Count>;

} // namespace ssmc::extension

#endif
