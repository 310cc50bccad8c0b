/* This header is precompiled. */
#include "made.h"
#include <option.h>
#ifndef OPTION
#define OPTION 0
#endif
