// How a job asks for a retest: one word in its own Comment, which its user may write and root may
// read, so that neither a shared file system nor a port is needed. The text is the user's, and so a
// request carries no result, only names.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace railyard {

inline constexpr std::string_view kRequestStart = "railyard:retest=";

/// Further names are left out in writing and in reading.
inline constexpr std::size_t kMaxRequestedNodes = 16;

struct RetestRequest {
  std::vector<std::string> nodes;
  /// Seconds since the epoch.
  std::int64_t asked_at = 0;
  /// How often the probe has requeued this job.
  std::uint32_t requeues = 0;
  bool operator==(const RetestRequest&) const = default;
};

/// `comment` with its request, if any, replaced by a word such as
/// "railyard:retest=n3,n5;at=1700000000;requeues=1". The rest of the text stays.
std::string with_retest_request(std::string_view comment, const RetestRequest& request);

/// Empty when there is no well-formed request. Unknown fields are skipped.
std::optional<RetestRequest> find_retest_request(std::string_view comment);

}  // namespace railyard
