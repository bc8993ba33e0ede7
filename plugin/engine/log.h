// How the engine reaches Slurm's log without Slurm's headers. Valid C and C++.
#pragma once

enum railyard_log_level { RAILYARD_LOG_ERROR, RAILYARD_LOG_INFO, RAILYARD_LOG_DEBUG };

/// Called from any thread, with one printable line that has no prefix.
typedef void (*railyard_log_fn)(enum railyard_log_level level, const char* line);
