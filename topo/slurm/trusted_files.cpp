#include "topo/slurm/trusted_files.h"

#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <deque>
#include <filesystem>

#include "topo/base/error.h"
#include "topo/base/process.h"
#include "topo/base/strings.h"
#include "topo/slurm/slurm_conf.h"

namespace railyard {
namespace {

bool is_trusted_user(uid_t user) try {
  const auto owns = [user](const std::string& path) {
    struct stat file {};
    return stat(path.c_str(), &file) == 0 && file.st_uid == user;
  };
  // In a user namespace, root's files have another number.
  return user == 0 || user == geteuid() || owns("/") || owns(default_slurm_conf()) ||
         user_id(read_slurm_conf(default_slurm_conf()).value("SlurmUser")) == user;
} catch (const InputError&) {
  return false;
}

// An ACL that lets anyone else write shows in the group's bits.
bool others_may_write(const struct stat& file) { return (file.st_mode & (S_IWGRP | S_IWOTH)) != 0; }

std::string flaw_of(const std::string& path, const struct stat& file) {
  if (!is_trusted_user(file.st_uid)) {
    return fmt::format("{} belongs to {}; check it, then give it to root", path,
                       user_name(file.st_uid));
  }
  const bool sticky = S_ISDIR(file.st_mode) && (file.st_mode & S_ISVTX) != 0;
  const bool mode_matters = !sticky && !S_ISLNK(file.st_mode) && !S_ISCHR(file.st_mode);
  if (!mode_matters || !others_may_write(file)) return "";
  return fmt::format("{0} is writable by {1}; check it, then run `chmod go-w {0}`", path,
                     (file.st_mode & S_IWOTH) != 0 ? "everyone" : "its group");
}

// Walks the path as the kernel does. What cannot be walked cannot be opened either.
std::string first_flaw(const std::filesystem::path& path) {
  constexpr int kMostLinks = 40;
  std::deque<std::filesystem::path> ahead(path.begin(), path.end());
  std::filesystem::path folder;
  for (int links = 0; !ahead.empty() && links <= kMostLinks;) {
    const std::filesystem::path here = (folder / ahead.front()).lexically_normal();
    ahead.pop_front();
    struct stat file {};
    if (lstat(here.c_str(), &file) != 0) {
      if (errno != ENOENT || stat(folder.c_str(), &file) != 0 || !others_may_write(file)) return "";
      return fmt::format("other users could create {}; choose another folder", here.string());
    }
    if (std::string flaw = flaw_of(here, file); !flaw.empty()) return flaw;
    if (S_ISLNK(file.st_mode)) {
      std::error_code gone;
      const std::filesystem::path target = std::filesystem::read_symlink(here, gone);
      ahead.insert(ahead.begin(), target.begin(), target.end());
      ++links;
    } else {
      folder = here;
    }
  }
  return "";
}

// The steps run in / with this process's PATH, so any of its folders could supply a bare name.
void require_trusted_program(const std::string& program) {
  const std::string search = program.find('/') == program.npos ? variable("PATH") : "/";
  for (const std::string_view folder : split(search, ":")) {
    const std::string path = std::filesystem::path("/") / folder / program;
    require_trusted(path);
    if (access(path.c_str(), X_OK) == 0) return;
  }
}

}  // namespace

std::string why_untrusted(const std::string& path) {
  std::error_code no_folder;
  const std::string flaw = first_flaw(std::filesystem::absolute(path, no_folder));
  return flaw.empty() ? flaw : printable(fmt::format("refusing {}, since {}", path, flaw));
}

void require_trusted(const std::string& path) {
  if (const std::string why = why_untrusted(path); !why.empty()) throw InputError(why);
}

void require_as_trusted_as_slurm(const std::string& path) {
  if (access(path.c_str(), F_OK) != 0) return;
  const std::string why = why_untrusted(path);
  if (!why.empty() && why_untrusted(default_slurm_conf()).empty()) throw InputError(why);
}

Config load_trusted_config(const std::string& path) {
  if (access(path.c_str(), F_OK) != 0 && errno == ENOENT) return {};
  require_trusted(path);
  return load_config(path);
}

void require_trusted_paths(const Config& config) {
  require_trusted(config.state_dir);
  std::error_code none;
  for (const auto& entry : std::filesystem::directory_iterator(config.state_dir, none)) {
    require_trusted(entry.path());
  }
  if (!config.daemon.fabric_program.empty()) require_trusted(config.daemon.fabric_program);
  if (!config.daemon.finding_program.empty()) require_trusted(config.daemon.finding_program);
  // The default programs are installed with railyardd itself.
  const std::string& inventory = config.daemon.inventory_program;
  if (config.daemon.collect_inventories && inventory != DaemonSettings{}.inventory_program) {
    require_trusted_program(inventory);
  }
  if (config.probe.retest && !config.probe.program.empty()) {
    require_trusted_program(config.probe.program);
  }
}

}  // namespace railyard
