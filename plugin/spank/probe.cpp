#include "plugin/spank/probe.h"

namespace railyard {

void probe_before_script(spank_t, const ProbeSettings&, bool) {}

}  // namespace railyard
