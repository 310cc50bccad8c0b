#include <hsa/hsa.h>

#include "runtime.h"

const char* runtime_status_text(int status) {
  const char* text = NULL;
  return hsa_status_string(status, &text) == HSA_STATUS_SUCCESS ? text : NULL;
}
