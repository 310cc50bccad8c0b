#pragma once

#include "points.h"

void radius_count_cpu(Points x, Points y, float radius, std::int64_t* out);
