#pragma once

namespace railyard {

/// What railyard.conf says about railyardd.
struct DaemonSettings {};

}  // namespace railyard
