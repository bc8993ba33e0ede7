// The topology plugin's C interface: the rail rows of the current map. Valid C and C++.
#pragma once

#ifdef __cplusplus
#include <cstddef>
#include <cstdint>
#define RAILYARD_FEED_NOEXCEPT noexcept
extern "C" {
#else
#include <stddef.h>
#include <stdint.h>
#define RAILYARD_FEED_NOEXCEPT
#endif

/// As railyard::RailRow.
struct railyard_rail_row {
  const char* name;
  const char* nodes;
  const char* switches;
  uint32_t link_speed;
};

struct railyard_row_feed;

/// Follows the map that `config_path` names, or returns null if no thread can be started. There are
/// no rows without a good map, or with Mode=off. `on_change` is called from the
/// feed's own thread, with no lock held, whenever the rows have changed since this call.
struct railyard_row_feed* railyard_row_feed_open(
    const char* config_path, const char* state_save_location,
    void (*on_change)(struct railyard_row_feed*)) RAILYARD_FEED_NOEXCEPT;

/// For exit(): ends the feed's thread, and leaves the rows as they are. It waits only briefly for a
/// file or an `on_change`, which may need a lock that the caller holds. Takes null.
void railyard_row_feed_stop(struct railyard_row_feed* feed) RAILYARD_FEED_NOEXCEPT;

/// The same, and frees the feed. Takes null.
void railyard_row_feed_close(struct railyard_row_feed* feed) RAILYARD_FEED_NOEXCEPT;

/// Calls `use` once with all the rows, which stay valid until it returns. Does no I/O.
void railyard_row_feed_read(struct railyard_row_feed* feed,
                            void (*use)(const struct railyard_rail_row* rows, size_t count,
                                        void* context),
                            void* context) RAILYARD_FEED_NOEXCEPT;

#ifdef __cplusplus
}
#endif
