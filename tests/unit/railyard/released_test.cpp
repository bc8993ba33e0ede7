// What each release stored opens whole. tests/released has the files, and the tests that run
// programs.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include "tests/support/files.h"
#include "topo/base/file.h"
#include "topo/base/strings.h"
#include "topo/history/fault_log.h"
#include "topo/json/json.h"
#include "topo/store/daemon_memory.h"
#include "topo/store/inventory_json.h"
#include "topo/store/map_json.h"
#include "topo/store/marks.h"
#include "topo/store/probe_records.h"
#include "topo/store/status.h"

namespace railyard {
namespace {

const std::string kFirst = "tests/released/1b01b17/";
const std::string kSecond = "tests/released/49c822d/";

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
  } else if (old.isNumeric() && now.isNumeric()) {
    EXPECT_EQ(now.asDouble(), old.asDouble()) << where;
  } else {
    EXPECT_EQ(now, old) << where;
  }
}

void expect_as_released(const std::string& json, const std::string& path) {
  expect_holds(parse_json(json, path), parse_json(read_text_file(path), path), path);
}

TEST(Released, MapsKeepEveryMember) {
  for (const std::string& release : {kFirst, kSecond}) {
    for (const char* name : {"state/map.json", "state/map.json.spare"}) {
      expect_as_released(to_map_json(load_map(release + name)), release + name);
    }
  }
}

TEST(Released, InventoriesKeepEveryMember) {
  for (const auto& [release, count] : {std::pair(kFirst, 8U), std::pair(kSecond, 10U)}) {
    const std::vector<Inventory> inventories = load_inventories(release + "state/inventory");
    ASSERT_EQ(inventories.size(), count);
    for (const Inventory& inventory : inventories) {
      expect_as_released(inventory_to_json(inventory),
                         fmt::format("{}state/inventory/{}.json", release, inventory.node));
    }
  }
}

TEST(Released, RetestsAndProbeReportsKeepEveryMember) {
  for (const std::string& path : {kFirst + "retests.json", kSecond + "state/retests.json"}) {
    expect_as_released(retest_records_json(parse_retest_records(read_text_file(path), path)), path);
  }
  const std::string path = kFirst + "probe.json";
  expect_as_released(probe_report_json(parse_probe_report(read_text_file(path), path)), path);
}

TEST(Released, BothStatusFilesKeepEveryMember) {
  const testing::ScratchDir again;
  const std::string path = daemon_status_path(again.path());
  for (const std::string& release : {kFirst, kSecond}) {
    save_daemon_status(again.path(),
                       load_daemon_status(release + "state").value_or(DaemonStatus{}));
    expect_as_released(read_text_file(path), release + "state/status.json");
    const std::string old = controller_status_path(release);
    save_controller_status(path, load_controller_status(old).value_or(ControllerStatus{}));
    expect_as_released(read_text_file(path), old);
  }
}

TEST(Released, MarksKeepEveryMember) {
  const testing::ScratchDir again;
  for (const std::string& folder : {kSecond, kSecond + "state"}) {
    save_marks(again.path(), load_marks({&folder, 1}));
    expect_as_released(read_text_file(marks_path(again.path())), marks_path(folder));
  }
}

TEST(Released, LogsOfFaultsKeepEveryMember) {
  RailMap map = load_map(kSecond + "state/map.json");
  apply_marks(load_marks({&kSecond, 1}), map);
  for (const std::string& folder : {kSecond + "history", kSecond + "state"}) {
    const testing::ScratchDir again;
    again.write("faults.json", read_text_file(faults_path(folder)));
    // A log that is over its size is written again, and open findings are never dropped.
    record_faults(again.path(), map, 1, 0);
    const std::string text = read_text_file(faults_path(again.path()));
    EXPECT_NE(text, read_text_file(faults_path(folder)));
    expect_as_released(text, faults_path(folder));
  }
}

TEST(Released, TheHistoryKeepsEveryLine) {
  std::string again;
  read_job_log(kSecond + "history", {}, [&](const JobRecord& job) { again += to_job_line(job); });
  EXPECT_EQ(again, read_text_file(kSecond + "history/jobs/00000001.jsonl"));
}

TEST(Released, TheDaemonsMemoryKeepsEveryLine) {
  for (const std::string& release : {kFirst, kSecond}) {
    const std::string text = read_text_file(release + "state/railyardd.memory");
    std::string expected;
    for (const std::string_view line : split(text, "\n")) {
      expected += line == "railyardd-memory 1" ? "railyardd-memory 2" : line;
      // Version 2 has two more counters, which the first release never read.
      if (release == kFirst && line.starts_with("reading ")) {
        expected += fmt::format(" {0} {0}", kUnreadCount);
      }
      expected += '\n';
    }
    EXPECT_EQ(to_memory_text(parse_memory(text, "f")), expected);
  }
}

}  // namespace
}  // namespace railyard
