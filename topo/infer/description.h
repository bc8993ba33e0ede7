// What an adapter's description says about its host.
#pragma once

#include <string_view>

namespace railyard::inference {

/// Views into the description. Each is empty when it does not say.
struct Described {
  std::string_view host;
  std::string_view hca;
};

/// Reads "HOST" or "HOST DEVICE ...". A vendor's default names neither, and the name that a system
/// has before it is set up, such as localhost, is no host. Both parts hold only letters, digits and
/// ".-_".
Described read_description(std::string_view description);

/// Reads a name file's entry in the same way, but takes any host name at its word.
Described read_given_name(std::string_view name);

/// The word in a host's name, such as "login" or "ufm", that marks it as a server. Empty for none.
/// `name` is in small letters.
std::string_view server_word_in(std::string_view name);

}  // namespace railyard::inference
