#include "daemon/railyardd/retest.h"

namespace railyard {

std::vector<std::string> run_retests(const Config&, const RailMap&, std::int64_t) { return {}; }

void overlay_retests(const Config&, RailMap&) {}

}  // namespace railyard
