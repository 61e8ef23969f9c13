import sys

from . import adaptive, assumptions, beams, federation, labelling, probing, radio, rsrp, scaling

BENCHMARKS = {
    "labelling": labelling.report,
    "beams": beams.report,
    "scoring": scaling.report_scoring,
    "commands": scaling.report_commands,
    "growth": scaling.report_growth,
    "scale": scaling.report_user_counts,
    "radio": radio.report,
    "powers": probing.report_speed,
    "adaptive": adaptive.report,
    "assumptions": assumptions.report,
    "errors": assumptions.report_errors,
    "probing": probing.report,
    "probe-counts": probing.report_probe_counts,
    "sites": probing.report_sites,
    "grid-free": probing.report_grid_free,
    "tracking": rsrp.report_tracking,
    "prediction": rsrp.report_prediction,
    "steps": rsrp.report_step_time,
    "thrifty": federation.report_thrifty,
    "uploads": federation.report_uploads,
    "airtime": federation.report_airtime,
}

if unknown_names := set(sys.argv[1:]) - BENCHMARKS.keys():
    sys.exit(f"unknown benchmark {unknown_names.pop()!r}: choose from {', '.join(BENCHMARKS)}")
for name in sys.argv[1:] or BENCHMARKS:
    BENCHMARKS[name]()
    print()
