#pragma once

// Every option, declared once. A row gives the command's flag and its help, the member of the C++ struct,
// Python's keyword and its type, and the name that C and a manifest use:
//
//     ROW(kind, member, "flag", "FORM OF ITS VALUE", "help" [, least, most])
//
// options.h has the C++ type of each kind. The other names are the flag's, with underscores for dashes.

// clang-format off
#define RIDGELINE_DEVICE_OPTIONS(ROW) \
  ROW(Text, device, "device", "cpu|cuda[:N]", "The device (default: an engine's or plan's own, else the GPU if there is one)") \
  ROW(Integer, threads, "threads", "N", "CPU threads (default: all)", 0, 1024) \
  ROW(Paths, plugins, "plugin", "LIBRARY", "Loads a plugin's operators and tactics, for the rest of the process. May be repeated") \
  ROW(Switch, verbose, "verbose", "", "Print details on standard error")

#define RIDGELINE_SAMPLE_OPTIONS(ROW) \
  ROW(Path, data, "data", "DIR", "Samples, which also bind the input shapes") \
  ROW(Shapes, shapes, "shape", "NAME:1x3x224x224", "An input's shape. May be repeated")

#define RIDGELINE_RANGE_OPTIONS(ROW) \
  ROW(Shapes, min_shapes, "min-shape", "NAME:1x8", "An input's least shape (default: 0 for each open size)") \
  ROW(Shapes, max_shapes, "max-shape", "NAME:32x512", "An input's largest shape (default: any that the model and the memory allow)")

#define RIDGELINE_LOWERING_OPTIONS(ROW) \
  ROW(List, precision, "precision", "fp32|tf32|fp16|bf16|int8|fp8", "Lowers what can safely be lowered. 'tune' takes a list to try, and by default tries all") \
  ROW(Switch, deterministic, "deterministic", "", "Only tactics that give the same bits on every run") \
  ROW(Switch, no_guard, "no-guard", "", "Leaves the range guard out of an 8-bit engine, which then clips inputs that are unlike its samples") \
  ROW(Path, timing_cache, "timing-cache", "FILE", "Keeps measurements from one command to the next here, and not in the user's own cache") \
  ROW(Switch, no_cache, "no-cache", "", "Neither reads nor writes the user's own cache of measurements") \
  ROW(Size, workspace, "workspace", "SIZE", "The most scratch memory for one layer (default: 1GiB)") \
  ROW(Count, max_trips, "max-trips", "N", "The most trips that one loop may take before the call is refused (1000000)", 1, 2147483647) \
  ROW(Path, database, "database", "FILE", "The heuristic's measurements (default: this device's own, else those that ship)")

#define RIDGELINE_PLAN_OPTIONS(ROW) \
  ROW(Path, save_plan, "save-plan", "FILE", "Writes the plan as well, from which 'build --plan' makes the engine")

#define RIDGELINE_MODEL_OPTIONS(ROW) \
  RIDGELINE_DEVICE_OPTIONS(ROW) RIDGELINE_SAMPLE_OPTIONS(ROW) RIDGELINE_RANGE_OPTIONS(ROW) \
  RIDGELINE_LOWERING_OPTIONS(ROW) RIDGELINE_PLAN_OPTIONS(ROW)

#define RIDGELINE_ROUTE_OPTIONS(ROW) \
  ROW(Text, route, "route", "\"-KNOB=VALUE ...\"", "Knobs to set. 'ridgeline knobs' lists them")

#define RIDGELINE_BUILD_OPTIONS(ROW) \
  ROW(Text, select, "select", "MODE", "How tactics are chosen: heuristic (default), measure or exhaustive") \
  RIDGELINE_ROUTE_OPTIONS(ROW) \
  ROW(Paths, plan, "plan", "PLAN.json", "Rebuilds the engine that this plan describes. Repeated, for several shapes") \
  ROW(Path, dump_graphs, "dump-graphs", "DIR", "Writes the graph as text after each pass")

#define RIDGELINE_GATE_OPTIONS(ROW) \
  ROW(Tolerances, tolerances, "tolerance", "X", "The most loss allowed: X for every output, or OUTPUT:METRIC=X. May be repeated; 0 and inf are valid") \
  ROW(Text, metric, "metric", "NAME", "rel-l2, l0, l1, l2, linf, cos, kl, top1, accuracy or boxes (default: that of the study or the engine, else rel-l2)") \
  ROW(Number, max_latency_ms, "max-latency", "MS", "The most median latency allowed (default: that of the study or the engine; inf lifts it)", 0)

#define RIDGELINE_MEMORY_OPTIONS(ROW) \
  ROW(Size, max_memory, "max-memory", "SIZE", "Excludes routes whose weights and arena need more device memory (inf lifts a study's limit)")

#define RIDGELINE_CLOSENESS_OPTIONS(ROW) \
  ROW(Number, atol, "atol", "A", "For l0: the absolute error that still counts as equal (default: the engine's, else 1e-5)", 0, 1e9) \
  ROW(Number, rtol, "rtol", "R", "For l0: the relative error that still counts as equal (default: the engine's, else 1e-5)", 0, 1e9)

#define RIDGELINE_TUNE_OPTIONS(ROW) \
  RIDGELINE_GATE_OPTIONS(ROW) RIDGELINE_MEMORY_OPTIONS(ROW) RIDGELINE_CLOSENESS_OPTIONS(ROW) \
  ROW(Text, metric_id, "metric-id", "TEXT", "Names a metric of your own, so that a resumed study keeps its losses") \
  ROW(Number, margin, "margin", "K", "The confidence of the bound on new inputs' loss, in standard deviations (2). 0 takes the worst sample's", 0, 1e9) \
  ROW(Number, budget_seconds, "budget", "SECONDS", "For the whole command (120)", 0, 1e9) \
  ROW(Text, search, "search", "NAME", "auto (default), fast, full or mixed") \
  ROW(Count, seed, "seed", "N", "Fixes the random choices of auto (0)", 0, 2147483647) \
  ROW(Text, routes, "routes", "EXPRESSION", "The routes to search, as in --routes=\"-a=[x|y] -b=*\". By default, all knobs") \
  ROW(Path, routes_file, "routes-file", "FILE", "The same, from a file") \
  ROW(Path, study, "study", "FILE", "Where to record the trials (ENGINE.study)") \
  ROW(Switch, resume, "resume", "", "Continue the study instead of starting a new one") \
  ROW(Number, trial_timeout_seconds, "trial-timeout", "SECONDS", "Count a trial as hung once it shows no progress for this long", 0.1, 1e9) \
  ROW(Text, ray, "ray", "ADDRESS", "Spread the trials over a Ray cluster. On this machine, list devices: --device cuda:0,cuda:1") \
  ROW(Count, ray_workers, "ray-workers", "N", "How many workers (default: as many as the cluster holds)", 1, 256) \
  ROW(Text, ray_resource, "ray-resource", "NAME", "Use only the nodes that have this Ray resource, such as accelerator_type:H100") \
  ROW(Path, report, "report", "FILE.html", "Write the study's report as well")

#define RIDGELINE_SOURCE_OPTIONS(ROW) \
  ROW(Path, model, "model", "MODEL.onnx", "The model, if it is not where it was when it was tuned")

#define RIDGELINE_PICK_OPTIONS(ROW) \
  RIDGELINE_DEVICE_OPTIONS(ROW) RIDGELINE_GATE_OPTIONS(ROW) RIDGELINE_MEMORY_OPTIONS(ROW) \
  RIDGELINE_SOURCE_OPTIONS(ROW) RIDGELINE_RANGE_OPTIONS(ROW) RIDGELINE_PLAN_OPTIONS(ROW)

#define RIDGELINE_VERIFY_OPTIONS(ROW) \
  RIDGELINE_DEVICE_OPTIONS(ROW) \
  ROW(Path, data, "data", "DIR", "The samples") \
  RIDGELINE_SOURCE_OPTIONS(ROW) RIDGELINE_GATE_OPTIONS(ROW) RIDGELINE_CLOSENESS_OPTIONS(ROW) \
  ROW(Number, max_slowdown, "max-slowdown", "FACTOR", "The most latency allowed, as a multiple of that which was tuned (1.5)", 0) \
  ROW(Number, seconds, "seconds", "S", "How long to time for (default: 1)", 0, 3600) \
  ROW(Switch, strict, "strict", "", "Fail as well if the device, a library, Ridgeline or a tactic has changed")

#define RIDGELINE_REFIT_OPTIONS(ROW) \
  RIDGELINE_DEVICE_OPTIONS(ROW) \
  ROW(Path, data, "data", "DIR", "Samples, to fit the scales and check the tolerance on (default: random inputs)") \
  ROW(Tolerances, tolerances, "tolerance", "X", "The most loss allowed: X for every output, or OUTPUT:METRIC=X. May be repeated (default: the engine's)") \
  ROW(Text, metric, "metric", "NAME", "The metric of --tolerance (default: the engine's, else rel-l2)") \
  ROW(Number, margin, "margin", "K", "The confidence of the bound on new inputs' loss, in standard deviations (2, or 0 if it was tuned with less)", 0, 1e9) \
  RIDGELINE_CLOSENESS_OPTIONS(ROW) RIDGELINE_PLAN_OPTIONS(ROW)

#define RIDGELINE_COMPARE_OPTIONS(ROW) \
  RIDGELINE_DEVICE_OPTIONS(ROW) \
  ROW(Path, data, "data", "DIR", "The samples") \
  ROW(Count, count, "count", "N", "How many of the first samples to run (4)", 1, 100000) \
  ROW(Text, reference, "reference", "reference|cpu|cuda[:N]", "The device that runs the model unfused (default: reference, which shares no kernel with the engine, but is slow)") \
  ROW(Number, threshold, "threshold", "X", "The rel-l2 above which a layer's own error stands out (default: from the other layers' errors)", 0)

#define RIDGELINE_RUN_OPTIONS(ROW) \
  RIDGELINE_DEVICE_OPTIONS(ROW) \
  ROW(Path, data, "data", "DIR", "The samples") \
  ROW(Path, out, "out", "DIR", "Gets SAMPLE/output_I.npy, and outputs.json with their names")

#define RIDGELINE_BENCH_OPTIONS(ROW) \
  RIDGELINE_DEVICE_OPTIONS(ROW) \
  ROW(Path, data, "data", "DIR", "Runs on the first of these samples (default: seeded random inputs)") \
  ROW(Shapes, shapes, "shape", "NAME:1x3x224x224", "The shape of a random input, for an engine with a range") \
  ROW(Switch, profile, "profile", "", "Times each layer as well") \
  ROW(Path, trace, "trace", "FILE.json", "Writes the layers' times as a timeline that Perfetto opens") \
  ROW(Number, seconds, "seconds", "S", "How long to time for (default: 1)", 0, 3600) \
  ROW(Count, burst, "burst", "N", "Runs timed together (default: 1 on a CPU, up to 10 on a GPU)", 1, 10000)

#define RIDGELINE_WARM_OPTIONS(ROW) \
  RIDGELINE_DEVICE_OPTIONS(ROW) \
  ROW(Count, count, "count", "N", "How many shapes of a flexible engine's range (default: 256)", 0, 100000)

#define RIDGELINE_REPORT_OPTIONS(ROW) \
  RIDGELINE_DEVICE_OPTIONS(ROW) RIDGELINE_SOURCE_OPTIONS(ROW) \
  ROW(Path, data, "data", "DIR", "Samples, of which it shows the worst and the labels that changed") \
  ROW(Number, seconds, "seconds", "S", "How long to time the layers of other tolerances' winners (20)", 0, 3600)

#define RIDGELINE_TACTICS_OPTIONS(ROW) \
  RIDGELINE_ROUTE_OPTIONS(ROW) \
  ROW(Text, layer, "layer", "GLOB", "Only the layers whose name, or one of whose ONNX nodes, matches") \
  ROW(Switch, measure, "measure", "", "Checks and times the candidates") \
  ROW(Switch, all, "all", "", "Every candidate, as --select exhaustive has them, rather than the likely ones")

#define RIDGELINE_PROFILE_OPTIONS(ROW) \
  RIDGELINE_DEVICE_OPTIONS(ROW) \
  ROW(Number, budget_seconds, "budget", "SECONDS", "How long it measures (default: 300)", 0, 1e6) \
  ROW(Switch, fresh, "fresh", "", "Starts a new database, rather than adding to the one that there is") \
  ROW(Count, seed, "seed", "N", "Picks the problems (default: 0)", 0, 1e6)

#define RIDGELINE_ALL_OPTIONS(ROW) \
  RIDGELINE_MODEL_OPTIONS(ROW) RIDGELINE_BUILD_OPTIONS(ROW) RIDGELINE_TUNE_OPTIONS(ROW) \
  RIDGELINE_PICK_OPTIONS(ROW) RIDGELINE_VERIFY_OPTIONS(ROW) RIDGELINE_RUN_OPTIONS(ROW) \
  RIDGELINE_BENCH_OPTIONS(ROW) RIDGELINE_WARM_OPTIONS(ROW) RIDGELINE_REPORT_OPTIONS(ROW) \
  RIDGELINE_TACTICS_OPTIONS(ROW) RIDGELINE_PROFILE_OPTIONS(ROW) \
  RIDGELINE_REFIT_OPTIONS(ROW) RIDGELINE_COMPARE_OPTIONS(ROW)
// clang-format on
