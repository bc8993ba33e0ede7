// Generated faults come and go, and the findings are compared with what was done.
#include "topo/history/recurrence.h"

#include <gmock/gmock.h>

#include "topo/infer/infer.h"
#include "topo/sim/generate.h"
#include "topo/store/map_json.h"

namespace railyard {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr std::int64_t kHour = 3600;
const Fault kDead{FaultKind::Dead, "n6", 2};

std::vector<Fault> on_rails(FaultKind kind, const std::string& node,
                            std::initializer_list<std::uint32_t> rails) {
  std::vector<Fault> faults;
  for (const std::uint32_t rail : rails) faults.push_back({kind, node, rail});
  return faults;
}

auto is_finding(FindingKind kind, const std::string& node, const std::string& hca,
                const auto& episodes) {
  return AllOf(Field(&Finding::kind, kind), Field(&Finding::node, node), Field(&Finding::hca, hca),
               Field(&Finding::episodes, episodes));
}

/// Four groups of four nodes on four rails.
class Recurrence : public ::testing::Test {
 protected:
  Recurrence() { look({}, 0); }

  const std::vector<Finding>& look(std::vector<Fault> faults = {}, std::int64_t later = kHour) {
    now += later;
    const GeneratedFabric made =
        generate({.groups = 4, .nodes_per_group = 4, .rails = 4, .faults = std::move(faults)});
    map = infer_map(made.fabric, {.previous = map.nodes.empty() ? nullptr : &map});
    RailMap marked = map;
    apply_marks(marks, marked);
    update_faults(log, marked, now,
                  [this](const Finding&, const FindingReach&) { return circumstance; });
    report_recurring(map, log, marks.repairs, now);
    return map.findings;
  }

  /// Each step lasts a minute. Gives the findings once all is sound again.
  const std::vector<Finding>& repeat(int times, const std::vector<std::vector<Fault>>& steps) {
    for (; times > 0; --times) {
      look({}, kHour - 60 * (steps.size() + 1));
      for (const std::vector<Fault>& faults : steps) look(faults, 60);
      look({}, 60);
    }
    return map.findings;
  }

  std::int64_t now = 0;
  Circumstance circumstance = Circumstance::Unknown;
  Marks marks;
  FaultLog log;
  RailMap map;
};

TEST_F(Recurrence, TheThirdEpisodeConvictsACableWhateverItsFaults) {
  look({kDead});
  look();
  look({{FaultKind::Slow, "n6", 2}});
  EXPECT_THAT(look(), IsEmpty());
  const auto dates = ElementsAre(kHour, 3 * kHour, 5 * kHour);
  EXPECT_THAT(look({kDead}),
              ElementsAre(is_finding(FindingKind::MissingRail, "n6", "mlx5_2", dates)));
  ASSERT_THAT(look(), ElementsAre(is_finding(FindingKind::RecurringFault, "n6", "mlx5_2", dates)));
  EXPECT_THAT(
      map.findings[0].message,
      AllOf(HasSubstr("'railyard repaired n6 mlx5_2'"),
            HasSubstr("3 faults in 30 days, at 1970-01-01T01:00:00Z, 1970-01-01T03:00:00Z")));
  EXPECT_EQ(parse_map_json(to_map_json(map), "map").findings, map.findings);
}

TEST_F(Recurrence, AFaultThatChangesItsKindIsOneEpisode) {
  EXPECT_THAT(repeat(2, {{kDead}, {{FaultKind::Inactive, "n6", 2}}, {{FaultKind::Slow, "n6", 2}}}),
              IsEmpty());
}

TEST_F(Recurrence, EpisodesWithinOneSecondAreToldApart) {
  for (int i = 0; i < 3; ++i) {
    look({kDead}, i == 0 ? 1 : 0);
    look({}, 0);
  }
  EXPECT_THAT(map.findings, ElementsAre(Field(&Finding::episodes, ElementsAre(1, 1, 1))));
}

TEST_F(Recurrence, TheRecordEndsAfterThirtyDays) {
  repeat(3, {{kDead}});
  EXPECT_EQ(look({}, 29 * 24 * kHour).size(), 1U);
  EXPECT_THAT(look({}, 24 * kHour), IsEmpty());
}

TEST_F(Recurrence, AnUplinkIsConvictedAndKeepsItsIdAsItsRecordGrows) {
  const Fault lost{FaultKind::LostUplink, "n6", 2};
  const Finding first = look({lost}).at(0);
  ASSERT_EQ(repeat(2, {{lost}}).size(), 1U);
  const Finding between = map.findings[0];
  EXPECT_EQ(between.kind, FindingKind::RecurringFault);
  EXPECT_EQ(std::pair(between.switch_name, between.port), std::pair(first.switch_name, first.port));
  EXPECT_THAT(between.message, HasSubstr("railyard repaired " + id_of(between)));
  ASSERT_EQ(look({lost}).size(), 1U);
  EXPECT_EQ(id_of(map.findings[0]), id_of(first));
  EXPECT_EQ(id_of(look().at(0)), id_of(between));
  EXPECT_EQ(map.findings[0].episodes.size(), 4U);
}

TEST_F(Recurrence, FaultsOfSeveralCablesConvictTheirNodeOnce) {
  repeat(1, {{kDead}});
  repeat(1, {on_rails(FaultKind::Dead, "n6", {0, 1})});
  EXPECT_THAT(map.findings, IsEmpty());
  const auto three = ::testing::SizeIs(3);
  EXPECT_THAT(repeat(1, {{{FaultKind::Slow, "n6", 3}}}),
              ElementsAre(is_finding(FindingKind::RecurringFault, "n6", "", three)));
  EXPECT_THAT(look({kDead}), ElementsAre(is_finding(FindingKind::MissingRail, "n6", "mlx5_2",
                                                    ::testing::SizeIs(4))));
}

TEST_F(Recurrence, ADeadLeafConvictsNotEvenTheCableThatComesBackLate) {
  EXPECT_THAT(repeat(4, {{{FaultKind::MissingLeaf, "n6", 2}}, {kDead}}), IsEmpty());
}

TEST_F(Recurrence, ARebootConvictsNotEvenThePortThatGoesFirstOrComesLast) {
  const std::vector<Fault> off = on_rails(FaultKind::Dead, "n6", {0, 1, 2, 3});
  EXPECT_THAT(repeat(4, {{kDead}, off, {{FaultKind::Inactive, "n6", 1}}}), IsEmpty());
  EXPECT_THAT(repeat(4, {on_rails(FaultKind::Inactive, "n6", {0, 1, 2, 3})}), IsEmpty());
}

TEST_F(Recurrence, ANodeThatKeepsDroppingOffUnderItsJobsIsConvictedUnlessOthersGoWithIt) {
  const std::vector<Fault> off = on_rails(FaultKind::Dead, "n6", {0, 1, 2, 3});
  std::vector<Fault> many = off;
  for (const char* node : {"n10", "n15"}) {
    std::ranges::copy(on_rails(FaultKind::Dead, node, {0, 1, 2, 3}), std::back_inserter(many));
  }
  circumstance = Circumstance::Jobs;
  EXPECT_THAT(repeat(4, {many}), IsEmpty());
  EXPECT_THAT(repeat(3, {off, {kDead}}),
              ElementsAre(is_finding(FindingKind::RecurringFault, "n6", "", ::testing::SizeIs(3))));
  EXPECT_THAT(look(off),
              ElementsAre(is_finding(FindingKind::AbsentNode, "n6", "", ::testing::SizeIs(4))));
}

TEST_F(Recurrence, ManyCablesOfOneLeafOrOneSubnetManagerConvictNothing) {
  EXPECT_THAT(repeat(4, {{kDead, {FaultKind::Dead, "n7", 2}, {FaultKind::Slow, "n8", 2}}}),
              IsEmpty());
  EXPECT_THAT(repeat(4, {{{FaultKind::Inactive, "n1", 0},
                          {FaultKind::Inactive, "n6", 1},
                          {FaultKind::Inactive, "n11", 2}}}),
              IsEmpty());
}

TEST_F(Recurrence, ASharedCauseDoesNotClearACablesOwnRecord) {
  repeat(3, {{kDead}});
  EXPECT_THAT(
      repeat(1, {{{FaultKind::MissingLeaf, "n6", 2}}}),
      ElementsAre(is_finding(FindingKind::RecurringFault, "n6", "mlx5_2", ::testing::SizeIs(3))));
}

TEST_F(Recurrence, WorkUnderAMarkOrInMaintenanceConvictsNothing) {
  marks.ports = {{"n6", "mlx5_2"}};
  EXPECT_THAT(repeat(4, {{kDead}}), IsEmpty());
  marks.ports.clear();
  circumstance = Circumstance::Maintenance;
  EXPECT_THAT(repeat(4, {{kDead}}), IsEmpty());
}

TEST_F(Recurrence, AMarkTakesOverTheRecord) {
  repeat(3, {{kDead}});
  apply_marks({.ports = {{"n6", "mlx5_2"}}}, map);
  EXPECT_THAT(map.findings, ElementsAre(is_finding(FindingKind::MarkedPort, "n6", "mlx5_2",
                                                   ::testing::SizeIs(3))));
}

TEST_F(Recurrence, ARepairStartsOnlyItsOwnRecordAfresh) {
  const Fault other{FaultKind::Dead, "n12", 0};
  ASSERT_EQ(repeat(3, {{kDead, other}}).size(), 2U);
  marks.repairs = {{.node = "n6", .hca = "mlx5_2", .remark = {.at = now}}};
  EXPECT_THAT(repeat(2, {{kDead}}), ElementsAre(Field(&Finding::node, "n12")));
  EXPECT_EQ(repeat(1, {{kDead}}).size(), 2U);
}

}  // namespace
}  // namespace railyard
