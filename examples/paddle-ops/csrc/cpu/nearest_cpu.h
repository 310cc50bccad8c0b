#pragma once

#include "points.h"

void nearest_cpu(Points x, Points y, std::int64_t* out);
