#include "tdict/tensor/internal/window.h"

#include <cstddef>
#include <cstdint>
#include <random>
#include <set>
#include <vector>

#include "gtest/gtest.h"
#include "tdict/testing/matchers.h"

namespace tdict::internal {
namespace {

using Numbers = std::vector<int64_t>;

// The row-major positions in `base` that `window` shows, found one by one.
Numbers Shown(const Window& window, const Shape& base) {
  int64_t count = 1;
  for (const Window::Axis& axis : window.axes) count *= axis.size;
  Numbers shown;
  for (int64_t i = 0; i < count; ++i) {
    Shape at = window.origin;
    int64_t rest = i;
    for (size_t a = window.axes.size(); a-- > 0;) {
      const Window::Axis& axis = window.axes[a];
      if (axis.base_dim != Window::kNew)
        at[axis.base_dim] += rest % axis.size * axis.step;
      rest /= axis.size;
    }
    int64_t position = 0;
    for (size_t d = 0; d < base.size(); ++d)
      position = position * base[d] + at[d];
    shown.push_back(position);
  }
  return shown;
}

Window RandomWindow(const Shape& shape, std::mt19937_64& random) {
  const int dim = static_cast<int>(random() % shape.size());
  const auto at = static_cast<int64_t>(random() % shape[dim]);
  Shape expanded = shape;
  expanded.insert(expanded.begin(), 2);
  switch (random() % 5) {
    case 0:
      return shape.size() > 1 ? Window::Select(shape, dim, at)
                              : Window::Whole(shape);
    case 1:
      return Window::Narrow(shape, dim, at, shape[dim] - at);
    case 2:
      return Must(Window::Transpose(shape, 0, dim));
    case 3:
      return Must(Window::Expand(shape, expanded));
    default:
      return Must(
          Window::Index(shape, {kEllipsis, Slice(kEnd, kBegin, -1 - at)}));
  }
}

TEST(Window, ThenShowsWhatTheSecondViewPicksFromTheFirst) {
  std::mt19937_64 random(TestSeed());
  const Shape base = {4, 3, 5};
  for (int trial = 0; trial < 100; ++trial) {
    Window chain = Window::Whole(base);
    for (int step = 0; step < 4; ++step) {
      const Window next = RandomWindow(chain.shape(), random);
      const Numbers before = Shown(chain, base);
      Numbers expected = Shown(next, chain.shape());
      for (int64_t& position : expected) position = before.at(position);
      chain = chain.Then(next);
      ASSERT_EQ(Shown(chain, base), expected) << trial;
      ASSERT_EQ(chain.Repeats(),
                std::set<int64_t>(expected.begin(), expected.end()).size() <
                    expected.size());
    }
  }
}

TEST(Window, ExtendedKeepsTrailingDimensionsWhole) {
  const Window window = Must(Window::Index({3}, {Slice(kEnd, kBegin, -2)}));
  EXPECT_EQ(Shown(window.Extended({3, 2}), {3, 2}), Numbers({4, 5, 0, 1}));
}

TEST(Window, WithoutShowsTheSameViewOfOneSlice) {
  const Window window =
      Must(Window::Index({2, 3, 4}, {1, Slice(), Slice(1, 4, 2)}));
  EXPECT_EQ(Shown(window.Without(0), {3, 4}), Numbers({1, 3, 5, 7, 9, 11}));
  EXPECT_EQ(Shown(window.Without(1), {2, 4}), Numbers({5, 7}));
}

}  // namespace
}  // namespace tdict::internal
