#include "topo/history/job_log.h"

#include <gmock/gmock.h>
#include <sys/resource.h>

#include <csignal>
#include <filesystem>
#include <numeric>

#include "tests/support/files.h"
#include "topo/base/file.h"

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

TEST_F(JobLogTest, TheUsersCopiesAndTheFaultsCountAgainstItsSize) {
  dir_.write("faults.json", std::string(6000, ' '));
  for (const std::uint32_t users : {1, 200}) {
    JobLog log({dir_.path(), options_.max_bytes, true});
    for (std::uint32_t first = users * 1000; first < (users + 1) * 1000; first += 20) {
      std::vector<JobRecord> batch = jobs(first, 20);
      for (JobRecord& job : batch) job.uid = job.id % users;
      log.append(batch);
      std::uint64_t bytes = 0;
      for (const auto& file : std::filesystem::recursive_directory_iterator(dir_.path())) {
        bytes += file.is_regular_file() ? file.file_size() : 0;
      }
      ASSERT_LE(bytes, options_.max_bytes);
    }
    EXPECT_GT(stored().size(), 80U);
    EXPECT_TRUE(
        stamp_of(dir_.path() + "/users/" + std::to_string(999 % users) + ".jsonl").exists());
  }
}

TEST_F(JobLogTest, ACopyThatCannotBeWrittenIsReportedOnceAndCostsNoOtherUser) {
  dir_.write("users/1.jsonl/in-the-way", "");
  JobLog log({dir_.path(), 1 << 20, true});
  std::vector<JobRecord> batch = jobs(1, 4);
  for (JobRecord& job : batch) job.uid = job.id % 2 + 1;
  log.append(std::span(batch).first(2));
  EXPECT_THAT(log.take_problems(), ::testing::Contains(::testing::HasSubstr("users/1.jsonl")));
  log.append(batch);
  EXPECT_THAT(log.take_problems(), ::testing::IsEmpty());
  EXPECT_EQ(read_text_file(dir_.path() + "/users/2.jsonl"),
            to_job_line(batch[0]) + to_job_line(batch[2]));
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
