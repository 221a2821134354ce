"""The relay between `ridgeline tune --ray` and a Ray cluster. The tuner runs it as a program."""
