#include "daemon/railyardd/fault_news.h"

#include <gmock/gmock.h>

namespace railyard {
namespace {

constexpr std::int64_t kJobStart = 10'000;
constexpr std::int64_t kWindow = 900;

/// Its times count from the job's start.
FaultRecord at_port(FindingKind kind, std::int64_t from, std::optional<std::int64_t> to = {},
                    RailMask rails = 1) {
  return {.id = to_string(kind),
          .finding = {.kind = kind, .node = "n1"},
          .first_seen = kJobStart + from,
          .cleared_at = to ? kJobStart + *to : 0,
          .exposure = Exposure::Port,
          .hosts = "n1",
          .rails = rails};
}

FaultRecord lost_uplinks(const char* leaf, std::size_t cables, std::int64_t from) {
  return {.finding = {.kind = FindingKind::LostUplinks,
                      .switch_name = leaf,
                      .cables = std::vector<LostCable>(cables, {.peer = "spine1"})},
          .first_seen = kJobStart + from,
          .exposure = Exposure::Uplinks,
          .hosts = "n[1-4]",
          .rails = 1};
}

bool is_news_after(const FaultRecord& earlier, const FaultRecord& later) {
  const std::vector<const FaultRecord*> met{&earlier, &later};
  return !news_to({.start = kJobStart}, met, {&later}, kWindow).empty();
}

TEST(FaultNews, ACableThatWasToldIsNotToldAgainHoweverItFails) {
  const FaultRecord errors = at_port(FindingKind::LinkErrors, 10, 20);
  EXPECT_FALSE(is_news_after(errors, at_port(FindingKind::MissingRail, 5000)));
  EXPECT_TRUE(is_news_after(errors, at_port(FindingKind::MissingRail, 30, {}, 2)));
}

TEST(FaultNews, AFaultThatTheJobStartedWithIsNewsOnlyWhenWorseOrLongGone) {
  const FaultRecord down = at_port(FindingKind::MissingRail, -50, 100);
  EXPECT_FALSE(is_news_after(down, at_port(FindingKind::FlappingLink, 999)));
  EXPECT_TRUE(is_news_after(down, at_port(FindingKind::MissingRail, 1000)));
  EXPECT_TRUE(is_news_after(at_port(FindingKind::SlowLink, -50, 100),
                            at_port(FindingKind::MissingRail, 100)));
  EXPECT_TRUE(is_news_after(lost_uplinks("leaf1", 1, -50), lost_uplinks("leaf1", 2, 10)));
  EXPECT_FALSE(is_news_after(lost_uplinks("leaf1", 2, -50), lost_uplinks("leaf1", 1, 10)));
}

TEST(FaultNews, AFaultInsideANodeHidesNoneOfItsCables) {
  for (const FindingKind kind : {FindingKind::NvlinkDegraded, FindingKind::AcsRedirect}) {
    EXPECT_TRUE(is_news_after(at_port(kind, 10, {}, 0xff), at_port(FindingKind::MissingRail, 20)));
  }
}

TEST(FaultNews, ADeadSpineCoversTheUplinksToItAndOneLeafNotAnother) {
  const FaultRecord spine{.finding = {.kind = FindingKind::MissingSwitch, .switch_name = "spine1"},
                          .first_seen = kJobStart + 10,
                          .exposure = Exposure::Spines,
                          .hosts = "n[1-8]",
                          .rails = 1};
  EXPECT_FALSE(is_news_after(spine, lost_uplinks("leaf1", 1, 20)));
  EXPECT_TRUE(is_news_after(lost_uplinks("leaf1", 1, -50), spine));
  EXPECT_TRUE(is_news_after(lost_uplinks("leaf1", 1, 10), lost_uplinks("leaf2", 1, 20)));
}

TEST(FaultNews, AFindingThatComesBackWithinTheWindowIsNotNewToTheProgram) {
  const FaultLog log{
      at_port(FindingKind::MissingRail, 0, 10), at_port(FindingKind::SlowLink, 10, 20),
      at_port(FindingKind::MissingRail, 909, 1000), at_port(FindingKind::MissingRail, 1900)};
  std::vector<bool> back;
  for (const FaultRecord& fault : log) back.push_back(has_come_back(fault, log, kWindow));
  EXPECT_THAT(back, ::testing::ElementsAre(false, false, true, false));
}

}  // namespace
}  // namespace railyard
