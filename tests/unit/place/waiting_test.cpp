#include "topo/place/waiting.h"

#include <gmock/gmock.h>

#include "tests/support/clusters.h"

namespace railyard::testing {
namespace {

using ::testing::ElementsAre;

/// Two groups of two nodes. n1 and n3 are busy, so a job of two nodes would save one hop by
/// waiting.
class Waiting : public ::testing::Test {
 protected:
  static constexpr Seconds kNow = 10'000;

  Waiting() {
    busy(1, 600);
    busy(3, 900);
    request.now = kNow;
    request.time_limit = 2000;
  }
  void busy(std::uint32_t node, Seconds seconds, GpuMask free = 0) {
    states[node].free_gpus = free;
    states[node].usable = free != 0;
    states[node].busy_until = std::min(kNow + seconds, kForever);
  }
  bool waits(const WaitBounds& bounds = {}) {
    Placer placer(map);
    Placement available = placed(placer, request, states);
    EXPECT_FALSE(available.nodes.empty());
    const auto planned = plan_wait(placer, settings, bounds, {request, states}, available);
    wait = planned.value_or(Wait{});
    return planned.has_value();
  }
  bool waits_since(Seconds since) { return waits({.clock = {.since = since}}); }

  RailMap map = tree_map({{2, 2}});
  std::vector<NodeState> states = idle_states(map);
  Request request = job(2);
  PlaceSettings settings{.max_wait = 5000, .wait_factor = 0.5};
  Wait wait;
};

TEST_F(Waiting, AJobWaitsForTheFirstBetterPlacement) {
  ASSERT_TRUE(waits());
  EXPECT_THAT(numbers(wait.awaited), ElementsAre(0, 1));
  EXPECT_EQ(wait.expected, kNow + 600);
  EXPECT_EQ(wait.clock.deadline, kNow + 3000);
}

TEST_F(Waiting, NotForOneThatComesLaterThanTheGainIsWorth) {
  request.time_limit = 1198;
  EXPECT_FALSE(waits());
}

TEST_F(Waiting, NotWithoutATimeLimit) {
  request.time_limit = kForever;
  EXPECT_FALSE(waits());
}

TEST_F(Waiting, NotForWhatIsDueAfterBackfillsWindow) {
  EXPECT_TRUE(waits({.window = 600}));
  EXPECT_FALSE(waits({.window = 599}));
}

TEST_F(Waiting, LikelyEndsCountInPlaceOfTimeLimits) {
  busy(1, 5000), busy(3, 5000);
  const std::vector<Seconds> ends{0, kNow + 900, 0, kNow + 300};
  ASSERT_TRUE(waits({.likely_ends = ends}));
  EXPECT_THAT(numbers(wait.awaited), ElementsAre(2, 3));
  EXPECT_EQ(wait.expected, kNow + 300);
}

TEST_F(Waiting, AJobKeepsTheFreePlannedNodesAndThoseThatItKeptBefore) {
  map = tree_map({{2, 1, 1, 1}});
  states = idle_states(map);
  busy(1, 600);
  for (const std::uint32_t spare : {2, 3, 4}) {
    const std::vector<NodeId> kept{NodeId{0}, NodeId{spare}};
    ASSERT_TRUE(waits({.clock = {kNow, kNow + 700}, .kept = kept}));
    EXPECT_EQ(wait.kept.nodes, kept);
    EXPECT_EQ(wait.clock.deadline, kNow + 700);
  }
}

TEST_F(Waiting, NotWhereItWouldDelayAJobThatIsAheadOfIt) {
  busy(3, kForever);
  // n0 and n1 are awaited from kNow + 600, and n2 is kept until then.
  for (const std::size_t node : {0, 1, 2}) {
    std::vector<Seconds> last_starts(4, kForever);
    last_starts[node] = kNow + 600;
    EXPECT_TRUE(waits({.last_starts = last_starts})) << node;
    --last_starts[node];
    EXPECT_FALSE(waits({.last_starts = last_starts})) << node;
  }
}

TEST_F(Waiting, ForAnEarlierPlacementWhereALaterOneWouldDelayAnotherJob) {
  const std::vector<Seconds> last_starts{kNow + 700, kNow + 700, kNow + 700, kForever};
  ASSERT_TRUE(waits({.last_starts = last_starts}));
  EXPECT_EQ(wait.expected, kNow + 600);
}

TEST_F(Waiting, NotPastTheCap) {
  request.time_limit = 1'000'000;
  ASSERT_TRUE(waits());
  EXPECT_EQ(wait.clock.deadline, kNow + 5000);
  for (const Seconds cap : {599, 0}) {
    settings.max_wait = cap;
    EXPECT_FALSE(waits());
  }
}

TEST_F(Waiting, NotForNodesWithNoKnownEndOrThatItMayNotHave) {
  busy(1, kForever);
  states[3].eligible = false;
  EXPECT_FALSE(waits());
}

TEST_F(Waiting, TheTimeAlreadyWaitedCountsTowardTheDeadline) {
  EXPECT_TRUE(waits_since(kNow - 2400));
  EXPECT_FALSE(waits_since(kNow - 2401));
  busy(1, -50);
  EXPECT_TRUE(waits_since(kNow - 2999));
  EXPECT_FALSE(waits_since(kNow - 3000));
}

TEST_F(Waiting, AClockThatWasSetBackDoesNotLengthenTheWait) {
  ASSERT_TRUE(waits_since(kNow + 99'999));
  EXPECT_EQ(wait.clock.deadline, kNow + 3000);
}

TEST_F(Waiting, ASmallerGainIsTakenWhenTheLargerComesTooLate) {
  map = tree_map({{3, 1}, {1}, {1}});
  states = idle_states(map);
  request = {.min_nodes = 3, .max_nodes = 3, .now = kNow, .time_limit = 600};
  // Three hops now; 7/3 with n3; 2 with n1; 2/3 with both; none with n2 too.
  busy(3, 100), busy(1, 800), busy(2, 5000);
  ASSERT_TRUE(waits());
  EXPECT_EQ(wait.expected, kNow + 100);
  EXPECT_DOUBLE_EQ(wait.awaited.cost.pair_hops, 7.0 / 3);
}

TEST_F(Waiting, ForThePlacementThatSavesMostBeyondItsWait) {
  map = tree_map({{3, 1}, {1}, {1}});
  states = idle_states(map);
  request = {.min_nodes = 3, .max_nodes = 3, .now = kNow, .time_limit = 3000};
  // A hop is worth 1,500 s. n3 and n1 save 7/3 of the three hops, and n2 the rest.
  busy(3, 100), busy(1, 800), busy(2, 1810);
  ASSERT_TRUE(waits());
  EXPECT_EQ(wait.expected, kNow + 800);
  busy(2, 1790);
  ASSERT_TRUE(waits());
  EXPECT_EQ(wait.expected, kNow + 1790);
}

TEST_F(Waiting, AlignmentAndHealthAreWorthWaitingFor) {
  states[2].usable = states[2].eligible = false;
  request.gpus_per_node = 4;
  busy(0, kForever, 0x0f), busy(1, 600, 0xf0);
  ASSERT_TRUE(waits());
  EXPECT_THAT(wait.awaited.gpus, ElementsAre(0x0f, 0x0f));

  states = idle_states(map);
  busy(2, 2500), busy(3, 2500);
  request.gpus_per_node = kAllGpus;
  map.nodes[0].ports[0].health = Health::Slow;
  ASSERT_TRUE(waits());
  EXPECT_THAT(numbers(wait.awaited), ElementsAre(2, 3));
}

TEST_F(Waiting, ByDefaultAHopIsWorthThreeThousandthsOfTheRunTime) {
  settings = {};
  request.time_limit = 200'400;
  EXPECT_TRUE(waits());
  EXPECT_FALSE(waits({.used_share = 0.99}));
  request.time_limit = 199'000;
  EXPECT_FALSE(waits());
}

TEST_F(Waiting, TheDeadlineIsTheMostThatTheJobCouldSaveInItsWholeLimit) {
  settings = {};
  request.time_limit = 1'000'100;
  ASSERT_TRUE(waits({.used_share = 0.25}));
  EXPECT_EQ(wait.clock.deadline, kNow + 3000);
}

TEST_F(Waiting, ByDefaultASoundRailIsWorthWhatTheSickOneWouldCost) {
  settings = {};
  states = idle_states(map);
  busy(2, 600), busy(3, 600);
  // The other seven rails carry its traffic, in a fifth of the job's time.
  map.nodes[0].ports[0].health = Health::Dead;
  request.time_limit = 600 * 7 * 5 + 50;
  EXPECT_TRUE(waits());
  request.time_limit -= 100;
  EXPECT_FALSE(waits());
}

TEST(EndGuess, KnowsTheShareOfTheirLimitsThatJobsUse) {
  EndGuess guess;
  EXPECT_EQ(guess.used_share(), 1);
  for (Seconds ran = 1000; ran <= 3000; ran += 10) guess.learn(ran, 8000);
  EXPECT_NEAR(guess.used_share(), 0.25, 0.01);
}

TEST(IdleCap, HoldsOnlyWhereASiteSetsIt) {
  EXPECT_TRUE(within_idle_cap({}, 128, 128));
  EXPECT_TRUE(within_idle_cap({.max_idle_percent = 25}, 32, 128));
  EXPECT_FALSE(within_idle_cap({.max_idle_percent = 25}, 33, 128));
  EXPECT_FALSE(within_idle_cap({.max_idle_percent = 0}, 0, 128));
}

TEST(EndGuess, GoesByTheJobsThatGotAsFarIntoTheirLimits) {
  EndGuess guess;
  for (int job = 0; job < 1000; ++job) guess.learn(10, 6400);
  EXPECT_EQ(guess.likely_end(0, 6400, 5), 6400) << "jobs that fail at once teach nothing";
  for (int job = 0; job < 100; ++job) guess.learn(1550, 6400);
  for (int job = 0; job < 25; ++job) guess.learn(4750, 6400);
  EXPECT_EQ(guess.likely_end(0, 6400, 5), 1600);
  EXPECT_EQ(guess.likely_end(1000, 65'000, 2000), 17'000);
  EXPECT_EQ(guess.likely_end(0, 6400, 2000), 4800);
  EXPECT_EQ(guess.likely_end(0, 6400, 5000), 6400);
  EXPECT_EQ(guess.likely_end(0, kForever, 5), kForever);
  for (int job = 0; job < 170; ++job) guess.learn(6400, 6400);
  EXPECT_EQ(guess.likely_end(0, 6400, 5), 1600) << "100 of 295 are over a third";
  for (int job = 0; job < 10; ++job) guess.learn(6400, 6400);
  EXPECT_EQ(guess.likely_end(0, 6400, 5), 4800);
  for (int job = 0; job < 8000; ++job) guess.learn(6400, 6400);
  EXPECT_EQ(guess.likely_end(0, 6400, 5), 6400);
}

}  // namespace
}  // namespace railyard::testing
