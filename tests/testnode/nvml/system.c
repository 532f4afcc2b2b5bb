/* Calls about the library and the driver as a whole. */
#include "standin.h"
#include <stdio.h>

Status nvmlInit_v2(void)
{
    TRY(enter("nvmlInit", NONE));
    initialisations++;
    return SUCCESS;
}

Status nvmlInit(void) __attribute__((alias("nvmlInit_v2")));

Status nvmlInitWithFlags(unsigned flags)
{
    (void)flags;
    return nvmlInit_v2();
}

Status nvmlShutdown(void)
{
    TRY(enter("nvmlShutdown", NONE));
    if (!--initialisations)
        close_instances();
    return SUCCESS;
}

Status nvmlSystemGetDriverVersion(char *buffer, unsigned size)
{
    TRY(enter(__func__, NONE));
    return copy_text(buffer, size, state.version);
}

Status nvmlSystemGetNVMLVersion(char *buffer, unsigned size)
{
    TRY(enter(__func__, NONE));
    char version[48];
    snprintf(version, sizeof version, "12.%s", state.version);
    return copy_text(buffer, size, version);
}

const char *nvmlErrorString(Status status)
{
    switch (status) {
    case SUCCESS: return "Success";
    case UNINITIALIZED: return "Uninitialized";
    case INVALID_ARGUMENT: return "Invalid Argument";
    case NOT_SUPPORTED: return "Not Supported";
    case NO_PERMISSION: return "Insufficient Permissions";
    case NOT_FOUND: return "Not Found";
    case INSUFFICIENT_SIZE: return "Insufficient Size";
    case DRIVER_NOT_LOADED: return "Driver Not Loaded";
    case GPU_IS_LOST: return "GPU is lost";
    case RESET_REQUIRED: return "GPU requires reset";
    case LIB_RM_VERSION_MISMATCH: return "Driver/library version mismatch";
    case IN_USE: return "In use by another client";
    case INSUFFICIENT_RESOURCES: return "Insufficient Resources";
    default: return "Unknown Error";
    }
}
