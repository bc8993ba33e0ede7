#pragma once

namespace railyard {

/// What railyard.conf says about the probe.
struct ProbeSettings {};

}  // namespace railyard
