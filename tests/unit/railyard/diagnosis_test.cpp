#include <gmock/gmock.h>

#include "daemon/railyard/site/site.h"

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
  SlurmFields& running = seen.slurm.value.emplace().config;
  running.add("SLURM_VERSION", "24.11.6");
  running.add("PluginDir", "/usr/lib/railyard/slurm:/usr/lib/slurm");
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
  EXPECT_EQ(diagnosis_of(seen, "freshness").message,
            "stale: a scan confirmed the map 3 min ago; its faults no longer count");
}

TEST(Diagnosis, AnOldOrEmptyLldpTableIsNamedWithItsAge) {
  Evidence seen = running_site();
  seen.config.value = Config{};
  seen.config.value->daemon.lldp_dir = "tables";
  const auto diagnosis_with = [&](const SavedTable& table) {
    seen.lldp_tables.value = {{"leaf1.json", seen.now - 60}, table};
    return diagnosis_of(seen, "lldp_tables");
  };
  const Diagnosis fresh = diagnosis_with({"spine1.json", seen.now - 3L * 3600});
  EXPECT_EQ(fresh.outcome, Outcome::Ok);
  EXPECT_THAT(fresh.message, ::testing::HasSubstr("spine1.json, is 3 h old"));
  const Diagnosis old = diagnosis_with({"spine1.json", seen.now - 30L * 86400});
  EXPECT_EQ(old.outcome, Outcome::Warning);
  EXPECT_THAT(old.message, ::testing::HasSubstr("spine1.json, is 30 days old"));
  const Diagnosis empty = diagnosis_with({"spine1.json", seen.now - 600, "spine1.json: empty"});
  EXPECT_EQ(empty.outcome, Outcome::Warning);
  EXPECT_THAT(empty.message, ::testing::HasSubstr("10 min old: spine1.json: empty"));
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

TEST(Diagnosis, ASitesBlocksAreNeverToBeOverwritten) {
  for (const std::string plugin : {"topology/block", "topology/ring", "topology/torus3d"}) {
    Evidence seen = running_site();
    seen.map.value->groups.resize(1);
    seen.map.value->nodes = {{.name = "n1"}, {.name = "n2"}};
    seen.site.nodes = {"n1", "n2", "n3"};
    seen.site.slurm.lines = {{.text = "TopologyPlugin=" + plugin}};
    seen.site.topology.lines = {{.text = "BlockName=a Nodes=n1"}, {.text = "BlockName=b Nodes=n2"}};
    seen.slurm.value->config.add("TopologyPlugin", plugin);
    EXPECT_EQ(diagnosis_of(seen, "topology_conf").outcome, Outcome::Unknown);
    EXPECT_EQ(diagnosis_of(seen, "topology_conf").fix, "");
    EXPECT_EQ(diagnosis_of(seen, "topology_plugin").fix, "Use `railyard show`.");
  }
}

}  // namespace
}  // namespace railyard
