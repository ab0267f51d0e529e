// Calls the runtime's entry point, which ctypes would take several times as long to do.
#include "frontend/extension/Functions.h"
#include "ssmc/plan.h"

#include <vector>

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

/// `arguments` starts with the function, the plan and the entry.
Owned launch(PyObject *const *arguments, PyObject *addresses, void *tape, void *scratch,
             int threads, void *stream, ssmc_exchange exchange) {
  const auto run = pointerAt<decltype(&ssmc_plan_run_exchanging)>(arguments[0]);
  auto *plan = pointerAt<ssmc_plan *>(arguments[1]);
  const int entry = integer(arguments[2]);
  const auto *pointers = reinterpret_cast<void *const *>(PyBytes_AsString(addresses));
  if (!pointers)
    throw Raised();
  PyThreadState *thread = PyEval_SaveThread();
  const char *message = run(plan, entry, pointers, tape, scratch, threads, stream, exchange);
  PyEval_RestoreThread(thread);
  return message ? own(PyBytes_FromString(message)) : share(Py_None);
}

} // namespace

Owned runPlan(Arguments<9> arguments) {
  return launch(arguments.data(), arguments[3], pointerAt<void *>(arguments[4]),
                pointerAt<void *>(arguments[5]), integer(arguments[6]),
                pointerAt<void *>(arguments[7]), pointerAt<ssmc_exchange>(arguments[8]));
}

Owned runPlanOnHost(Arguments<8> arguments) {
  const size_t size = integer(arguments[5]), alignment = integer(arguments[6]);
  // Reading the addresses may run Python, and so another plan. Nothing after that can.
  const Owned pointers = addresses({arguments[3]});
  thread_local std::vector<char> block;
  if (block.size() < size + alignment)
    block = std::vector<char>(size + alignment);
  void *scratch = block.data();
  size_t room = block.size();
  std::align(alignment, size, scratch, room);
  return launch(arguments.data(), pointers.get(), pointerAt<void *>(arguments[4]), scratch,
                integer(arguments[7]), nullptr, nullptr);
}

} // namespace ssmc::extension
