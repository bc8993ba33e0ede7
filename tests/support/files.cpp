#include "tests/support/files.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>

namespace railyard::testing {

ScratchDir::ScratchDir() : path_(std::filesystem::temp_directory_path() / "railyard-XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr) throw std::runtime_error("cannot create " + path_);
}

ScratchDir::~ScratchDir() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string ScratchDir::write(const std::string& name, std::string_view content) const {
  const std::filesystem::path file = path_ + "/" + name;
  std::filesystem::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << content;
  return file;
}

std::string public_data(const std::string& name) {
  const char* folder = std::getenv("RAILYARD_TEST_DATA");
  const std::filesystem::path root = folder != nullptr ? folder : "../shared/data";
  return std::filesystem::exists(root / name) ? (root / name).string() : "";
}

}  // namespace railyard::testing
