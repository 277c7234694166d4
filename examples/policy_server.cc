// Serves a linear policy, and takes up each new version of its weights without
// a restart. policy_trainer.py saves the weights, and sends requests.
//
//   tools/bazel run //examples:policy_server -- /tmp/policy

#include <cstddef>
#include <cstdio>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "tdict/parallel/channel.h"
#include "tdict/serialization/safetensors.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensor/tensor.h"
#include "tdict/tensordict/tensordict.h"
#include "tdict/tensordict/value.h"

namespace {

using tdict::TensorDict;

// Opening reads only the file's header, and sees the whole of one save. The
// dict in use keeps its own version mapped, whatever is saved over it.
absl::Status Reload(const std::filesystem::path& path, TensorDict& weights) {
  TDICT_ASSIGN_OR_RETURN(TensorDict saved, tdict::OpenSafetensors(path));
  TDICT_ASSIGN_OR_RETURN(const tdict::Value version, saved.GetValue("version"));
  // A mapping that is kept takes no new page faults.
  if (weights.GetValue("version").value_or(tdict::Value()) != version)
    weights = std::move(saved);
  return absl::OkStatus();
}

absl::StatusOr<TensorDict> Act(const TensorDict& weights,
                               const TensorDict& request) {
  TDICT_ASSIGN_OR_RETURN(const auto obs, request.GetSpan<const float>("obs"));
  TDICT_ASSIGN_OR_RETURN(const auto weight,
                         weights.GetSpan<const float>("weight"));
  TDICT_ASSIGN_OR_RETURN(const auto bias, weights.GetSpan<const float>("bias"));
  if (weight.size() != bias.size() * obs.size())
    return absl::InvalidArgumentError("obs does not fit the weights");

  std::vector<float> action(bias.begin(), bias.end());
  for (size_t i = 0; i < weight.size(); ++i)
    action[i / obs.size()] += weight[i] * obs[i % obs.size()];
  TDICT_ASSIGN_OR_RETURN(const tdict::Tensor leaf,
                         tdict::Tensor::FromVector(std::move(action)));
  TDICT_ASSIGN_OR_RETURN(TensorDict reply, weights.Select({"version"}));
  TDICT_RETURN_IF_ERROR(reply.Set("action", leaf));
  return reply;
}

// Answers one client, until it leaves or sends a request that has no answer.
absl::Status Answer(const tdict::Channel& client,
                    const std::filesystem::path& path, TensorDict& weights) {
  while (true) {
    TDICT_ASSIGN_OR_RETURN(const TensorDict request, client.ReceiveDict());
    if (const absl::Status status = Reload(path, weights); !status.ok())
      absl::FPrintF(stderr, "keeping the old weights: %s\n", status.message());
    TDICT_ASSIGN_OR_RETURN(const TensorDict reply, Act(weights, request));
    TDICT_RETURN_IF_ERROR(client.Send(reply));
  }
}

absl::Status Serve(const std::string& name) {
  TDICT_ASSIGN_OR_RETURN(const tdict::Listener listener,
                         tdict::Listener::Listen(name + ".sock"));
  absl::FPrintF(stderr, "listening at %s.sock\n", name);
  TensorDict weights;
  while (true) {
    TDICT_ASSIGN_OR_RETURN(const tdict::Channel client, listener.Accept());
    const absl::Status status = Answer(client, name + ".safetensors", weights);
    if (!absl::IsUnavailable(status))
      absl::FPrintF(stderr, "dropped a client: %s\n", status.message());
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    absl::FPrintF(stderr, "usage: policy_server NAME\n");
    return 2;
  }
  absl::FPrintF(stderr, "policy_server: %s\n", Serve(argv[1]).message());
  return 1;
}
