#include "topo/base/file.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <set>

#include "tests/support/files.h"
#include "tests/support/text.h"

namespace railyard {
namespace {

using namespace std::string_literals;
using ::testing::ElementsAre;
using testing::is_refused;
using testing::ScratchDir;

std::set<std::string> files_in(const ScratchDir& folder) {
  std::set<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder.path())) {
    names.insert(entry.path().filename());
  }
  return names;
}

TEST(TextFile, EveryEncodingGivesTheSameText) {
  const std::string saved[] = {
      "ab \xc3\xa9\nc\n",
      "\xef\xbb\xbf"s + "ab \xc3\xa9\r\nc\r\n\x1a",
      "ab\xc2\xa0\xc3\xa9\rc\r",
      "ab \xc3\xa9\n\xef\xbb\xbf"s + "c\n",
      "ab \xc3\xa9\r\0\nc\r\0"s,
      "\x1b[1;32mab\x1b[0m \xc3\xa9\r\r\nc\n\x1b]0;title\x1b\\",
      "\xff\xfe"
      "a\0b\0 \0\xe9\0\r\0\n\0c\0\n\0"s,
      "\xfe\xff\0a\0b\0 \0\xe9\0\n\0c\0\n"s,
      "a\0b\0 \0\xe9\0\n\0c\0\n\0"s,
      "\0a\0b\0 \0\xe9\0\n\0c\0\n"s,
      "\xff\xfe\0\0a\0\0\0b\0\0\0 \0\0\0\xe9\0\0\0\n\0\0\0c\0\0\0\n\0\0\0"s,
  };
  const ScratchDir folder;
  for (const std::string& bytes : saved) {
    EXPECT_EQ(read_typed_file(folder.write("f", bytes)), "ab \xc3\xa9\nc\n")
        << ::testing::PrintToString(bytes);
  }
  EXPECT_EQ(plain_punctuation("\u201cn[1\u20134]\u201d \u2018\u00e9\u2019"), "\"n[1-4]\" '\u00e9'");
  EXPECT_EQ(decode_text("\xff\xfe\x3d\xd8\x82\xde"s), "\xf0\x9f\x9a\x82");
}

TEST(TextFile, ACodePageKeepsItsAsciiAndIsKnownForNoUtf8) {
  EXPECT_EQ(decode_text("caf\xe9,1\n"), "caf\xe9,1\n");
  EXPECT_FALSE(is_utf8("caf\xe9,1"));
  EXPECT_FALSE(is_utf8("caf\xe9"));
  EXPECT_TRUE(is_utf8("caf\xc3\xa9"));
}

TEST(TextFile, JsonKeepsItsPunctuation) {
  const std::string json = "[\"\u201cold\u201d\u00a0rack\u20131\u200b\ufeff\"]\n";
  const ScratchDir folder;
  EXPECT_EQ(read_text_file(folder.write("f", "\ufeff" + json)), json);
}

TEST(TextFile, WhatCannotBeReadIsRefusedWithTheCause) {
  const ScratchDir folder;
  const std::pair<std::string, std::string> cases[] = {
      {folder.path() + "/absent", "absent: No such file"},
      {folder.path(), "Is a directory"},
      {folder.write("gz", "\x1f\x8b\x08\0\0"s), "compressed, unpack it first"},
      {folder.write("elf", "\177ELF\2\1\1\0\0\0\3"s), "elf: not a text file"},
      {folder.write("crashed", "text\n" + std::string(4096, '\0')), "incomplete"},
      {folder.write("half", "\xff\xfe\x3d\xd8x\0"s), "half: not valid UTF-16"},
      {folder.write("zero", "\xff\xfex\0\0\0y\0"s), "zero: not a text file"},
  };
  for (const auto& [path, cause] : cases) {
    EXPECT_THAT([path = path] { read_text_file(path); }, is_refused(cause));
  }
}

TEST(TextFile, AFileBeyondTheLimitIsRefusedUnread) {
  const ScratchDir folder;
  const std::string path = folder.write("f", "12345");
  EXPECT_EQ(read_text_file(path, 5), "12345");
  EXPECT_THAT([&] { read_text_file(path, 4); }, is_refused("over the limit of 4 bytes"));
  EXPECT_THAT([] { read_text_file("/dev/zero", 1 << 20); }, is_refused("over the limit"));
  std::filesystem::resize_file(path, kMaxFileBytes + 1);
  EXPECT_THAT([&] { read_text_file(path); }, is_refused("over the limit"));
}

TEST(AtomicWrite, KeepsTheModeAndTheLink) {
  const ScratchDir folder;
  const std::string link = folder.path() + "/link";
  const std::string file = folder.path() + "/file";
  std::filesystem::create_symlink("file", link);
  write_file_atomically(link, "one");
  EXPECT_EQ(std::filesystem::status(file).permissions(), std::filesystem::perms{0644});
  std::filesystem::permissions(file, std::filesystem::perms{0640});
  write_file_atomically(link, "two");
  EXPECT_EQ(read_text_file(file), "two");
  EXPECT_EQ(std::filesystem::status(file).permissions(), std::filesystem::perms{0640});
  EXPECT_TRUE(std::filesystem::is_symlink(link));
  EXPECT_THAT(files_in(folder), ElementsAre("file", "link"));
}

TEST(AtomicWrite, InASharedFolderReplacesALinkAndNotItsTarget) {
  const ScratchDir folder;
  const std::string victim = folder.write("victim", "mine");
  const std::string link = folder.path() + "/link";
  std::filesystem::create_symlink(victim, link);
  replace_in_shared_folder(link, "metrics");
  EXPECT_EQ(read_text_file(victim), "mine");
  EXPECT_EQ(read_text_file(link), "metrics");
}

TEST(AtomicWrite, WritesIntoAPipeInsteadOfReplacingIt) {
  const ScratchDir folder;
  const std::string path = folder.path() + "/pipe";
  ASSERT_EQ(mkfifo(path.c_str(), 0600), 0);
  const int reader = open(path.c_str(), O_RDONLY | O_NONBLOCK);
  write_file_atomically(path, "text");
  char received[8] = {};
  EXPECT_EQ(read(reader, received, sizeof received), 4);
  close(reader);
  EXPECT_TRUE(std::filesystem::is_fifo(path));
}

TEST(AtomicWrite, RemovesOnlyTheTempFilesOfDeadWriters) {
  const ScratchDir folder;
  for (const char* name : {".map.tmp-abc123", ".other.tmp-abc123", "map.backup"}) {
    folder.write(name, "");
  }
  const int live_writer = open(folder.path().c_str(), O_RDONLY);
  ASSERT_EQ(flock(live_writer, LOCK_SH), 0);
  write_file_atomically(folder.path() + "/map", "");
  EXPECT_TRUE(files_in(folder).contains(".map.tmp-abc123"));
  close(live_writer);
  write_file_atomically(folder.path() + "/map", "");
  EXPECT_THAT(files_in(folder), ElementsAre(".other.tmp-abc123", "map", "map.backup"));
}

TEST(AtomicWrite, AFailedWriteLeavesTheOldFileAndNothingElse) {
  const ScratchDir folder;
  const std::string path = folder.write("map", "old");
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit tight{8, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tight);
  EXPECT_THROW(write_file_atomically(path, "more than eight bytes"), std::system_error);
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  EXPECT_EQ(read_text_file(path), "old");
  EXPECT_THAT(files_in(folder), ElementsAre("map"));
  EXPECT_THROW(write_file_atomically(folder.path(), ""), std::system_error);
  EXPECT_THROW(write_file_atomically(folder.path() + "/absent/map", ""), std::system_error);
}

}  // namespace
}  // namespace railyard
