#include "topo/history/fault_log.h"

#include <gmock/gmock.h>

#include "tests/support/files.h"
#include "topo/base/file.h"
#include "topo/store/codec.h"

namespace railyard {
namespace {

using ::testing::ElementsAre;
using ::testing::Pair;

RailMap map_lacking(const std::string& node) {
  RailMap map;
  if (node.empty()) return map;
  map.findings = {{.kind = FindingKind::AbsentNode, .node = node, .cables = {{1, "s", 2}}}};
  return map;
}

/// Each look is a time and the node that was absent then.
FaultLog log_of(std::initializer_list<std::pair<int, const char*>> looks) {
  FaultLog log;
  for (const auto& [time, node] : looks) update_faults(log, map_lacking(node), time);
  return log;
}

auto spells_of(const FaultLog& log) {
  std::vector<std::pair<std::int64_t, std::int64_t>> spells;
  for (const FaultRecord& fault : log) spells.emplace_back(fault.first_seen, fault.cleared_at);
  return spells;
}

TEST(FaultLog, AFindingThatComesBackHasASpellForEachTime) {
  EXPECT_THAT(spells_of(log_of({{10, "a"}, {20, "a"}, {30, ""}, {40, "a"}})),
              ElementsAre(Pair(10, 30), Pair(40, 0)));
}

TEST(FaultLog, TwoWritersSpellsAreMergedByTheEarlierTimes) {
  const FaultLog watchful = log_of({{12, "a"}, {20, ""}, {30, "a"}});
  const FaultLog stopped = log_of({{10, "a"}});
  EXPECT_THAT(spells_of(merge_faults(watchful, stopped)), ElementsAre(Pair(10, 20), Pair(30, 0)));
  EXPECT_THAT(spells_of(merge_faults(stopped, watchful)), ElementsAre(Pair(10, 20), Pair(30, 0)));
}

TEST(FaultLog, KeepsEveryOpenFindingAndTheLastThatCleared) {
  FaultLog log = log_of({{1, "a"}});
  for (std::size_t i = 0; i < kMostClearedFaults + 2; ++i) {
    log.push_back({.id = "old", .first_seen = 1, .cleared_at = static_cast<std::int64_t>(2 + i)});
  }
  update_faults(log, map_lacking("a"), 9999);
  ASSERT_EQ(log.size(), kMostClearedFaults + 1);
  EXPECT_EQ(log[0].cleared_at, 0);
  EXPECT_EQ(log[1].cleared_at, 4);
}

TEST(FaultLog, StaysWithinItsSizeByForgettingTheOldestThatCleared) {
  const testing::ScratchDir dir;
  for (int now = 1; now <= 40; ++now) {
    record_faults(dir.path(), map_lacking(now % 2 == 0 ? "a" : "b"), now, 4096);
    ASSERT_LE(read_text_file(faults_path(dir.path())).size(), 4096U);
  }
  const FaultLog kept = load_faults(dir.path());
  ASSERT_GT(kept.size(), 2U);
  EXPECT_EQ(kept.front().first_seen + kept.size(), 41U);
}

TEST(FaultLog, ADamagedFileIsSetAsideAndANewerOneLeftAlone) {
  const testing::ScratchDir dir;
  const std::string path = dir.write("faults.json", "{\"version\": 1, \"fau");
  record_faults(dir.path(), map_lacking("a"), 10);
  EXPECT_EQ(load_faults(dir.path()), log_of({{10, "a"}}));
  EXPECT_EQ(read_text_file(path + ".bad"), "{\"version\": 1, \"fau");
  dir.write("faults.json", "{\"version\": 2}");
  EXPECT_THROW(record_faults(dir.path(), map_lacking("b"), 20), NewerFormat);
  EXPECT_EQ(read_text_file(path), "{\"version\": 2}");
}

}  // namespace
}  // namespace railyard
