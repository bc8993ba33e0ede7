#include "topo/history/gain.h"

#include <gmock/gmock.h>

#include <random>

namespace railyard {
namespace {

using ::testing::HasSubstr;
using ::testing::StartsWith;

constexpr double kThreeDays = 3 * 86400;

Gain gain_of_equal_jobs(int jobs, const LostTime& stock, const LostTime& ours) {
  Gain gain;
  for (int i = 0; i < jobs; ++i) gain.add_job(stock, ours, 100);
  return gain;
}

TEST(LostTime, AJobLosesTheTimeThatItRanBeyondItsIdeal) {
  const Cost slow{.loss = {.congestion = 0.2, .rails = 0.05}, .slowdown = 1.25};
  EXPECT_EQ(lost_running(slow, 100).text(), "congestion 16.0, rails 4.0");
  EXPECT_EQ(lost_running({.slowdown = 1.25}, 100).text(), "unknown 20.0");
  EXPECT_EQ(lost_running({}, 100).total(), 0);
  EXPECT_EQ(lost_instead(slow, 100, {.loss = {.nvlink = 0.1}}).text(), "nvlink 8.0");
}

TEST(Gain, IsGivenForAMonthNetOfWaitingWithItsCausesAndRange) {
  EXPECT_EQ(gain_conclusion(gain_of_equal_jobs(100, {{.rails = 5}}, {.waiting = 1}), kThreeDays),
            "Railyard would gain 4,000 GPU-hours a month against stock Slurm, net of waiting, or "
            "4.0% of the GPU time. By cause: rails 5,000, waiting -1,000. This is a model's "
            "estimate, from 100 jobs in 3 days. Chance in the mix of jobs allows 3,216 to 4,784.");
}

TEST(Gain, SaysSoWhereItIsNilUnsureOrALoss) {
  EXPECT_THAT(gain_conclusion({}, 0), StartsWith("Railyard would gain nothing"));
  EXPECT_THAT(gain_conclusion(gain_of_equal_jobs(9, {{.rails = 1}}, {.waiting = 1}), kThreeDays),
              StartsWith("Railyard would gain nothing"));
  EXPECT_THAT(gain_conclusion(gain_of_equal_jobs(1, {{.rails = 1}}, {}), kThreeDays),
              HasSubstr("there may be no difference"));
  EXPECT_THAT(gain_conclusion(gain_of_equal_jobs(9, {}, {.waiting = 1}), kThreeDays),
              StartsWith("Railyard would lose 90.0 GPU-hours"));
}

TEST(Gain, ItsRangeHoldsTheTrueMeanNineteenTimesInTwenty) {
  std::mt19937 random(1);
  int held = 0;
  for (int draw = 0; draw < 1000; ++draw) {
    Gain gain;
    for (int jobs = std::poisson_distribution(200)(random); jobs > 0; --jobs) {
      gain.add_job({.unknown = std::exponential_distribution(0.5)(random)}, {}, 100);
    }
    held += std::abs(gain.net() - 400) <= gain.margin() ? 1 : 0;
  }
  EXPECT_NEAR(held, 950, 25);
}

TEST(Gain, SmallAndLargeFiguresStayReadable) {
  EXPECT_EQ(gpu_hours_text(0.004), "0.004");
  EXPECT_EQ(gpu_hours_text(-1234567.8), "-1,234,568");
  EXPECT_EQ(share_text(1, 1e6), "under 0.01%");
  EXPECT_EQ(duration_text(5400), "90 minutes");
}

}  // namespace
}  // namespace railyard
