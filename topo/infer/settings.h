#pragma once

namespace railyard {

/// What railyard.conf says about inference.
struct InferSettings {};

}  // namespace railyard
