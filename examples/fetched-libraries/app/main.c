#include <stdio.h>

#include "answer.h"
#include "greeting.h"

int main(void) { printf("%s, %s\n", greeting(), answer()); }
