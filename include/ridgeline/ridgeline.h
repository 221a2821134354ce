#pragma once

#include "ridgeline/compile.h"
#include "ridgeline/engine.h"
#include "ridgeline/operators.h"
