#include <gmock/gmock.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "daemon/railyardd/records.h"
#include "daemon/railyardd/service.h"
#include "daemon/railyardd/sources.h"
#include "tests/support/files.h"
#include "topo/base/error.h"
#include "topo/base/strings.h"
#include "topo/store/inventory_json.h"
#include "topo/store/status.h"

namespace railyard {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Key;
using ::testing::ThrowsMessage;

SweepHistory full_memory() {
  SweepHistory memory{.saved_at = 1000,
                      .slurm_nodes = {{"n1", "n1"}, {"n2", "host2"}},
                      .held = {2, 37.5},
                      .next_counter = 9};
  const CounterTrend trend{CounterReading{{1, 2, 3, 4, 5, 6, 1ULL << 40}, true},
                           {{990, {0, 0, 3}}},
                           {0, 0, 2790},
                           {false, true}};
  memory.cables[{{{Guid{1}, 3}, {Guid{~0ULL}, 1, Guid{7}}}}] = {
      true, {800, 900}, 1800, {{{}, trend}}};
  memory.cables[{{{Guid{1}, 4}, {Guid{2}, 4}}}] = {};
  return memory;
}

TEST(DaemonMemory, ComesBackAsItWasSaved) {
  EXPECT_TRUE(parse_memory(to_memory_text(full_memory()), "memory") == full_memory());
}

TEST(DaemonMemory, ReadsVersion1WithItsFiveCounters) {
  const SweepHistory memory = parse_memory(
      "railyardd-memory 1\ncable 1 3 0 2 1 7 1 0\nreading 1 1 2 3 4 5\nrise 1 990 0 0 3 0 0\n"
      "rising 1 0 0 2790 0 0\nend\n",
      "memory");
  const CounterTrend trend{CounterReading{{1, 2, 3, 4, 5, kUnreadCount, kUnreadCount}},
                           {{990, {0, 0, 3}}},
                           {0, 0, 2790}};
  EXPECT_TRUE(memory.cables.begin()->second.trends[1] == trend);
}

TEST(DaemonMemory, RefusesAFileCutAnywhereOrOfANewerVersion) {
  const std::string text = to_memory_text(full_memory());
  for (std::size_t size = 0; size + 1 < text.size(); ++size) {
    EXPECT_THROW(parse_memory(text.substr(0, size), "memory"), InputError) << size;
  }
  EXPECT_THAT([] { parse_memory("railyardd-memory 3\nend\n", "memory"); },
              ThrowsMessage<InputError>(HasSubstr("memory:1: version 3 is newer")));
}

TEST(DaemonMemory, DropsCounterReadingsThatAreOlderThanTheWindow) {
  const testing::ScratchDir folder;
  const Config config{.state_dir = folder.path()};
  store_memory(config, full_memory());
  const auto has_reading = [&](std::int64_t now) {
    return recall_memory(config, now).cables.begin()->second.trends[1].last.has_value();
  };
  EXPECT_TRUE(has_reading(999 + config.daemon.errors.window_seconds));
  EXPECT_FALSE(has_reading(1000 + config.daemon.errors.window_seconds));
}

TEST(DaemonStatusFile, IsAbsentOrWholeOrRefused) {
  const testing::ScratchDir folder;
  EXPECT_EQ(load_daemon_status(folder.path()), std::nullopt);
  const DaemonStatus status{5, 4, 200, "trouble", 3};
  save_daemon_status(folder.path(), status);
  EXPECT_EQ(load_daemon_status(folder.path()), status);
  for (const char* text : {"", "[]", R"({"version": 1})", R"({"version": 2})"}) {
    folder.write("status.json", text);
    EXPECT_THROW(load_daemon_status(folder.path()), InputError) << text;
  }
}

TEST(MKeyFile, IsReadButNeverQuoted) {
  const testing::ScratchDir folder;
  Config config;
  config.daemon.m_key_file = folder.write("key", "0x00ab\r\n");
  EXPECT_EQ(load_m_key(config), 0xabU);
  folder.write("key", "m_key 0x00ab");
  EXPECT_THAT([&] { load_m_key(config); }, ThrowsMessage<InputError>(Not(HasSubstr("00ab"))));
}

TEST(LabeledInventories, AreUntangledAndOnlyTrustedForNodesThatWereAsked) {
  const std::vector<std::string> nodes{"n1", "n2", "stranger", "n4", "n4", "cut"};
  std::vector<std::string> texts;
  texts.reserve(nodes.size());
  for (const std::string& node : nodes) texts.push_back(inventory_to_json({.node = node}));
  const std::size_t lines = split(texts[0], "\n").size();
  std::string output = " 0: a prolog's greeting\nsrun: noise\n";
  for (std::size_t line = 0; line < lines; ++line) {
    for (std::size_t task = 0; task < nodes.size() - (line + 1 == lines); ++task) {
      output +=
          " " + std::to_string(task) + ": " + std::string(split(texts[task], "\n")[line]) + "\n";
    }
  }
  const std::vector<std::string> asked{"n1", "n2", "n3", "n4", "n5", "cut"};
  EXPECT_THAT(parse_task_inventories(json_by_task(output), asked),
              ElementsAre(Key("n1"), Key("n2")));
}

TEST(Watchdog, IsFedOnlyWhileAStepIsWithinItsTime) {
  const testing::ScratchDir folder;
  sockaddr_un address{.sun_family = AF_UNIX};
  (folder.path() + "/notify").copy(address.sun_path, sizeof address.sun_path - 1);
  const int listener = socket(AF_UNIX, SOCK_DGRAM, 0);
  ASSERT_EQ(bind(listener, reinterpret_cast<sockaddr*>(&address), sizeof address), 0);
  setenv("NOTIFY_SOCKET", address.sun_path, 1);
  setenv("WATCHDOG_USEC", "30000", 1);
  const auto next_message = [listener](timeval patience) {
    setsockopt(listener, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    char text[64] = {};
    recv(listener, text, sizeof text - 1, 0);
    return std::string(text);
  };
  {
    Service service;
    EXPECT_EQ(next_message({60, 0}), "WATCHDOG=1");
    service.allow(std::chrono::seconds(0));
    int backlog = 0;
    while (backlog < 1000 && !next_message({0, 100'000}).empty()) ++backlog;
    EXPECT_LT(backlog, 1000);
    service.allow(std::chrono::seconds(60));
    EXPECT_EQ(next_message({60, 0}), "WATCHDOG=1");
    close(listener);
  }
  unsetenv("NOTIFY_SOCKET");
  unsetenv("WATCHDOG_USEC");
}

}  // namespace
}  // namespace railyard
