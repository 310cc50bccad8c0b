// What a kernel sees of the stand-in toolkit.
#pragma once

#include <cstdint>

#define __aicore__ extern "C"

// Marks each object with the chip that it was compiled for.
__attribute__((used)) static const char kCompiledFor[] = "ccec 8.0 for " ASCEND_SOC;
