#pragma once

#include <ssmc/runtime.h>

#include <stdio.h>
#include <stdlib.h>

static inline void require(ssmc_status status) {
  if (status.code != SSMC_OK) {
    fprintf(stderr, "%s\n", status.message);
    exit(1);
  }
}
