#include "topo/history/traffic_meter.h"

#include <gmock/gmock.h>

#include <random>

#include "tests/support/files.h"
#include "tests/support/maps.h"

namespace railyard {
namespace {

constexpr std::int64_t kMinuteMs = 60'000;

/// Two pods of two groups of four nodes. GPUs 0 and 1 have rail 0, and GPUs 2 and 3 rail 1.
class TrafficMeterTest : public ::testing::Test {
 protected:
  static NodeHolder job(std::uint32_t id, const std::vector<std::uint32_t>& nodes,
                        GpuMask gpus = 0xf) {
    NodeHolder holder{{.id = id, .uid = id, .start = 1, .verdict = "placed"}};
    std::set<std::uint32_t> groups;
    std::set<std::uint32_t> pods;
    for (const std::uint32_t node : nodes) {
      holder.placement.nodes.push_back(NodeId{node});
      holder.placement.gpus.push_back(gpus);
      groups.insert(node / 4);
      pods.insert(node / 8);
    }
    holder.run.nodes = nodes.size();
    holder.placement.cost = {.pair_hops = groups.size() > 1 ? 1.0 : 0.0,
                             .pods = static_cast<std::uint32_t>(pods.size()),
                             .slowdown = 1};
    return holder;
  }

  TrafficCount& counter(std::uint32_t node, std::uint32_t rail) {
    const RailPort& port = map_.nodes[node].ports[rail];
    return counters_[{port.guid, port.hca_port}];
  }

  void send(std::uint32_t node, std::uint32_t rail, std::uint64_t bytes, std::uint64_t waits = 0) {
    TrafficCount& count = counter(node, rail);
    count.sent += bytes;
    count.waits = count.waits.value_or(0) + waits;
  }

  std::vector<JobRecord> sweep() {
    now_ms_ += kMinuteMs;
    for (auto& [key, count] : counters_) {
      count.at_ms = now_ms_;
      record_count(ports_[key], count);
    }
    return charge_runs(runs_, ports_, map_, holders_, now_ms_ / 1000);
  }

  RunTraffic traffic(std::size_t holder) const {
    const auto found = runs_.find(holders_[holder].run.key());
    return found == runs_.end() ? RunTraffic{} : found->second.traffic.value_or(RunTraffic{});
  }

  void SetUp() override {
    for (std::uint32_t node = 0; node < map_.nodes.size(); ++node) {
      for (const std::uint32_t rail : {0, 1}) send(node, rail, 1'000'000'000, 500);
    }
    sweep();
  }

  const RailMap map_ =
      testing::generated_map({.pods = 2, .groups = 2, .nodes_per_group = 4, .rails = 2, .gpus = 4});
  std::map<PortKey, TrafficCount> counters_;
  std::int64_t now_ms_ = 0;
  MeteredPorts ports_;
  MeasuredRuns runs_;
  std::vector<NodeHolder> holders_;
};

TEST_F(TrafficMeterTest, EachJobGetsWhatItsOwnPortsSent) {
  holders_ = {job(1, {0, 1, 4}), job(2, {2, 3}, 0x3), job(3, {2, 3}, 0xc)};
  std::mt19937 random(7);
  std::map<std::pair<std::size_t, std::uint32_t>, std::pair<double, double>> truth;
  for (int round = 0; round < 20; ++round) {
    for (std::uint32_t node = 0; node < 6; ++node) {
      for (const std::uint32_t rail : {0, 1}) {
        const std::uint64_t bytes = random();
        const std::uint64_t waits = random() % 1000;
        send(node, rail, bytes, waits);
        if (node == 5) continue;
        auto& sums = truth[{node == 2 || node == 3 ? 1 + rail : 0, rail}];
        sums.first += static_cast<double>(bytes);
        sums.second += static_cast<double>(waits);
      }
    }
    EXPECT_THAT(sweep(), ::testing::IsEmpty());
  }
  std::map<std::pair<std::size_t, std::uint32_t>, std::pair<double, double>> measured;
  for (std::size_t holder = 0; holder < holders_.size(); ++holder) {
    for (const RailTraffic& rail : traffic(holder).rails) {
      measured[{holder, rail.rail}] = {rail.sent, rail.waiting.ticks};
      EXPECT_EQ(rail.seconds, 20 * 60 * holders_[holder].run.nodes);
    }
  }
  EXPECT_EQ(measured, truth);
  EXPECT_EQ(traffic(0).peers.bytes, (truth[{1, 0}].first + truth[{2, 1}].first));
}

TEST_F(TrafficMeterTest, APortThatTwoJobsHaveIsUnknownToBoth) {
  holders_ = {job(1, {0, 1}, 0xd), job(2, {0}, 0x2)};
  send(0, 0, 5000);
  send(1, 0, 70);
  sweep();
  EXPECT_EQ(traffic(0).rails[0], (RailTraffic{0, 2, 60, 60, 70, 0, {0, 70}}));
  EXPECT_EQ(traffic(0).rails[1].shared_seconds, 0);

  // Slurm no longer says which GPUs it had, but they cannot have been this job's.
  holders_[1].run.end = now_ms_ / 1000 + 30;
  holders_[1].placement.gpus = {0};
  sweep();
  EXPECT_EQ(traffic(0).rails[0].shared_seconds, 120);
  EXPECT_EQ(traffic(0).rails[1].shared_seconds, 0);
  sweep();
  EXPECT_EQ(traffic(0).rails[0].shared_seconds, 120);
}

TEST_F(TrafficMeterTest, WhatWasSentBeforeAJobBeganIsNotItsOwn) {
  holders_ = {job(1, {0, 1})};
  holders_[0].run.start = now_ms_ / 1000 + 30;
  send(0, 0, 5000);
  sweep();
  EXPECT_THAT(runs_, ::testing::IsEmpty());
  send(0, 0, 70);
  sweep();
  EXPECT_EQ(traffic(0).rails[0].sent, 70);
}

TEST_F(TrafficMeterTest, ACounterThatFallsGivesNoFigureForThatTime) {
  holders_ = {job(1, {0, 1})};
  counter(0, 0).sent = 300;
  send(0, 1, 40);
  counter(0, 1).waits = 2;
  sweep();
  EXPECT_EQ(traffic(0).rails[0], (RailTraffic{0, 2, 60}));
  EXPECT_EQ(traffic(0).rails[1], (RailTraffic{1, 2, 120, 0, 40}));
  send(0, 0, 70, 9);
  sweep();
  EXPECT_EQ(traffic(0).rails[0], (RailTraffic{0, 2, 180, 0, 70, 0, {9, 70}}));
}

TEST_F(TrafficMeterTest, SuspectsAreTheJobsThatCrossTheSameUplinks) {
  // Job 2 shares a leaf with job 1, and job 3 only its pod's spines. Job 4 stays on its leaf.
  holders_ = {job(1, {0, 8}), job(2, {1, 4}), job(3, {5, 12}), job(4, {2, 3})};
  for (std::uint32_t node = 0; node < 16; ++node) send(node, 0, 8'000'000 * (node + 1ULL));
  sweep();
  EXPECT_THAT(traffic(0).suspects,
              ::testing::ElementsAre(Suspect{"3", 3, (6 + 13) * 8e6}, Suspect{"2", 2, 2 * 8e6}));
  EXPECT_THAT(traffic(3).suspects, ::testing::IsEmpty());
}

TEST_F(TrafficMeterTest, ARunEndsWhenItsJobEndsOrStartsAgain) {
  holders_ = {job(1, {0, 1}), job(2, {2, 3})};
  sweep();
  holders_[0].run.end = 130;
  holders_[0].run.state = "FAILED";
  holders_[1].run.start = 140;
  const std::vector<JobRecord> ended = sweep();
  ASSERT_EQ(ended.size(), 2U);
  EXPECT_EQ(std::tuple(ended[0].id, ended[0].end, ended[0].state), std::tuple(1U, 130, "FAILED"));
  EXPECT_EQ(std::tuple(ended[1].id, ended[1].start, ended[1].end), std::tuple(2U, 1, 180));
  EXPECT_EQ(parse_job_line(to_job_line(ended[0])), ended[0]);
}

TEST_F(TrafficMeterTest, LoadIsTheBusierDirectionOverTheRate) {
  const double full = gbps(map_.nodes[0].ports[1].rate) * 1e9 / 8 * 60;
  send(0, 1, static_cast<std::uint64_t>(full / 4));
  counter(0, 1).received += static_cast<std::uint64_t>(full / 2);
  counter(0, 0).sent = 0;
  sweep();
  const FabricLoad load = load_of(ports_, map_, now_ms_ / 1000);
  EXPECT_THAT(load.nodes.at(map_.nodes[0].name), ::testing::ElementsAre(std::nullopt, 50));
  EXPECT_THAT(load_of(ports_, map_, now_ms_ / 1000 + 7200).nodes, ::testing::IsEmpty());
}

TEST_F(TrafficMeterTest, ASuccessorGoesOnFromTheSavedCounts) {
  const testing::ScratchDir dir;
  holders_ = {job(1, {0, 1})};
  send(0, 0, 2'000'000, 100);
  sweep();
  save_metered_ports(dir.path() + "/counts", ports_);
  ports_ = read_metered_ports(dir.path() + "/counts");
  send(0, 0, 3'000'000, 50);
  sweep();
  EXPECT_EQ(traffic(0).worst_port, (PortWaiting{map_.nodes[0].name, 0, {150, 5e6}}));
}

TEST_F(TrafficMeterTest, AFewWaitsOfANearlyIdlePortDoNotStandOut) {
  holders_ = {job(1, {0, 1})};
  send(0, 0, 500'000'000'000);
  send(1, 0, 500'000'000'000);
  send(0, 1, 2'000'000, 1000);
  sweep();
  const RunTraffic measured = traffic(0);
  EXPECT_EQ(measured.times_the_rest(measured.worst_port.value_or(PortWaiting{}).waiting, 1), 1);
  EXPECT_EQ(measured.times_the_rest(measured.rails[1].waiting, 2), 1);
}

TEST(TrafficCount, ACounterAtItsMaximumIsUnknown) {
  EXPECT_EQ(traffic_count(UINT64_MAX, 1, 1), std::nullopt);
  EXPECT_EQ(traffic_count(1, UINT32_MAX, 1), std::nullopt);
  const TrafficCount count = traffic_count(3, 5, UINT32_MAX).value_or(TrafficCount{});
  EXPECT_EQ(std::tuple(count.sent, count.received, count.waits),
            std::tuple(12U, 20U, std::optional<std::uint64_t>()));
}

}  // namespace
}  // namespace railyard
