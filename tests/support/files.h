// Files for unit tests: scratch folders, and the public data that is not part of the project.
#pragma once

#include <string>
#include <string_view>

namespace railyard::testing {

/// A new folder, removed with its content at the end of the scope.
class ScratchDir {
 public:
  ScratchDir();
  ScratchDir(const ScratchDir&) = delete;
  ScratchDir& operator=(const ScratchDir&) = delete;
  ~ScratchDir();

  const std::string& path() const { return path_; }
  /// Creates the folders on the way, and returns the file's full path.
  std::string write(const std::string& name, std::string_view content) const;

 private:
  std::string path_;
};

/// The path of `name` under $RAILYARD_TEST_DATA (default ../shared/data), or "" if it is absent.
std::string public_data(const std::string& name);

}  // namespace railyard::testing

/// Declares `variable` as the path of a public data file, or skips the test and says why.
#define PUBLIC_DATA_OR_SKIP(variable, name)                            \
  const std::string variable = ::railyard::testing::public_data(name); \
  if ((variable).empty()) GTEST_SKIP() << (name) << " is not under RAILYARD_TEST_DATA"
