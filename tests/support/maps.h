// Rail maps for unit tests.
#pragma once

#include "topo/infer/infer.h"
#include "topo/sim/generate.h"

namespace railyard::testing {

/// The map inferred from a generated fabric and its inventories.
inline RailMap generated_map(const FabricSpec& spec = {}) {
  const GeneratedFabric generated = generate(spec);
  return infer_map(generated.fabric, {.inventories = generated.inventories});
}

}  // namespace railyard::testing
