#pragma once

namespace railyard {

/// Whether the job was given --rails-probe.
bool probe_option_given();

}  // namespace railyard
