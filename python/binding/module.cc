#include "nanobind/nanobind.h"
#include "tdict/python/binding/bindings.h"

namespace tdict::python {

NB_MODULE(_core, module) {
  // A daemon thread or a forked child may hold objects until the process ends.
  nb::set_leak_warnings(false);
  BindDict(module);
  BindLeaves(module);
  BindFiles(module);
  BindSending(module);
  BindStreams(module);
  BindLoader(module);
  BindReplay(module);
  BindCuda(module);
}

}  // namespace tdict::python
