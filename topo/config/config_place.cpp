#include "topo/config/config_keys.h"

namespace railyard {

std::vector<ConfigKey> config_keys(PlaceSettings& settings) {
  return {
      choice_key("DefaultRails", settings.default_rails, {"auto", "now", "strict", "off"}),
      seconds_key("MaxWait", settings.max_wait),
      number_key("WaitFactor", settings.wait_factor, 0, 100),
      flag_key("InteractiveWait", settings.interactive_wait),
  };
}

}  // namespace railyard
