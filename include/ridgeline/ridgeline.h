#pragma once

#include "ridgeline/compile.h"
#include "ridgeline/engine.h"
#include "ridgeline/log.h"
#include "ridgeline/operators.h"
#include "ridgeline/state.h"
