#include <cuda_runtime_api.h>
#include <nvrtc.h>
#include <stdlib.h>

#include "runtime.h"

int runtime_compile(const char* source, const char* include_flag, char** text) {
  nvrtcProgram program;
  *text = NULL;
  if (nvrtcCreateProgram(&program, source, "kernel.cu", 0, NULL, NULL) != NVRTC_SUCCESS) return 1;
  const int failed = nvrtcCompileProgram(program, 1, &include_flag) != NVRTC_SUCCESS;
  size_t size = 0;
  (failed ? nvrtcGetProgramLogSize : nvrtcGetPTXSize)(program, &size);
  *text = calloc(size + 1, 1);
  if (*text) (failed ? nvrtcGetProgramLog : nvrtcGetPTX)(program, *text);
  nvrtcDestroyProgram(&program);
  return failed || !*text;
}

void runtime_free(char* text) { free(text); }

const char* runtime_status_text(int status) { return cudaGetErrorName(status); }
