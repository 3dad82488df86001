/* A stand-in for CUPTI's driver callbacks. STAND_IN_CUPTI_TAKEN says that another tool has them. */
#include "driver.h"

#include <stdbool.h>
#include <stdlib.h>

enum { DRIVER_DOMAIN = 1, IDS = 1024, TAKEN = 39 };

typedef void callback(void *user, int domain, uint32_t id, const traced_call *call);

static callback *subscribed;
static bool enabled[IDS];

static void pass_on(uint32_t id, const traced_call *call)
{
    if (enabled[id])
        subscribed(NULL, DRIVER_DOMAIN, id, call);
}

int cuptiSubscribe(void **subscriber, callback *function)
{
    if (stand_in_tracer || getenv("STAND_IN_CUPTI_TAKEN"))
        return TAKEN;
    subscribed = function;
    stand_in_tracer = pass_on;
    *subscriber = enabled;
    return SUCCESS;
}

int cuptiEnableCallback(uint32_t on, void *subscriber, int domain, uint32_t id)
{
    if (subscriber != enabled || domain != DRIVER_DOMAIN || id >= IDS)
        return INVALID_VALUE;
    enabled[id] = on;
    return SUCCESS;
}

int cuptiUnsubscribe(void *subscriber)
{
    stand_in_tracer = NULL;
    return subscriber == enabled ? SUCCESS : INVALID_VALUE;
}

int cuptiGetDeviceId(uintptr_t context, uint32_t *device)
{
    *device = (uint32_t)context - 1;
    return SUCCESS;
}
