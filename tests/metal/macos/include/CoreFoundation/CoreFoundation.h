// The headers in this folder hold the few names that metal-cpp takes from Apple's SDK.
#pragma once

#include <dispatch/dispatch.h>
#include <mach/mach.h>
#include <string.h>

typedef double CFTimeInterval;
