"""Devices, hosts, the layout of a run on them, their capacity and their tuning."""
