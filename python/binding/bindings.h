// The parts of the private module tdict._core. _core.pyi lists what they
// define, and the Python package gives it its public form.

#ifndef TDICT_PYTHON_BINDING_BINDINGS_H_
#define TDICT_PYTHON_BINDING_BINDINGS_H_

#include "tdict/python/binding/errors.h"

namespace tdict::python {

void BindDict(nb::module_& module);
void BindLeaves(nb::module_& module);
void BindFiles(nb::module_& module);
void BindSending(nb::module_& module);
void BindStreams(nb::module_& module);
void BindLoader(nb::module_& module);
void BindReplay(nb::module_& module);
void BindCuda(nb::module_& module);

}  // namespace tdict::python

#endif  // TDICT_PYTHON_BINDING_BINDINGS_H_
