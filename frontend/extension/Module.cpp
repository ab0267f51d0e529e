// Gives Python the functions of Functions.h.
#include "frontend/extension/Functions.h"

#include <algorithm>

namespace ssmc::extension {
namespace {

template <size_t Count>
PyObject *callWith(Owned (*function)(Arguments<Count>), PyObject *const *given, Py_ssize_t count) {
  if (count != Count)
    return PyErr_Format(PyExc_TypeError, "expected %zu arguments, not %zd", Count, count);
  Arguments<Count> arguments;
  std::copy_n(given, Count, arguments.begin());
  try {
    return function(arguments).release();
  } catch (const Raised &) {
    return nullptr;
  } catch (const std::bad_alloc &) {
    return PyErr_NoMemory();
  }
}

template <auto Function>
PyMethodDef method(const char *name) {
  const auto call = +[](PyObject *, PyObject *const *given, Py_ssize_t count) {
    return callWith(Function, given, count);
  };
  // Python's table holds functions of every signature under one type.
  const auto untyped = reinterpret_cast<void (*)()>(call);
  return {name, reinterpret_cast<PyCFunction>(untyped), METH_FASTCALL, nullptr};
}

PyMethodDef methods[] = {
    method<changedValues>("changed_values"),
    method<tensorsMatch>("tensors_match"),
    method<aliases>("aliases"),
    method<addresses>("addresses"),
    method<runPlan>("run_plan"),
    method<runPlanOnHost>("run_plan_on_host"),
    {},
};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "ssmc_extension", nullptr, 0, methods};

} // namespace
} // namespace ssmc::extension

PyMODINIT_FUNC PyInit_ssmc_extension() { return PyModuleDef_Init(&ssmc::extension::definition); }
