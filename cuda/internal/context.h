// Loads the driver, and calls it with a device's context.

#ifndef TDICT_CUDA_INTERNAL_CONTEXT_H_
#define TDICT_CUDA_INTERNAL_CONTEXT_H_

#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/cuda/internal/driver_api.h"

namespace tdict::internal {

using CudaApi = cu::Api;

// The primary context of a device, which torch and the CUDA runtime also use.
// Thread-safe.
class CudaContext {
 public:
  // Returns Unavailable, with the reason, if there is no such device.
  static absl::StatusOr<std::shared_ptr<const CudaContext>> Open(int ordinal);

  CudaContext(const CudaApi& api, int ordinal) : api_(api), ordinal_(ordinal) {}
  CudaContext(const CudaContext&) = delete;
  CudaContext& operator=(const CudaContext&) = delete;
  ~CudaContext();

  int ordinal() const { return ordinal_; }
  int device() const { return device_; }
  const cu::Uuid& uuid() const { return uuid_; }

  // Whether this is a forked child, in which CUDA does not work.
  static bool IsInherited();

  // Calls the driver with this context current, and leaves the thread's own as
  // it was. An error names the function and CUDA's code.
  template <typename... Parameters>
  absl::Status Call(cu::Function<int(Parameters...)> CudaApi::* function,
                    std::type_identity_t<Parameters>... arguments) const {
    return WithContext((api_.*function).name,
                       [&] { return (api_.*function).call(arguments...); });
  }

  // Whether all the work before `event` is known to be done.
  bool IsDone(CUevent_st* event) const;

 private:
  absl::Status WithContext(const char* name,
                           absl::FunctionRef<int()> call) const;

  const CudaApi& api_;
  int ordinal_;
  int device_ = 0;
  cu::Uuid uuid_{};
  CUctx_st* context_ = nullptr;
};

// A point in the work of a stream. Copies share it.
class CudaEvent {
 public:
  // Marks the work that is queued on `stream` so far. If that fails, this waits
  // for the device, so that the memory of that work can still be freed.
  static absl::StatusOr<CudaEvent> Record(
      const std::shared_ptr<const CudaContext>& context, CUstream_st* stream);

  // Never waits.
  bool IsDone() const { return context_->IsDone(event_.get()); }
  // Waits on the host.
  absl::Status Await() const;
  // Makes the later work of `stream` wait, and not the host.
  absl::Status Precede(CUstream_st* stream) const;

 private:
  std::shared_ptr<const CudaContext> context_;
  std::shared_ptr<CUevent_st> event_;
};

// For a destructor: waits for all of `events`.
void AwaitAll(absl::Span<const CudaEvent> events);

}  // namespace tdict::internal

#endif  // TDICT_CUDA_INTERNAL_CONTEXT_H_
