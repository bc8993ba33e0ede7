#pragma once

#include <string>

namespace railyard {

/// Makes this process the only railyardd of a StateDir. The kernel releases the lock however the
/// process ends, and children do not inherit it.
class InstanceLock {
 public:
  /// Creates the folder. Throws InputError that names the holder's process id, or the cause.
  explicit InstanceLock(const std::string& state_dir);
  InstanceLock(const InstanceLock&) = delete;
  InstanceLock& operator=(const InstanceLock&) = delete;
  ~InstanceLock();

 private:
  int fd_ = -1;
};

}  // namespace railyard
