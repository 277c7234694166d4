#include "tdict/examples/pendulum.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <numbers>
#include <numeric>
#include <random>

#include "absl/base/no_destructor.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tdict/tensor/status_macros.h"

namespace pendulum {
namespace {

using tdict::StructRows;

template <typename Layer>
StructRows<Layer> LayerRows() {
  return {{"weight", &Layer::weight}, {"bias", &Layer::bias}};
}

template <int kIn, int kOut>
std::array<float, kOut> Apply(const Layer<kIn, kOut>& layer, const auto& in,
                              bool relu) {
  std::array<float, kOut> out = layer.bias;
  for (int i = 0; i < kOut; ++i) {
    out[i] = std::inner_product(in.begin(), in.end(), layer.weight[i].begin(),
                                out[i]);
    if (relu) out[i] = std::max(out[i], 0.0F);
  }
  return out;
}

int64_t BestAction(const Policy& policy, const std::array<float, 3>& obs) {
  const auto hidden =
      Apply(policy.second, Apply(policy.first, obs, true), true);
  const auto values = Apply(policy.last, hidden, false);
  return std::ranges::max_element(values) - values.begin();
}

}  // namespace

const StructRows<Step>& StepRows() {
  static const absl::NoDestructor rows(
      StructRows<Step>{{"obs", &Step::obs},
                       {"action", &Step::action},
                       {"reward", &Step::reward},
                       {"done", &Step::done},
                       {"updates", &Step::updates}});
  return *rows;
}

const StructRows<Policy>& PolicyRows() {
  static const absl::NoDestructor rows(
      StructRows<Policy>{{"0", &Policy::first, LayerRows<Layer<3, 64>>()},
                         {"2", &Policy::second, LayerRows<Layer<64, 64>>()},
                         {"4", &Policy::last, LayerRows<Layer<64, 3>>()},
                         {"updates", &Policy::updates}});
  return *rows;
}

absl::StatusOr<tdict::ReplayBuffer> OpenBuffer(
    const std::filesystem::path& path) {
  return tdict::ReplayBuffer::Create(
      100'000, StepRows().schema(),
      {.path = path, .prioritized = true, .open_if_exists = true});
}

Episode Play(const Policy& policy, std::mt19937& random) {
  constexpr float kSeconds = 0.05F;
  constexpr float kPi = std::numbers::pi_v<float>;
  float angle = std::uniform_real_distribution(-kPi, kPi)(random);
  float speed = 0;
  Episode episode{};
  for (Step& step : episode) {
    step.obs = {std::cos(angle), std::sin(angle), speed / 8};
    const bool explores = policy.updates == 0 || random() % 20 == 0;
    step.action = explores ? static_cast<int64_t>(random() % 3)
                           : BestAction(policy, step.obs);
    const auto push = static_cast<float>(step.action - 1);
    speed = std::clamp(speed + (15 * std::sin(angle) + 6 * push) * kSeconds,
                       -8.0F, 8.0F);
    angle += speed * kSeconds;
    step.reward = std::cos(angle);
    step.updates = policy.updates;
  }
  episode.back().done = true;
  return episode;
}

absl::Status PolicyFeed::Update(Policy& policy) {
  if (!subscriber_.ok()) {
    subscriber_ = tdict::Subscriber::Subscribe(
        path_, {.delivery = tdict::Delivery::kLatest,
                .layout = PolicyRows().schema(),
                .timeout = absl::ZeroDuration()});
    if (absl::IsDeadlineExceeded(subscriber_.status()) ||
        absl::IsUnavailable(subscriber_.status()))
      return absl::OkStatus();
    TDICT_RETURN_IF_ERROR(subscriber_.status());
  }
  const auto message = subscriber_->TryReceive();
  if (!message.ok()) {
    subscriber_ = message.status();
  } else if (message->has_value()) {
    TDICT_ASSIGN_OR_RETURN(const auto policies,
                           PolicyRows().ToVector((*message)->dict()));
    policy = policies[0];
  }
  return absl::OkStatus();
}

}  // namespace pendulum
