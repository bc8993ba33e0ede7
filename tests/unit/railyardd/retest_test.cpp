#include <gmock/gmock.h>

#include <set>

#include "daemon/railyardd/retest.h"
#include "tests/support/files.h"
#include "topo/base/strings.h"
#include "topo/store/codec.h"

namespace railyard {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Key;

class Retest : public ::testing::Test {
 protected:
  static constexpr std::int64_t kNow = 1'700'000'000;

  /// Nodes n0, n1, ... on two rails, all idle.
  void build(std::uint32_t groups, std::uint32_t group_size) {
    map_.rails = {{"rail0"}, {"rail1"}};
    map_.switches = {{.name = "leaf"}};
    map_.groups.resize(groups);
    for (std::uint32_t node = 0; node < groups * group_size; ++node) {
      const std::string name = "n" + std::to_string(node);
      const RailPort port{.hca = "mlx5_0", .leaf = SwitchId{0}, .leaf_port = 7};
      map_.nodes.push_back({name, GroupId{node / group_size}, Identity::Inventory, {port, port}});
      map_.nodes.back().ports[1].rail = RailId{1};
      map_.groups[node / group_size].nodes.push_back(NodeId{node});
      nodes_.push_back({.name = name, .state = "idle", .responding = true, .schedulable = true});
    }
  }

  RetestCycle cycle(std::int64_t now = kNow) {
    return {map_, settings_, now, records_, slurm_view(map_, nodes_)};
  }

  void ask(const std::string& names, std::int64_t at) {
    JobComment job{.comment = "note railyard:retest=" + names + ";at=" + std::to_string(at)};
    for (const std::string_view name : split(names, ",")) job.nodes.emplace_back(name);
    take_requests(cycle(), {&job, 1});
  }

  std::vector<RetestBatch> plan(std::int64_t now = kNow) { return plan_retests(cycle(now)); }

  /// A retest of n0 with n1, which also speaks of n2 although that took no part.
  RetestOutcome retest(Verdict verdict, double gbps = 0) {
    const ProbeReport report{
        .ports = {{.node = "n0", .rail = "rail1", .verdict = verdict, .gbps = gbps},
                  {.node = "n1", .rail = "rail1", .verdict = Verdict::Ok, .gbps = 400},
                  {.node = "n2", .rail = "rail1", .verdict = Verdict::Dead}}};
    return conclude({{NodeId{0}}, {NodeId{1}}}, report, nodes_);
  }

  RetestOutcome conclude(const RetestBatch& batch, const ProbeReport& report,
                         const std::vector<SlurmNode>& after) {
    return record_retest(cycle(), batch, report, slurm_view(map_, after));
  }

  /// Whether `batch` convicts n0 when that carries next to nothing.
  bool convicts_as_slow(const RetestBatch& batch, const std::vector<SlurmNode>& after) {
    const ProbeReport report{
        .ports = {{.node = "n0", .rail = "rail1", .verdict = Verdict::Slow, .gbps = 1}}};
    return !conclude(batch, report, after).convicted.empty();
  }

  RailMap overlaid() const {
    RailMap map = map_;
    overlay_retests(records_, map);
    return map;
  }

  RailMap map_;
  ProbeSettings settings_;
  std::vector<SlurmNode> nodes_;
  RetestRecords records_;
};

TEST_F(Retest, ARequestSchedulesARetestAndChangesNothingElse) {
  build(1, 8);
  ask("n2,nobody,../n3", kNow - 5);
  EXPECT_THAT(records_, ElementsAre(Key("n2")));
  EXPECT_EQ(overlaid(), map_);
  ASSERT_EQ(plan().size(), 1U);
  EXPECT_THAT(plan()[0].suspects, ElementsAre(NodeId{2}));
}

TEST_F(Retest, ARequestCountsOnceAndCannotBeRepeatedAtWill) {
  build(1, 8);
  records_["n2"].tested_at = kNow - 1000;
  ask("n2", kNow - 2000);
  EXPECT_THAT(plan(), IsEmpty());
  ask("n2", kNow + 1000);
  EXPECT_THAT(plan(), IsEmpty());
  records_["n2"].tested_at = kNow - 10;
  ask("n2", kNow);
  EXPECT_TRUE(records_["n2"].requested);
  EXPECT_THAT(plan(), IsEmpty());
}

TEST_F(Retest, PartnersAreNearSoundAndIdle) {
  build(2, 8);
  ask("n8", kNow);
  nodes_[9].state = "allocated";
  nodes_[10] = {.name = "n10", .state = "down"};
  map_.nodes[11].ports[1].health = Health::Slow;
  EXPECT_THAT(plan().at(0).partners, ElementsAre(NodeId{12}, NodeId{13}, NodeId{14}));
}

TEST_F(Retest, ASmallGroupBorrowsPartnersFromItsOwnIsland) {
  build(3, 2);
  map_.groups[0].island = 1;
  ask("n4", kNow);
  EXPECT_THAT(plan().at(0).partners, ElementsAre(NodeId{5}, NodeId{2}));
}

TEST_F(Retest, NoPartnerIsBorrowedFromBeyondARouter) {
  build(3, 2);
  map_.groups[1].pod = map_.groups[2].pod = 1;
  map_.groups[2].leaves = {static_cast<SwitchId>(map_.switches.size())};
  map_.switches.push_back({.routed_network = 1});
  ask("n4", kNow);
  EXPECT_THAT(plan().at(0).partners, ElementsAre(NodeId{5}, NodeId{2}));
}

TEST_F(Retest, OneCycleIsBoundedAndStartsWithTheLongestWait) {
  build(20, 32);
  for (const Node& node : map_.nodes) records_[node.name] = {.requested = true, .tested_at = 5};
  records_["n639"].tested_at = 1;
  const std::vector<RetestBatch> batches = plan();
  ASSERT_EQ(batches.size(), 8U);
  EXPECT_EQ(batches[0].suspects[0], NodeId{639});
  std::set<NodeId> used;
  for (const RetestBatch& batch : batches) {
    used.insert(batch.suspects.begin(), batch.suspects.end());
    used.insert(batch.partners.begin(), batch.partners.end());
  }
  EXPECT_EQ(used.size(), 8U * 32);
}

TEST_F(Retest, ABadPortStaysOnTheMapUntilAGoodRetest) {
  build(1, 4);
  EXPECT_THAT(retest(Verdict::Dead).convicted, ElementsAre(NodeId{0}));
  retest(Verdict::Inconclusive);
  const RailMap map = overlaid();
  EXPECT_EQ(map.nodes[0].ports[1].health, Health::Dead);
  ASSERT_EQ(map.findings.size(), 1U);
  const Finding& finding = map.findings[0];
  EXPECT_EQ(std::tuple(finding.kind, finding.node, finding.hca, finding.switch_name, finding.port),
            std::tuple(FindingKind::ProbeDead, "n0", "mlx5_0", "leaf", 7));
  EXPECT_THAT(retest(Verdict::Ok).cleared, ElementsAre(NodeId{0}, NodeId{1}));
  EXPECT_EQ(overlaid(), map_);
}

TEST_F(Retest, APassOfOneDeviceDoesNotUndoAFailureOfAnotherOnItsRail) {
  build(1, 4);
  const PortReport dead{.node = "n0", .hca = "a", .rail = "rail1", .verdict = Verdict::Dead};
  const PortReport sound{.node = "n0", .hca = "b", .rail = "rail1", .verdict = Verdict::Ok};
  for (const ProbeReport& report : {ProbeReport{{dead, sound}}, ProbeReport{{sound, dead}}}) {
    EXPECT_THAT(conclude({{NodeId{0}}}, report, nodes_).convicted, ElementsAre(NodeId{0}));
    EXPECT_THAT(records_["n0"].bad_ports, ElementsAre(Key("rail1")));
  }
}

TEST_F(Retest, WhatTheScanKnowsIsNotReportedTwice) {
  build(1, 4);
  map_.nodes[0].ports[1].health = Health::Slow;
  retest(Verdict::Slow, 100);
  EXPECT_EQ(overlaid(), map_);
}

TEST_F(Retest, ABusyNodesOwnTrafficDoesNotConvictIt) {
  build(1, 4);
  nodes_[0].state = "allocated";
  EXPECT_THAT(retest(Verdict::Slow, 200).convicted, IsEmpty());
  EXPECT_THAT(retest(Verdict::Slow, 1).convicted, IsEmpty());
  EXPECT_TRUE(records_["n0"].watched());
  EXPECT_EQ(overlaid(), map_);
  EXPECT_THAT(retest(Verdict::Dead).convicted, ElementsAre(NodeId{0}));
}

TEST_F(Retest, AJobThatStartsDuringTheProbeDoesNotConvictItsNode) {
  build(1, 4);
  const RetestBatch batch{{NodeId{0}}, {NodeId{1}, NodeId{2}}};
  std::vector<SlurmNode> after = nodes_;
  for (const char* state : {"mixed", "idle+completing"}) {
    after[0].state = state;
    EXPECT_FALSE(convicts_as_slow(batch, after)) << state;
  }
  after = nodes_;
  after[0].fields.add("LastBusyTime", "2023-11-14T22:13:25");
  EXPECT_FALSE(convicts_as_slow(batch, after));
  EXPECT_FALSE(convicts_as_slow(batch, {}));
  EXPECT_TRUE(convicts_as_slow(batch, nodes_));
}

TEST_F(Retest, OneOfAnyTwoPartnersMustBeIdleAndNear) {
  build(2, 4);
  nodes_[1].state = nodes_[2].state = "allocated";
  EXPECT_FALSE(convicts_as_slow({{NodeId{0}}, {NodeId{1}, NodeId{2}, NodeId{3}}}, nodes_));
  EXPECT_FALSE(convicts_as_slow({{NodeId{0}, NodeId{1}}, {NodeId{2}, NodeId{3}}}, nodes_));
  EXPECT_FALSE(convicts_as_slow({{NodeId{0}}, {NodeId{1}, NodeId{4}}}, nodes_));
  EXPECT_TRUE(convicts_as_slow({{NodeId{0}}, {NodeId{1}, NodeId{3}}}, nodes_));
}

TEST_F(Retest, ASlowPortIsConvictedOnceItsNodeAndANeighborAreIdle) {
  build(1, 8);
  for (SlurmNode& node : nodes_) node.state = "allocated";
  retest(Verdict::Slow, 100);
  nodes_[0].state = "idle";
  EXPECT_THAT(plan(kNow + 60), IsEmpty());
  nodes_[5].state = "idle";
  EXPECT_THAT(plan(kNow + 59), IsEmpty());
  ask("n6,n7", kNow);
  const RetestBatch batch = plan(kNow + 60).at(0);
  EXPECT_THAT(batch.partners, ElementsAre(NodeId{5}, NodeId{1}));
  EXPECT_TRUE(convicts_as_slow(batch, nodes_));
  EXPECT_THAT(plan(kNow + 61).at(0).suspects, ElementsAre(NodeId{6}, NodeId{7}));
}

TEST_F(Retest, OnlyAConvictedNodeIsRetestedOnRequestWithinTheInterval) {
  build(1, 4);
  retest(Verdict::Ok);
  take_requests(cycle(kNow + 300), {});
  ask("n0", kNow + 1);
  EXPECT_THAT(plan(kNow + 599), IsEmpty());
  EXPECT_THAT(plan(kNow + 600).at(0).suspects, ElementsAre(NodeId{0}));

  retest(Verdict::Dead);
  EXPECT_THAT(plan(kNow + 60), IsEmpty());
  ask("n0", kNow + 1);
  EXPECT_THAT(plan(kNow + 59), IsEmpty());
  EXPECT_THAT(plan(kNow + 60).at(0).suspects, ElementsAre(NodeId{0}));
}

TEST_F(Retest, ARequestOutlastsAFailedLaunchAndASilentNode) {
  build(1, 4);
  ask("n0", kNow - 5);
  conclude(plan().at(0), {.problem = "srun gave no report"}, nodes_);
  EXPECT_THAT(plan(kNow + 599), IsEmpty());
  nodes_[0].responding = false;
  postpone_retests(cycle(kNow + 600));
  nodes_[0].responding = true;
  EXPECT_THAT(plan(kNow + 1200).at(0).suspects, ElementsAre(NodeId{0}));
  retest(Verdict::Ok);
  EXPECT_THAT(plan(kNow + 1200), IsEmpty());
}

TEST_F(Retest, ResultsOutliveTheDaemonAndADamagedFileCountsAsNone) {
  build(1, 4);
  retest(Verdict::Slow, 100);
  const testing::ScratchDir dir;
  const Config config{.state_dir = dir.path()};
  const auto findings_with = [&](std::string_view text) {
    dir.write("retests.json", text);
    RailMap map = map_;
    overlay_retests(config, map);
    return map.findings;
  };
  const std::string text = retest_records_json(records_);
  EXPECT_EQ(parse_retest_records(text, "x"), records_);
  EXPECT_THAT(findings_with(text).at(0).message, HasSubstr("it carries 100 Gb/s"));
  for (const char* damaged : {"", "[]", R"({"version": 1, "nodes": {"n0": 3}})"}) {
    EXPECT_THAT(findings_with(damaged), IsEmpty()) << damaged;
  }
  EXPECT_THROW(parse_retest_records(R"({"version": 2})", "x"), NewerFormat);
}

}  // namespace
}  // namespace railyard
