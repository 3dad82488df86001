#pragma once

#include "report/findings/findings.h"

/** A failed allocation in words: what happened, why, and what to do. */
ms_finding ms_describe_failure(ms_findings *list, const ms_failure *failure);
