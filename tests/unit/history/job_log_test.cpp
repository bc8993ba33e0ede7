#include "topo/history/job_log.h"

#include <gmock/gmock.h>
#include <sys/resource.h>

#include <csignal>
#include <filesystem>
#include <numeric>

#include "tests/support/files.h"

namespace railyard {
namespace {

class JobLogTest : public ::testing::Test {
 protected:
  static std::vector<JobRecord> jobs(std::uint32_t first, std::uint32_t count) {
    std::vector<JobRecord> made;
    for (std::uint32_t id = first; id < first + count; ++id) {
      made.push_back({.id = id, .start = id, .end = id + 5, .hosts = "n[1-2]", .verdict = "x"});
    }
    return made;
  }

  static std::vector<std::uint32_t> ids(std::uint32_t first, std::uint32_t count) {
    std::vector<std::uint32_t> all(count);
    std::iota(all.begin(), all.end(), first);
    return all;
  }

  std::vector<std::uint32_t> stored(std::uint64_t bad_lines = 0) const {
    std::vector<std::uint32_t> found;
    const auto take = [&found](const JobRecord& job) { found.push_back(job.id); };
    EXPECT_EQ(read_job_log(dir_.path(), {}, take).bad_lines, bad_lines);
    return found;
  }

  const testing::ScratchDir dir_;
  const JobLogOptions options_{dir_.path(), 64 << 10};
};

TEST(JobRecord, KeepsEveryMemberOnOneLine) {
  const JobRecord job{7, "5_2", 1000, "a\"b\nc", "FAILED", 90, 100, 200, 2, 16, "n[1-2]", "v"};
  const std::string line = to_job_line(job);
  EXPECT_EQ(line.find('\n'), line.size() - 1);
  EXPECT_EQ(parse_job_line(line), job);
  for (std::size_t cut = 0; cut + 1 < line.size(); ++cut) {
    EXPECT_EQ(parse_job_line(line.substr(0, cut)), std::nullopt) << cut;
  }
}

TEST_F(JobLogTest, StaysWithinItsSizeByDroppingTheOldestJobs) {
  JobLog log(options_);
  for (std::uint32_t first = 1; first <= 2000; first += 200) {
    log.append(jobs(first, 200));
    std::uint64_t bytes = 0;
    for (const auto& file : std::filesystem::directory_iterator(dir_.path() + "/jobs")) {
      bytes += file.file_size();
    }
    EXPECT_LE(bytes, options_.max_bytes);
    if (first > 1000) {
      EXPECT_GT(bytes, options_.max_bytes * 2 / 3);
    }
  }
  const std::vector<std::uint32_t> kept = stored();
  EXPECT_EQ(kept, ids(2001 - kept.size(), kept.size()));
}

TEST_F(JobLogTest, TakesEachRunOnceFromControllersThatTakeTurns) {
  JobLog primary(options_);
  JobLog backup(options_);
  primary.append(jobs(1, 3));
  backup.append(jobs(2, 4));
  primary.append(jobs(4, 3));
  std::vector<JobRecord> requeued = jobs(6, 1);
  requeued[0].start += 1;
  JobLog(options_).append(requeued);
  EXPECT_THAT(stored(), ::testing::ElementsAre(1, 2, 3, 4, 5, 6, 6));
}

TEST_F(JobLogTest, GoesOnAfterALineThatACrashCutShort) {
  JobLog(options_).append(jobs(1, 3));
  const std::string path = dir_.path() + "/jobs/00000001.jsonl";
  std::filesystem::resize_file(path, std::filesystem::file_size(path) - 20);
  JobLog(options_).append(jobs(3, 2));
  EXPECT_EQ(stored(1), ids(1, 4));
}

TEST_F(JobLogTest, AWriteThatFailsHalfwayLeavesNoTraceAndCanBeRepeated) {
  JobLog log(options_);
  log.append(jobs(1, 2));
  rlimit before{};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &before), 0);
  const rlimit small{500, before.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &small), 0);
  EXPECT_THROW(log.append(jobs(3, 10)), std::system_error);
  setrlimit(RLIMIT_FSIZE, &before);
  std::signal(SIGXFSZ, handler);
  EXPECT_EQ(stored(), ids(1, 2));
  log.append(jobs(3, 10));
  EXPECT_EQ(stored(), ids(1, 12));
}

}  // namespace
}  // namespace railyard
