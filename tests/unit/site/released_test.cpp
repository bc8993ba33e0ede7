// What release 1b01b17 stored opens whole. tests/released has the files, and the tests that run
// programs.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include "topo/base/file.h"
#include "topo/base/strings.h"
#include "topo/json/json.h"
#include "topo/site/explanation.h"
#include "topo/store/controller_status.h"
#include "topo/store/daemon_memory.h"
#include "topo/store/daemon_status.h"
#include "topo/store/inventory_json.h"
#include "topo/store/probe_json.h"
#include "topo/store/retest_records.h"

namespace railyard {
namespace {

std::string released(const std::string& name) { return "tests/released/1b01b17/" + name; }

/// Objects may gain members and a later version; all else stays.
void expect_holds(const Json::Value& now, const Json::Value& old, const std::string& where) {
  if (old.isObject()) {
    for (const std::string& name : old.getMemberNames()) {
      EXPECT_TRUE(now.isMember(name)) << where << " lacks " << name;
      if (name != "version")
        expect_holds(now[name], old[name], std::string(where).append("/") + name);
    }
  } else if (old.isArray()) {
    ASSERT_EQ(now.size(), old.size()) << where;
    for (Json::ArrayIndex i = 0; i < old.size(); ++i) expect_holds(now[i], old[i], where);
  } else {
    EXPECT_EQ(now, old) << where;
  }
}

void expect_as_released(const std::string& json, const std::string& name) {
  expect_holds(parse_json(json, name), parse_json(read_text_file(released(name)), name), name);
}

TEST(Released, InventoriesKeepEveryMember) {
  const std::vector<Inventory> inventories = load_inventories(released("state/inventory"));
  ASSERT_EQ(inventories.size(), 8U);
  for (const Inventory& inventory : inventories) {
    expect_as_released(inventory_to_json(inventory), "state/inventory/" + inventory.node + ".json");
  }
}

TEST(Released, RetestsAndProbeReportsKeepEveryMember) {
  const RetestRecords records = parse_retest_records(read_text_file(released("retests.json")), "f");
  expect_as_released(retest_records_json(records), "retests.json");
  const ProbeReport report = parse_probe_report(read_text_file(released("probe.json")), "f");
  expect_as_released(probe_report_json(report), "probe.json");
}

TEST(Released, BothStatusFilesKeepTheirValues) {
  const DaemonStatus daemon = load_daemon_status(released("state")).value_or(DaemonStatus{});
  EXPECT_EQ(daemon.swept_at, 1798200057);
  EXPECT_EQ(daemon.confirmed_at, 1798200057);
  EXPECT_EQ(daemon.fresh_until, 1798200240);
  const ControllerStatus controller =
      load_controller_status(released("railyard_status.json")).value_or(ControllerStatus{});
  EXPECT_EQ(controller.loaded_at, 1798200057);
  EXPECT_EQ(controller.pid, 87);
  EXPECT_EQ(controller.mode, Mode::On);
  EXPECT_EQ(controller.map_path, "/var/lib/railyard/map.json");
  EXPECT_EQ(controller.map_scanned_at, 1798200057);
}

TEST(Released, TheDaemonsHistoryKeepsEveryLine) {
  const std::string text = read_text_file(released("state/railyardd.memory"));
  const std::string again = to_memory_text(parse_memory(text, "f"));
  std::string expected;
  for (const std::string_view line : split(text, "\n")) {
    expected += line == "railyardd-memory 1" ? "railyardd-memory 2" : line;
    // Version 2 has two more counters, which the release never read.
    if (line.starts_with("reading ")) expected += fmt::format(" {0} {0}", kUnreadCount);
    expected += '\n';
  }
  EXPECT_EQ(again, expected);
}

TEST(Released, AJobsCommentGetsTheSameExplanation) {
  const ExplainedJob job{.id = "1",
                         .state = "RUNNING",
                         .hosts = "n[1,3-4]",
                         .note = find_note(read_text_file(released("comment.txt")))};
  expect_as_released(to_json_text(explanation_json(job)), "explain.json");
}

}  // namespace
}  // namespace railyard
