#include "plugin/engine/worker.h"

#include <gtest/gtest.h>

#include <atomic>

namespace railyard {
namespace {

TEST(Worker, AHurriedStepSkipsThePauseOnlyOnceInAPause) {
  constexpr std::chrono::hours kPause{1};
  std::atomic<int> steps = 0;
  Worker worker([&](bool last) { steps += last ? 0 : 1; }, kPause);
  worker.await_first_step(kPause);
  worker.hurry();
  while (steps < 2) std::this_thread::yield();
  worker.hurry();
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  EXPECT_TRUE(worker.stop(kPause));
  EXPECT_EQ(steps, 2);
}

}  // namespace
}  // namespace railyard
