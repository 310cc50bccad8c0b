// Named stopwatches, which any thread may start and stop.
#pragma once

#include <string>

namespace timers {

void Start(const std::string& name);

// Gives the seconds since Start, or a negative number if that timer is not running.
double Stop(const std::string& name);

}  // namespace timers
