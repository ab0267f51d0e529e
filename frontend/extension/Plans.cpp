// Calls the runtime's entry point, which ctypes would take several times as long to do.
#include "frontend/extension/Functions.h"
#include "ssmc/plan.h"

namespace ssmc::extension {
namespace {

/// Takes an address, or None for a null pointer.
template <typename Pointer>
Pointer pointerAt(PyObject *address) {
  void *pointer = address == Py_None ? nullptr : PyLong_AsVoidPtr(address);
  if (!pointer && PyErr_Occurred())
    throw Raised();
  return reinterpret_cast<Pointer>(pointer);
}

} // namespace

Owned runPlan(Arguments<9> arguments) {
  const auto run = pointerAt<decltype(&ssmc_plan_run_exchanging)>(arguments[0]);
  auto *plan = pointerAt<ssmc_plan *>(arguments[1]);
  const int entry = integer(arguments[2]), threads = integer(arguments[6]);
  const char *pointers = PyBytes_AsString(arguments[3]);
  if (!pointers)
    throw Raised();
  void *tape = pointerAt<void *>(arguments[4]), *scratch = pointerAt<void *>(arguments[5]);
  void *stream = pointerAt<void *>(arguments[7]);
  const auto exchange = pointerAt<ssmc_exchange>(arguments[8]);

  PyThreadState *thread = PyEval_SaveThread();
  const char *message = run(plan, entry, reinterpret_cast<void *const *>(pointers), tape, scratch,
                            threads, stream, exchange);
  PyEval_RestoreThread(thread);
  return message ? own(PyBytes_FromString(message)) : share(Py_None);
}

} // namespace ssmc::extension
