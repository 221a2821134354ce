"""The commands of ./dev. All but demo.py and conda_install.py need the standard library alone."""
