#include "tdict/cuda/internal/context.h"

#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <memory>
#include <string_view>

#include "absl/base/no_destructor.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {
namespace {

// The process that loaded the driver, or 0.
std::atomic<pid_t> loader = 0;

absl::Status Check(const CudaApi& api, const char* name, int result) {
  if (result == cu::kSuccess) return absl::OkStatus();
  const char* code = nullptr;
  const bool named =
      api.cuGetErrorName.call(result, &code) == cu::kSuccess && code != nullptr;
  return {result == cu::kOutOfMemory ? absl::StatusCode::kResourceExhausted
                                     : absl::StatusCode::kInternal,
          absl::StrCat(name, " failed with ",
                       named ? code : absl::StrCat("error ", result))};
}

// For the calls that need no context.
template <typename Function, typename... Arguments>
absl::Status CallPlainly(const CudaApi& api, const Function& function,
                         Arguments... arguments) {
  return Check(api, function.name, function.call(arguments...));
}

absl::Status NoCuda(std::string_view reason) {
  return absl::UnavailableError(absl::StrCat("CUDA is unavailable: ", reason));
}

absl::Status Forked() {
  return NoCuda(
      "this process was forked after it was first used; start it with exec, or "
      "fork earlier");
}

absl::StatusOr<CudaApi> Load() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps one for each thread.
  if (library == nullptr)
    return NoCuda(absl::StrCat("there is no NVIDIA driver (", dlerror(), ")"));
  CudaApi api;
  const char* missing = nullptr;
  const auto find = [&](auto& function) {
    function.call = reinterpret_cast<decltype(function.call)>(
        dlsym(library, function.name));
    if (function.call == nullptr) missing = function.name;
  };
#define TDICT_CUDA_FIND(name, ...) find(api.name);
  TDICT_CUDA_FUNCTIONS(TDICT_CUDA_FIND)
#undef TDICT_CUDA_FIND
  if (missing != nullptr)
    return NoCuda(absl::StrCat("the driver lacks ", missing,
                               "; tdict needs that of CUDA 11.4 or later"));
  if (const absl::Status started = CallPlainly(api, api.cuInit, 0);
      !started.ok())
    return NoCuda(started.message());
  loader = getpid();
  return api;
}

}  // namespace

bool CudaContext::IsInherited() {
  const pid_t pid = loader;
  return pid != 0 && pid != getpid();
}

absl::StatusOr<std::shared_ptr<const CudaContext>> CudaContext::Open(
    int ordinal) {
  static const absl::NoDestructor<absl::StatusOr<CudaApi>> loaded(Load());
  TDICT_RETURN_IF_ERROR(loaded->status());
  if (IsInherited()) return Forked();
  const CudaApi& api = **loaded;
  int count = 0;
  TDICT_RETURN_IF_ERROR(CallPlainly(api, api.cuDeviceGetCount, &count));
  if (ordinal < 0 || ordinal >= count)
    return NoCuda(absl::StrCat("there is no device ", ordinal, " among the ",
                               count, " that are visible"));
  auto context = std::make_shared<CudaContext>(api, ordinal);
  TDICT_RETURN_IF_ERROR(
      CallPlainly(api, api.cuDeviceGet, &context->device_, ordinal));
  TDICT_RETURN_IF_ERROR(CallPlainly(api, api.cuDeviceGetUuid_v2,
                                    &context->uuid_, context->device_));
  CUctx_st* primary = nullptr;
  TDICT_RETURN_IF_ERROR(CallPlainly(api, api.cuDevicePrimaryCtxRetain, &primary,
                                    context->device_));
  context->context_ = primary;
  return context;
}

CudaContext::~CudaContext() {
  if (context_ != nullptr && !IsInherited())
    api_.cuDevicePrimaryCtxRelease_v2.call(device_);
}

absl::Status CudaContext::WithContext(const char* name,
                                      absl::FunctionRef<int()> call) const {
  if (IsInherited()) return Forked();
  TDICT_RETURN_IF_ERROR(CallPlainly(api_, api_.cuCtxPushCurrent_v2, context_));
  const int result = call();
  CUctx_st* popped = nullptr;
  api_.cuCtxPopCurrent_v2.call(&popped);
  return Check(api_, name, result);
}

bool CudaContext::IsDone(CUevent_st* event) const {
  int result = cu::kNotReady;
  WithContext("", [&] {
    result = api_.cuEventQuery.call(event);
    return cu::kSuccess;
  }).IgnoreError();
  return result == cu::kSuccess;
}

absl::StatusOr<CudaEvent> CudaEvent::Record(
    const std::shared_ptr<const CudaContext>& context, CUstream_st* stream) {
  CudaEvent event;
  event.context_ = context;
  CUevent_st* raw = nullptr;
  absl::Status status =
      context->Call(&CudaApi::cuEventCreate, &raw, cu::kUntimedEvent);
  if (status.ok()) {
    event.event_.reset(raw, [context](CUevent_st* done) {
      context->Call(&CudaApi::cuEventDestroy_v2, done).IgnoreError();
    });
    status = context->Call(&CudaApi::cuEventRecord, raw, stream);
  }
  if (status.ok()) return event;
  context->Call(&CudaApi::cuCtxSynchronize).IgnoreError();
  return status;
}

absl::Status CudaEvent::Await() const {
  absl::Status status =
      context_->Call(&CudaApi::cuEventSynchronize, event_.get());
  if (!status.ok()) context_->Call(&CudaApi::cuCtxSynchronize).IgnoreError();
  return status;
}

absl::Status CudaEvent::Precede(CUstream_st* stream) const {
  return context_->Call(&CudaApi::cuStreamWaitEvent, stream, event_.get(), 0);
}

void AwaitAll(absl::Span<const CudaEvent> events) {
  for (const CudaEvent& event : events) event.Await().IgnoreError();
}

}  // namespace tdict::internal
