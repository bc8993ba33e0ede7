#include "topo/site/diagnosis.h"

#include <gmock/gmock.h>

namespace railyard {
namespace {

using ::testing::HasSubstr;

Evidence running_site() {
  Evidence seen;
  seen.now = 10'000;
  seen.site.library_dir = "/usr/lib/railyard";
  seen.config.value.emplace();
  seen.map.value.emplace();
  seen.daemon.value = DaemonStatus{.confirmed_at = 9'970, .fresh_until = 10'150};
  seen.slurm.value = RunningSlurm{"24.11.6", "/usr/lib/railyard/slurm:/usr/lib/slurm"};
  return seen;
}

Diagnosis diagnosis_of(const Evidence& seen, const std::string& check) {
  for (const Diagnosis& diagnosis : diagnose(seen)) {
    if (diagnosis.check == check) return diagnosis;
  }
  throw std::out_of_range(check);
}

TEST(Diagnosis, AMapIsFreshUntilTheDaemonsOwnDeadline) {
  Evidence seen = running_site();
  EXPECT_EQ(diagnosis_of(seen, "freshness").outcome, Outcome::Ok);
  seen.now = 10'151;
  EXPECT_EQ(diagnosis_of(seen, "freshness").outcome, Outcome::Failed);
  EXPECT_EQ(diagnosis_of(seen, "freshness").message, "stale: a scan confirmed the map 3 min ago");
}

TEST(Diagnosis, APluginThatIsConfiguredButNotLoadedPointsAtTheSlurmVersion) {
  const Diagnosis found = diagnosis_of(running_site(), "select_plugin");
  EXPECT_EQ(found.outcome, Outcome::Failed);
  EXPECT_THAT(found.fix, HasSubstr("built for Slurm 24.11.6"));
}

TEST(Diagnosis, AwayFromTheControllerThePluginIsUnknownRatherThanFailed) {
  Evidence seen = running_site();
  seen.controller.problem = "Permission denied";
  EXPECT_EQ(diagnosis_of(seen, "select_plugin").outcome, Outcome::Unknown);
}

}  // namespace
}  // namespace railyard
