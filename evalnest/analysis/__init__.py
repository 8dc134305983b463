"""Decisions from statistics: gates, comparison and calibration."""
