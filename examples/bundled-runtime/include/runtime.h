/* What the back ends export. Each has the functions of its kind. */
#pragma once

/* plain, onednn and mkl: out = a b, for row-major m x k and k x n matrices. Gives 0 on success. */
int runtime_matmul(const float* a, const float* b, float* out, int m, int k, int n);

/* gpu: compiles CUDA source, with the flag `include_flag`. Gives 0 on success. `*text` is the PTX or the compiler's
   messages, or null; the caller passes it to runtime_free. */
int runtime_compile(const char* source, const char* include_flag, char** text);
void runtime_free(char* text);

/* gpu and rocm: the vendor's words for a status code, or null. */
const char* runtime_status_text(int status);
