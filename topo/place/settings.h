#pragma once

namespace railyard {

/// What railyard.conf says about placement.
struct PlaceSettings {};

}  // namespace railyard
