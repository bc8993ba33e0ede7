// The probe's rounds and verdicts against a simulated job whose faults are known.
#include <gmock/gmock.h>

#include <algorithm>
#include <random>
#include <set>

#include "topo/health/probe_rounds.h"

namespace railyard {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::IsEmpty;

constexpr double kCorrupting = -1;

std::string rail_name(std::uint32_t number) { return "rail" + std::to_string(number); }
std::string group_name(std::uint32_t number) { return "g" + std::to_string(number); }
int group_of(const ProbePort& port) { return std::stoi(port.report.group.substr(1)); }

// A part's quality is the share of the full bandwidth that it lets through.
struct SimulatedJob {
  SimulatedJob(const std::vector<std::uint32_t>& group_sizes, std::uint32_t rails = 1) {
    for (std::uint32_t group = 0; group < group_sizes.size(); ++group) {
      for (std::uint32_t i = 0; i < group_sizes[group] * rails; ++i) {
        ports.push_back(
            {{.rail = rail_name(i % rails), .group = group_name(group), .link_gbps = 400}});
      }
    }
    quality.assign(ports.size(), 1);
  }

  double path_quality(const Measurement& pair) const {
    double worst = std::min(quality[pair.port], quality[pair.partner]);
    if (ports[pair.port].report.group == ports[pair.partner].report.group) return worst;
    for (const std::uint32_t end : {pair.port, pair.partner}) {
      const auto uplink = uplink_quality.find({ports[end].report.rail, ports[end].report.group});
      if (uplink != uplink_quality.end()) worst = std::min(worst, uplink->second);
    }
    return worst;
  }

  void measure(std::span<Measurement> round) {
    std::vector<bool> used(ports.size());
    for (Measurement& measurement : round) {
      const std::uint32_t a = measurement.port;
      const std::uint32_t b = measurement.partner;
      ASSERT_TRUE(a != b && !used[a] && !used[b] && ports[a].report.rail == ports[b].report.rail);
      ASSERT_TRUE(ports[a].report.note.empty() && ports[b].report.note.empty());
      used[a] = used[b] = true;
      const double share = path_quality(measurement);
      measurement.delivery = share > 0 ? Delivery::Carried : Delivery::Dead;
      if (share == kCorrupting) measurement.delivery = Delivery::Corrupt;
      measurement.gbps = share * std::uniform_real_distribution(340.0, 390.0)(random);
      if (disturb) disturb(measurement);
    }
    ++rounds;
  }

  void probe() {
    measurements = run_rounds(ports, {}, [&](std::span<Measurement> round) { measure(round); });
    const ProbeReport report = judge_ports(ports, {}, measurements);
    verdicts = report.ports;
    uplinks = report.uplinks;
  }

  Verdict truth(std::uint32_t port) const {
    if (quality[port] == 1) return Verdict::Ok;
    return quality[port] > 0 ? Verdict::Slow : Verdict::Dead;
  }

  void expect_exact_verdicts() const {
    for (std::uint32_t port = 0; port < ports.size(); ++port) {
      if (!ports[port].report.note.empty()) continue;
      ASSERT_EQ(to_string(verdicts[port].verdict), to_string(truth(port))) << "port " << port;
    }
  }

  std::vector<ProbePort> ports;
  std::vector<double> quality;
  std::map<std::pair<std::string, std::string>, double> uplink_quality;
  std::function<void(Measurement&)> disturb;
  std::mt19937 random{7};
  std::uint32_t rounds = 0;
  std::vector<Measurement> measurements;
  std::vector<PortReport> verdicts;
  std::vector<UplinkReport> uplinks;
};

std::vector<std::uint32_t> random_groups(std::uint32_t nodes, std::uint32_t least,
                                         std::mt19937& random) {
  std::vector<std::uint32_t> sizes;
  while (nodes > 0) {
    std::uint32_t size = least + random() % 32;
    if (size + least > nodes) size = nodes;
    sizes.push_back(size);
    nodes -= size;
  }
  return sizes;
}

constexpr std::uint32_t kJobSizes[] = {3, 4, 5, 6, 7, 8, 9, 16, 33, 100, 257, 1024, 4095, 4096};
constexpr double kFaults[] = {0, 0.05, 0.5, kCorrupting};

TEST(ProbePairing, CoversEachPortAndBoundaryInAFewRoundsAtAnySize) {
  std::mt19937 random(1);
  for (const std::uint32_t nodes : kJobSizes) {
    SCOPED_TRACE(nodes);
    const auto groups = random_groups(nodes, 1, random);
    SimulatedJob job(groups, nodes == 4096 ? 8 : 2);
    // Ranks need not follow the groups.
    std::ranges::shuffle(job.ports, random);
    job.probe();
    job.expect_exact_verdicts();
    EXPECT_THAT(job.uplinks, IsEmpty());
    EXPECT_LE(job.rounds, 3U);
    std::set<std::pair<std::string, std::pair<int, int>>> crossed;
    for (const Measurement& measurement : job.measurements) {
      const ProbePort& a = job.ports[measurement.port];
      crossed.emplace(a.report.rail,
                      std::minmax({group_of(a), group_of(job.ports[measurement.partner])}));
    }
    for (const ProbePort& port : job.ports) {
      if (group_of(port) == 0) continue;
      ASSERT_TRUE(crossed.contains({port.report.rail, {group_of(port) - 1, group_of(port)}}));
    }
  }
}

TEST(ProbeVerdict, NamesOneBadPortWhereverItIs) {
  const std::vector<std::vector<std::uint32_t>> shapes = {{3},    {4},    {5},       {8},
                                                          {2, 2}, {2, 3}, {2, 2, 2}, {4, 2, 3}};
  for (const auto& groups : shapes) {
    for (const double fault : kFaults) {
      for (std::size_t port = 0; port < SimulatedJob(groups).ports.size(); ++port) {
        SCOPED_TRACE(::testing::PrintToString(std::tuple(groups, fault, port)));
        SimulatedJob job(groups);
        job.quality[port] = fault;
        job.probe();
        job.expect_exact_verdicts();
        EXPECT_THAT(job.uplinks, IsEmpty());
      }
    }
  }
}

TEST(ProbeVerdict, NamesEveryBadPortAndUplinkOfLargeJobs) {
  std::mt19937 random(2);
  for (const std::uint32_t nodes : {200U, 257U, 1024U, 4095U, 4096U}) {
    SCOPED_TRACE(nodes);
    const auto groups = random_groups(nodes, 8, random);
    SimulatedJob job(groups, 4);
    for (std::size_t port = 0; port < job.ports.size(); ++port) {
      if (random() % 50 == 0) job.quality[port] = kFaults[random() % 4];
      if (random() % 200 == 0) job.ports[port].report.note = "down";
    }
    const std::string cut = group_name(random() % groups.size());
    const std::string thin = group_name(random() % groups.size());
    job.uplink_quality = {{{"rail1", cut}, 0}, {{"rail3", thin}, 0.3}};
    job.probe();
    job.expect_exact_verdicts();
    EXPECT_THAT(job.uplinks, ElementsAre(UplinkReport{"rail1", {cut}, Verdict::Dead},
                                         UplinkReport{"rail3", {thin}, Verdict::Slow}));
    EXPECT_LE(job.rounds, 9U);
  }
}

TEST(ProbeVerdict, NeverBlamesASoundPortNorClearsADeadOneHoweverMuchIsBroken) {
  std::mt19937 random(3);
  for (int trial = 0; trial < 400; ++trial) {
    SCOPED_TRACE(trial);
    std::vector<std::uint32_t> groups(1 + random() % 5);
    for (std::uint32_t& size : groups) size = 1 + random() % 6;
    SimulatedJob job(groups);
    const std::uint32_t percent = random() % 100;
    for (double& quality : job.quality)
      quality = random() % 100 < percent ? kFaults[random() % 4] : 1;
    if (trial % 2 == 0) job.uplink_quality[{"rail0", group_name(random() % groups.size())}] = 0;
    job.probe();
    for (std::uint32_t port = 0; port < job.ports.size(); ++port) {
      const Verdict verdict = job.verdicts[port].verdict;
      ASSERT_TRUE(verdict == job.truth(port) || verdict == Verdict::Inconclusive) << port;
    }
    EXPECT_TRUE(job.uplinks.empty() || !job.uplink_quality.empty());
  }
}

TEST(ProbeVerdict, RetestsASuspectWithAPartnerThatItHasNotMet) {
  SimulatedJob job({8});
  job.quality[3] = 0;
  job.probe();
  std::multiset<std::uint32_t> partners;
  for (const Measurement& pair : job.measurements) {
    if (pair.port == 3 || pair.partner == 3) partners.insert(pair.port + pair.partner - 3);
  }
  EXPECT_EQ(partners.size(), 4U);
  EXPECT_EQ(std::set(partners.begin(), partners.end()).size(), 4U);
}

TEST(ProbeVerdict, SaysWhyItCannotTell) {
  const auto doubts = [](const std::vector<std::uint32_t>& groups, std::vector<double> quality) {
    SimulatedJob job(groups);
    job.quality = std::move(quality);
    job.probe();
    std::vector<Doubt> found;
    for (const PortReport& verdict : job.verdicts) found.push_back(verdict.doubt);
    return found;
  };
  EXPECT_THAT(doubts({1}, {1}), ElementsAre(Doubt::NoPartner));
  EXPECT_THAT(doubts({2}, {1, 0}), Each(Doubt::EitherEnd));
  EXPECT_THAT(doubts({3}, {0, 1, 0}), Each(Doubt::WholeRail));
  EXPECT_THAT(doubts({2, 1}, {1, 1, 0}),
              ElementsAre(Doubt::None, Doubt::None, Doubt::PortOrUplink));
}

TEST(ProbeVerdict, WithTwoGroupsTheFaultLiesBetweenThem) {
  SimulatedJob job({3, 3});
  job.uplink_quality[{"rail0", "g1"}] = 0;
  job.probe();
  job.expect_exact_verdicts();
  EXPECT_THAT(job.uplinks, ElementsAre(UplinkReport{"rail0", {"g0", "g1"}, Verdict::Dead}));
}

TEST(ProbeVerdict, PeersThatAgreeAreStillSlowAgainstTheirLinkRate) {
  SimulatedJob job({4});
  job.quality.assign(4, 0.3);
  job.probe();
  EXPECT_THAT(job.verdicts, Each(Field(&PortReport::note, ::testing::StartsWith("slow"))));

  for (ProbePort& port : job.ports) port.report.link_gbps = 0;
  job.probe();
  EXPECT_THAT(job.verdicts, Each(Field(&PortReport::verdict, Verdict::Ok)));
}

TEST(ProbeVerdict, ARailOfSlowerLinksIsNoFault) {
  SimulatedJob job({4}, 2);
  for (std::size_t port = 1; port < 8; port += 2) {
    job.ports[port].report.link_gbps = 100;
    job.quality[port] = 0.25;
  }
  job.probe();
  EXPECT_THAT(job.verdicts, Each(Field(&PortReport::verdict, Verdict::Ok)));
}

TEST(ProbeVerdict, APortIsNotBlamedForWhatItsPcieLinkCannotCarry) {
  SimulatedJob xdr({4});
  for (ProbePort& port : xdr.ports) port.report = {.link_gbps = 800, .pcie_gbps = 504};
  xdr.probe();
  EXPECT_THAT(xdr.verdicts, Each(Field(&PortReport::verdict, Verdict::Ok)));

  // Ports 0 and 1 are in older slots, and the second of them has also lost half its lanes.
  SimulatedJob mixed({8});
  for (ProbePort& port : mixed.ports) port.report.pcie_gbps = 504;
  mixed.ports[0].report.pcie_gbps = mixed.ports[1].report.pcie_gbps = 252;
  mixed.quality[0] = 0.6;
  mixed.quality[1] = 0.3;
  mixed.probe();
  EXPECT_EQ(mixed.verdicts[0].verdict, Verdict::Ok);
  EXPECT_EQ(mixed.verdicts[1].verdict, Verdict::Slow);
}

TEST(ProbeVerdict, AMadeUpPcieSpeedHidesNoSlowPort) {
  SimulatedJob job({8});
  for (ProbePort& port : job.ports) port.report.pcie_gbps = 2;
  job.quality[3] = 0.5;
  job.probe();
  job.expect_exact_verdicts();
}

TEST(ProbeVerdict, APortThatIsTestedAcrossSocketsHasALowerBar) {
  SimulatedJob job({8});
  job.ports[0].unbound = job.ports[1].unbound = true;
  job.quality[0] = 0.5;
  job.quality[1] = 0.2;
  job.probe();
  EXPECT_EQ(job.verdicts[0].verdict, Verdict::Ok);
  EXPECT_EQ(job.verdicts[1].verdict, Verdict::Slow);
}

TEST(ProbeVerdict, APassingDisturbanceRaisesNoAlarm) {
  SimulatedJob job(std::vector<std::uint32_t>(32, 32), 2);
  job.disturb = [&](Measurement& measurement) {
    if (!measurement.retest && job.random() % 5 == 0) measurement.gbps /= 10;
  };
  job.probe();
  job.expect_exact_verdicts();
  EXPECT_THAT(job.uplinks, IsEmpty());
}

TEST(ProbeVerdict, WrongBytesAreReportedEvenOnce) {
  SimulatedJob job({6});
  job.disturb = [](Measurement& measurement) {
    if (measurement.port == 2 && measurement.partner == 3) measurement.delivery = Delivery::Corrupt;
  };
  job.probe();
  for (std::uint32_t port = 0; port < 6; ++port) {
    EXPECT_EQ(job.verdicts[port].doubt, port == 2 || port == 3 ? Doubt::Unconfirmed : Doubt::None);
  }
}

TEST(RetestRequest, KeepsTheUsersCommentAndReplacesAnEarlierRequest) {
  const RetestRequest request{{"n3", "n5"}, 1700000000, 1};
  const std::string word = "railyard:retest=n3,n5;at=1700000000;requeues=1";
  EXPECT_EQ(with_retest_request("", request), word);
  EXPECT_EQ(with_retest_request("run 7", request), "run 7 " + word);
  EXPECT_EQ(with_retest_request("a railyard:retest=n1;at=5 b", request), "a " + word + " b");
  EXPECT_EQ(find_retest_request("a " + word + ";later=field b"), request);
}

TEST(RetestRequest, IgnoresWhatIsMalformedAndBoundsTheRest) {
  for (const char* comment : {"", "(null)", "railyard:retest=", "railyard:retest=;at=5",
                              "railyard:retest=n1", "railyard:retest=n1;at=soon"}) {
    EXPECT_EQ(find_retest_request(comment), std::nullopt) << comment;
  }
  std::string many = "railyard:retest=n[1-999999]";
  for (int i = 0; i < 100; ++i) many += ",n1";
  EXPECT_EQ(find_retest_request(many + ";at=5")->nodes.size(), kMaxRequestedNodes);
}

}  // namespace
}  // namespace railyard
