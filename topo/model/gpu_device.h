// A GPU as Slurm hands it out: a whole one, a MIG instance, or a partition of an AMD GPU.
#pragma once

#include <string>
#include <vector>

#include "topo/model/inventory.h"

namespace railyard {

struct GpuDevice {
  /// What a task must be able to open to use it. Never empty. The MIG instances of one GPU all
  /// start with that GPU's file.
  std::vector<std::string> files;
  /// Empty where the driver does not know the files.
  std::string bus_id;
  GpuVendor vendor = GpuVendor::Nvidia;
  /// As Slurm spells it, such as "nvidia_h100_80gb_hbm3". Empty where only the vendor's library
  /// knows what Slurm calls it, as for a MIG instance.
  std::string model;
  bool operator==(const GpuDevice&) const = default;
};

}  // namespace railyard
