/* What the files that make and destroy instances share. */
#pragma once
#include "standin.h"
#include <unistd.h>

enum { FIRST_WITH_NAMES = 510, FIRST_WITH_CI_PLACEMENTS = 525 };

typedef struct {
    unsigned start, size;
} Placement;

#define ENTER_AS_ROOT(function, handle) ENTER_DEVICE(function, handle); TRY(reach_as_root(device))

/* Until the function returns, no other process changes the state. */
#define LOCK_STATE __attribute__((cleanup(state_unlock))) const int lock = state_lock()

static inline int units(int start, int size)
{
    return ((1 << size) - 1) << start;
}

static inline Status publish(void)
{
    return state_save() ? SUCCESS : UNKNOWN;
}
