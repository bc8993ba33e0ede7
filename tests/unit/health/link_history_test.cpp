#include <gmock/gmock.h>

#include "topo/health/cable_history.h"
#include "topo/infer/infer.h"
#include "topo/model/map_queries.h"
#include "topo/sim/generate.h"

namespace railyard {
namespace {

using ::testing::HasSubstr;
using ::testing::IsEmpty;

// Four groups of four nodes on four rails.
Cabling fabric_with(std::vector<Fault> faults = {}) {
  return generate({.groups = 4, .nodes_per_group = 4, .rails = 4, .faults = std::move(faults)})
      .fabric;
}

// Scans at the given times, as railyardd makes them.
class WatchedFabric {
 public:
  WatchedFabric() { scan(0); }

  const RailMap& scan(std::int64_t now, std::vector<Fault> faults = {}) {
    Cabling fabric = fabric_with(std::move(faults));
    const InferInput input{.previous = map.nodes.empty() ? nullptr : &map};
    recall_cables(fabric, input);
    record_scan(histories, fabric, now, flaps, errors);
    map = infer_map(fabric, input);
    report_cables(map, histories, now, errors);
    return map;
  }

  const RailPort& port(const std::string& node, std::size_t rail) const {
    return map.at(NodeIndex(map).find(node).value()).ports.at(rail);
  }

  CableHistory& cable_of(const std::string& node, std::size_t rail) {
    const Guid guid = port(node, rail).guid;
    for (auto& [cable, history] : histories) {
      if (cable[0].port_guid == guid || cable[1].port_guid == guid) return history;
    }
    throw std::logic_error("no such cable");
  }

  FlapSettings flaps{.limit = 3, .window_seconds = 100};
  ErrorSettings errors{.limits = {100, 10, 3, 100, 100, 1, 1}, .window_seconds = 100};
  CableHistories histories;
  RailMap map;
};

const Fault kPulled{FaultKind::Dead, "n6", 2};

TEST(FlapDamping, BelievesTheFirstRepairsAtOnce) {
  WatchedFabric watched;
  for (const std::int64_t now : {10, 30}) {
    watched.scan(now, {kPulled});
    EXPECT_EQ(watched.port("n6", 2).health, Health::Down);
    EXPECT_THAT(watched.scan(now + 10).findings, IsEmpty());
  }
}

TEST(FlapDamping, HoldsTheMapStillUntilAWindowPassesWithoutALoss) {
  WatchedFabric watched;
  for (const std::int64_t now : {10, 30}) {
    watched.scan(now, {kPulled});
    watched.scan(now + 10);
  }
  const RailMap damped = watched.scan(50, {kPulled});
  ASSERT_EQ(damped.findings.size(), 1U);
  EXPECT_EQ(damped.findings[0].kind, FindingKind::FlappingLink);
  EXPECT_EQ(damped.findings[0].node, "n6");
  EXPECT_EQ(damped.findings[0].hca, "mlx5_2");
  EXPECT_TRUE(watched.scan(60) == damped);
  EXPECT_TRUE(watched.scan(145, {kPulled}) == damped);
  EXPECT_TRUE(watched.scan(244) == damped);
  EXPECT_THAT(watched.scan(245).findings, IsEmpty());
  EXPECT_EQ(watched.port("n6", 2).health, Health::Ok);
}

TEST(FlapDamping, IgnoresLossesThatAreFarApartOrWhenTurnedOff) {
  for (const auto& [limit, gap] : {std::pair{3U, 50}, std::pair{0U, 2}}) {
    WatchedFabric watched;
    watched.flaps.limit = limit;
    for (std::int64_t now = gap; now <= 5 * gap; now += gap) {
      watched.scan(now, {kPulled});
      EXPECT_THAT(watched.scan(now + 1).findings, IsEmpty());
    }
  }
}

TEST(FlapDamping, GivesOneFindingForOneCause) {
  std::vector<Fault> whole_node;
  for (std::uint32_t rail = 0; rail < 4; ++rail)
    whole_node.push_back({FaultKind::Dead, "n6", rail});
  const std::vector<Fault> causes[] = {whole_node,
                                       {{FaultKind::Inactive, "n6", 1}},
                                       {{FaultKind::LostUplink, "n6", 1}},
                                       {{FaultKind::MissingLeaf, "n6", 1}}};
  for (const std::vector<Fault>& faults : causes) {
    SCOPED_TRACE(static_cast<int>(faults[0].kind));
    WatchedFabric watched;
    for (const std::int64_t now : {10, 30, 50}) {
      watched.scan(now, faults);
      watched.scan(now + 10);
    }
    ASSERT_EQ(watched.map.findings.size(), 1U) << watched.map.findings.at(0).message;
    EXPECT_EQ(watched.map.findings[0].kind, FindingKind::FlappingLink);
  }
}

TEST(CounterTrends, JudgesRisesAndNotTotals) {
  struct Case {
    const char* name;
    std::vector<std::pair<std::int64_t, std::uint32_t>> symbol_errors;
    bool rising;
  };
  const Case cases[] = {
      {"old errors", {{1, 5000}, {2, 5000}}, false},
      {"just below the limit", {{1, 5000}, {2, 5099}}, false},
      {"at the limit", {{1, 5000}, {2, 5100}}, true},
      {"small rises add up", {{1, 0}, {2, 40}, {3, 80}, {4, 120}}, true},
      {"but not beyond the window", {{1, 0}, {2, 60}, {102, 120}}, false},
      {"a reset is no rise", {{1, 5000}, {2, 0}, {3, 7}}, false},
      {"errors since a reset count", {{1, 5000}, {2, 150}}, true},
      {"a reset hides no earlier rise", {{1, 0}, {2, 60}, {3, 50}}, true},
      {"rising into saturation", {{1, 60000}, {2, 65535}}, true},
      {"quiet for less than a window", {{1, 0}, {2, 500}, {101, 500}}, true},
      {"quiet for a window", {{1, 0}, {2, 500}, {102, 500}}, false},
  };
  for (const Case& each : cases) {
    CounterTrend trend;
    for (const auto& [now, count] : each.symbol_errors) {
      record_reading(trend, {{count}}, now, {.window_seconds = 100});
    }
    EXPECT_EQ(trend.rising_until[0] > each.symbol_errors.back().first, each.rising) << each.name;
  }
}

TEST(CounterTrends, GivesOneFindingForBothEndsAndClearsIt) {
  WatchedFabric watched;
  auto& [one_end, other_end] = watched.cable_of("n6", 2).trends;
  for (CounterTrend* trend : {&one_end, &other_end}) record_reading(*trend, {}, 1, watched.errors);
  record_reading(one_end, {{500, 0, 0, 0, 0}}, 2, watched.errors);
  record_reading(other_end, {{500, 0, 3, 0, 0}}, 2, watched.errors);
  ASSERT_EQ(watched.scan(3).findings.size(), 1U);
  EXPECT_THAT(watched.map.findings[0].message,
              HasSubstr("symbol errors and link downs are rising on the link between n6 mlx5_2"));
  EXPECT_EQ(watched.map.findings[0].port, watched.port("n6", 2).leaf_port);
  EXPECT_EQ(watched.port("n6", 2).health, Health::Errors);

  watched.scan(4, {{FaultKind::Slow, "n6", 2}});
  EXPECT_EQ(watched.port("n6", 2).health, Health::Slow);
  EXPECT_THAT(watched.scan(102).findings, IsEmpty());
}

TEST(CounterTrends, DoesNotCountWhatALinkGatheredWhileItWasDown) {
  WatchedFabric watched;
  CounterTrend& trend = watched.cable_of("n6", 2).trends[0];
  record_reading(trend, {}, 1, watched.errors);
  watched.scan(2, {kPulled});
  watched.scan(3);
  record_reading(trend, {{9000, 20, 1, 0, 700}}, 3, watched.errors);
  EXPECT_THAT(watched.scan(4).findings, IsEmpty());
}

TEST(CounterTrends, ReportsASaturatedCounterWithoutBlamingTheLink) {
  WatchedFabric watched;
  record_reading(watched.cable_of("n6", 2).trends[1], {{0, 255}}, 1, watched.errors);
  ASSERT_EQ(watched.scan(2).findings.size(), 1U);
  EXPECT_EQ(watched.map.findings[0].kind, FindingKind::SaturatedCounter);
  EXPECT_EQ(watched.port("n6", 2).health, Health::Ok);
  watched.errors.limits[index_of(ErrorCounter::LinkRecoveries)] = 0;
  EXPECT_THAT(watched.scan(3).findings, IsEmpty());
}

TEST(CounterTrends, ACounterThatRoseToItsMaximumKeepsTheLinkMarkedUntilItIsReset) {
  for (const std::uint64_t before : {0, 65500}) {
    WatchedFabric watched;
    const auto read = [&](std::uint64_t count, std::int64_t now) {
      record_reading(watched.cable_of("n6", 2).trends[0], {{count}}, now, watched.errors);
      watched.scan(now);
      return watched.port("n6", 2).health;
    };
    EXPECT_EQ(read(before, 1), Health::Ok);
    EXPECT_EQ(read(65535, 2), Health::Errors);
    EXPECT_EQ(read(65535, 1000), Health::Errors);
    EXPECT_THAT(watched.map.findings.at(0).message, HasSubstr("perfquery -R"));
    watched.scan(1001, {kPulled});
    watched.scan(2000, {kPulled});
    watched.scan(2001);
    EXPECT_EQ(read(65535, 2002), Health::Errors);
    EXPECT_EQ(read(0, 2003), Health::Ok);
  }
}

TEST(CounterTrends, DiscardsHaveTheirOwnFindingAndLeaveTheHealthAlone) {
  WatchedFabric watched;
  CounterTrend& trend = watched.cable_of("n6", 2).trends[0];
  record_reading(trend, {}, 1, watched.errors);
  record_reading(trend, {{0, 0, 0, 0, 65535}}, 2, watched.errors);
  ASSERT_EQ(watched.scan(3).findings.size(), 1U);
  EXPECT_EQ(watched.map.findings[0].kind, FindingKind::TransmitDiscards);
  EXPECT_EQ(watched.port("n6", 2).health, Health::Ok);
  record_reading(trend, {{0, 0, 0, 0, 65535, 0, 1}}, 4, watched.errors);
  EXPECT_EQ(watched.scan(5).findings.size(), 2U);
  EXPECT_EQ(watched.port("n6", 2).health, Health::Errors);
  EXPECT_EQ(watched.scan(200).findings.at(0).kind, FindingKind::SaturatedCounter);
  EXPECT_EQ(watched.port("n6", 2).health, Health::Ok);
}

TEST(CounterTrends, WideCountersStartFromTheirOwnBaselineAndNeverSaturate) {
  WatchedFabric watched;
  CounterTrend& trend = watched.cable_of("n6", 2).trends[0];
  record_reading(trend, {{7}}, 1, watched.errors);
  record_reading(trend, {{1ULL << 40, 255}, true}, 2, watched.errors);
  EXPECT_THAT(watched.scan(3).findings, IsEmpty());
  record_reading(trend, {{(1ULL << 40) + (1ULL << 32), 255}, true}, 4, watched.errors);
  watched.scan(5);
  EXPECT_EQ(watched.port("n6", 2).health, Health::Errors);
}

TEST(CounterTrends, ACounterThatAStoredReadingLacksStartsWithABaseline) {
  CounterTrend trend{CounterReading{{0, 0, 0, 0, 0, kUnreadCount, kUnreadCount}}};
  record_reading(trend, {{0, 0, 0, 0, 0, 3, 15}}, 1, {});
  EXPECT_THAT(trend.rises, IsEmpty());
}

TEST(HoldBack, MeasuresOnlyNewLosses) {
  const Cabling sound = fabric_with();
  std::size_t ends = 0;
  for (const Device& device : sound.devices) ends += device.ports.size();
  const RailMap map = infer_map(sound);
  EXPECT_EQ(lost_percent(map, sound), 0);
  EXPECT_EQ(lost_percent(map, Cabling{}), 100);
  for (const FaultKind kind : {FaultKind::Dead, FaultKind::Inactive, FaultKind::LostUplink}) {
    EXPECT_DOUBLE_EQ(lost_percent(map, fabric_with({{kind, "n6", 2}})), 200.0 / ends);
  }
  Cabling unmanaged = sound;
  for (Device& device : unmanaged.devices) {
    for (Port& port : device.ports) port.state = PortState::Init;
  }
  EXPECT_GT(lost_percent(map, unmanaged), HoldBackSettings{}.percent);
  EXPECT_EQ(lost_percent(infer_map(unmanaged, {.previous = &map}), unmanaged), 0);
  const Cabling broken = fabric_with({{FaultKind::MissingLeaf, "n6", 2}});
  EXPECT_EQ(lost_percent(infer_map(broken, {.previous = &map}), broken), 0);
}

TEST(HoldBack, BelievesAGreatLossOnlyWhenScansInARowAgree) {
  const auto verdicts = [](const std::vector<double>& losses) {
    HeldScans held;
    std::string text;
    for (const double lost : losses) text += accept_scan(held, lost, {10, 3}) ? 'y' : 'n';
    return text;
  };
  EXPECT_EQ(verdicts({0, 10}), "yy");
  EXPECT_EQ(verdicts({50, 51, 49}), "nny");
  EXPECT_EQ(verdicts({50, 50, 0, 50, 50}), "nnynn");
  EXPECT_EQ(verdicts({90, 20, 60, 60, 60}), "nnnny");
}

}  // namespace
}  // namespace railyard
