#include "topo/format/config_keys.h"

namespace railyard {

std::vector<ConfigKey> config_keys(ProbeSettings& /*settings*/) { return {}; }

}  // namespace railyard
