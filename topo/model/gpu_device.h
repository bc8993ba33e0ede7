// A GPU as Slurm hands it out: a whole one, or a MIG instance.
#pragma once

#include <string>
#include <vector>

#include "topo/model/inventory.h"

namespace railyard {

struct GpuDevice {
  /// What a task must be able to open to use it. Never empty. The instances of one GPU all start
  /// with that GPU's file.
  std::vector<std::string> files;
  /// Empty where the driver does not know the files.
  std::string bus_id;
  GpuVendor vendor = GpuVendor::Nvidia;
  bool operator==(const GpuDevice&) const = default;
};

}  // namespace railyard
