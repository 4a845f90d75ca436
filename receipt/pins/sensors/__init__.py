"""Reads a machine's sensors all through a run. This also runs on other machines, with only Python 3.8.

Each source gives the values by device and then by name. `auditors/run/sensors.py` says what each name means.
"""
