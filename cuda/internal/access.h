// How tdict's own code reaches inside a Device or a DeviceDict.

#ifndef TDICT_CUDA_INTERNAL_ACCESS_H_
#define TDICT_CUDA_INTERNAL_ACCESS_H_

#include <utility>

#include "tdict/base/internal/cxx20.h"

namespace tdict::internal {

// Its functions are templates so that this header need not include the public
// ones, whose own targets use it.
struct DeviceAccess {
  // A Device or a DeviceDict over its private members.
  template <typename Handle, typename... Members>
  static Handle Make(Members... members) {
    return Handle(std::move(members)...);
  }

  // The shared pointer to the CudaDevice of a Device.
  static const auto& State(const auto& device) { return device.state_; }

  // The structure of a DeviceDict, whose elements the host must not touch.
  static const auto& Layout(const auto& dict) { return dict.layout_; }

  // The DeviceMemory of a DeviceDict.
  static auto& Memory(const auto& dict) { return *dict.memory_; }
};

}  // namespace tdict::internal

#endif  // TDICT_CUDA_INTERNAL_ACCESS_H_
