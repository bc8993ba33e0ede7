#include "daemon/railyardd/instance_lock.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <filesystem>

#include "topo/base/error.h"

namespace railyard {

InstanceLock::InstanceLock(const std::string& state_dir) {
  const std::string path = state_dir + "/railyardd.lock";
  std::error_code error;
  std::filesystem::create_directories(state_dir, error);
  // Private, because whoever can open the file can lock it and keep the daemon from starting.
  if (!error) fd_ = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
  if (fd_ < 0) {
    throw InputError(fmt::format("{}: {}; run as root, or set StateDir in railyard.conf", path,
                                 error ? error.message() : std::generic_category().message(errno)));
  }
  struct flock lock {
    .l_type = F_WRLCK, .l_whence = SEEK_SET
  };
  if (fcntl(fd_, F_SETLK, &lock) == 0) return;
  const int cause = errno;
  const bool held = fcntl(fd_, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
  close(fd_);
  if (!held) throw InputError(fmt::format("{}: {}", path, std::generic_category().message(cause)));
  throw InputError(fmt::format(
      "another railyardd (process {}) is using {}; send it SIGHUP for a sweep now, or stop it",
      lock.l_pid, state_dir));
}

InstanceLock::~InstanceLock() { close(fd_); }

}  // namespace railyard
