#pragma once

namespace railyard {

/// What railyard.conf says about hints.
struct HintSettings {};

}  // namespace railyard
